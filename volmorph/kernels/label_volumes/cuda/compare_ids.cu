// Compares each voxel with its neighbours, to erode labels or find their boundaries.
//
// A warp takes a piece of one row, 30 voxels at a time with one more on either side, so which rows lie beside
// it is settled once for the piece. Each lane compares its voxel with those in the other rows, and one ballot
// tells it what the lanes beside it found. A box of 3 x 3 x 3 takes 9 coalesced loads a voxel.
#include "common.cuh"

// A piece of a row has OWN_LANES * TURNS voxels.
constexpr int OWN_LANES = 30, TURNS = 9;

// As `Finding` and `Rows` in label_volumes/uniform.py.
enum Finding { ERODED, ERODED_INSIDE, DIFFERS, DIFFERS_IN_OBJECT };

struct Rows {
    int64 lengths[3], along, count;
    struct { int64 step, edges, has_three; } table[26];
};

template <class T, class Out>
__global__ void __launch_bounds__(256) compare_ids(const T* __restrict__ x, Out* __restrict__ out, const int64 pieces,
                                                   const int64 width, const Rows rows, const int finding) {
    const int lane = threadIdx.x % 32;
    const int64 in_a_row = (width + OWN_LANES * TURNS - 1) / (OWN_LANES * TURNS);
    for (int64 piece = thread_in_grid() / 32; piece < pieces; piece += threads_in_grid() / 32) {
        const int64 row = piece / in_a_row, begin = piece % in_a_row * OWN_LANES * TURNS;
        int64 rest = row, edges = 0;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            const int64 index = rest % rows.lengths[axis];
            rest /= rows.lengths[axis];
            edges |= ((index == 0) + 2 * (index == rows.lengths[axis] - 1)) << 2 * axis;
        }
        for (int64 first = begin; first < width && first < begin + OWN_LANES * TURNS; first += OWN_LANES) {
            // Lanes beyond the row repeat its ends, and so add nothing.
            const int64 column = first + lane - 1;
            const T* here = x + row * width + (column < 0 ? 0 : column < width ? column : width - 1);
            const T own = *here;
            T in_threes = 0, in_singles = 0;
            bool meets_outside = rows.along && (column == 0 || column == width - 1);
#pragma unroll 4
            for (int k = 0; k < rows.count; ++k) {
                const bool is_outside = edges & rows.table[k].edges;
                const T difference = own ^ here[is_outside ? 0 : rows.table[k].step];
                meets_outside |= is_outside;
                if (rows.table[k].has_three) in_threes |= difference;
                else in_singles |= difference;
            }
            const uint32 uneven = __ballot_sync(~0u, in_threes != 0);
            const uint32 changes = __ballot_sync(~0u, own != T(__shfl_down_sync(~0u, own + 0u, 1)));
            if (lane == 0 || lane > OWN_LANES || column >= width) continue;
            const bool differs = in_singles || (rows.along && ((uneven >> (lane - 1) & 7) || (changes >> (lane - 1) & 3)));
            if (finding >= DIFFERS) out[here - x] = differs && (own || finding == DIFFERS);
            else out[here - x] = differs || (meets_outside && finding == ERODED) ? 0 : own;
        }
    }
}
