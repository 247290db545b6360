// Non-local means, one offset of the search at a time. The twin of `cpu/nl_means.py`, with its order of sums.
//
// A warp takes 32 columns, and each thread DEEP x TALL voxels of its own, whose sums stay in registers for the
// whole search. A thread sums squared differences along the first two axes, and shuffles add the columns. So
// there is no barrier and no shared memory, and the reads are served by the level-1 cache. The cost of a voxel is
// the offsets times the sum of the patch's sides (Buades, Coll and Morel, 2005; Darbon et al., 2008).
#include "arithmetic.cuh"
#include "border.cuh"

// Mirrors `nl_means.py`.
struct Search {
    int64 length[3], padded[3], tiles[3], warps;
    double bias, slope, farthest;
    int before[3], distance[3];  // the padding before each axis, and how far the search goes
    int offset, unused;          // the constant of Schraudolph's exponential
};

// Pads the block by mirroring, a warp to a row, so that the search needs no border logic.
template <class T>
__global__ void __launch_bounds__(256)
    mirror(const T* __restrict__ in, T* __restrict__ out, const int64 rows,
           const __grid_constant__ Search search) {
    const auto source = [&](int axis, int64 at) {
        return source_index(at - search.before[axis], search.length[axis], MIRROR);
    };
    for (int64 row = thread_in_grid() / 32; row < rows; row += threads_in_grid() / 32) {
        const int64 plane = row / search.padded[1], entry = plane / search.padded[0];
        const int64 z = entry * search.length[0] + source(0, plane % search.padded[0]);
        const T* line = in + (z * search.length[1] + source(1, row % search.padded[1])) * search.length[2];
        for (int64 x = threadIdx.x % 32; x < search.padded[2]; x += 32) out[row * search.padded[2] + x] = line[source(2, x)];
    }
}

// Schraudolph's exponential: the distance is written into a float's bits.
template <class T>
__device__ __forceinline__ T decay(const T distance, const int offset) {
    if constexpr (sizeof(T) == 4) return bit_cast<T>(((127 << 20) + offset - int(distance)) << 3);
    else return bit_cast<T>(int64((1023 << 20) + offset - int(distance)) << 32);
}

// A patch has PLANES x ROWS x COLUMNS cells. The last tile along an axis overlaps the one before it.
template <class T, int PLANES, int ROWS, int COLUMNS, int DEEP, int TALL>
__global__ void __launch_bounds__(128) nl_means(const T* __restrict__ padded, T* __restrict__ out,
                                                const __grid_constant__ Search search) {
    constexpr int WIDE = 33 - COLUMNS;
    // Unrolled, a large patch would have the compiler keep more of its own voxels than there are registers.
    constexpr int UNROLLED = (DEEP + PLANES - 1) * (TALL + ROWS - 1) * sizeof(T) <= 260 ? TALL + ROWS - 1 : 1;
    int64 tile = thread_in_grid() / 32;
    if (tile >= search.warps) return;
    const int lane = threadIdx.x % 32;
    const int64 y0 = min(tile % search.tiles[1] * TALL, search.length[1] - TALL);
    tile /= search.tiles[1];
    const int64 x = tile % search.tiles[2] * WIDE + lane;
    tile /= search.tiles[2];
    const int64 z0 = min(tile % search.tiles[0] * DEEP, search.length[0] - DEEP), entry = tile / search.tiles[0];
    const int64 row_stride = search.padded[2], plane_stride = search.padded[1] * row_stride;
    const T* const own = padded + (entry * search.padded[0] + z0 + search.distance[0]) * plane_stride +
                         (y0 + search.distance[1]) * row_stride + min(x, search.length[2] + COLUMNS - 2) + search.distance[2];
    const bool writes = lane < WIDE && x < search.length[2];
    const int64 centre = (PLANES - 1) / 2 * plane_stride + (ROWS - 1) / 2 * row_stride + (writes ? (COLUMNS - 1) / 2 : 0);
    const T bias = convert<T>(search.bias), slope = convert<T>(search.slope), farthest = convert<T>(search.farthest);

    T change[DEEP][TALL] = {}, weight[DEEP][TALL] = {};
    for (int dz = -search.distance[0]; dz <= search.distance[0]; ++dz)
    for (int dy = -search.distance[1]; dy <= search.distance[1]; ++dy)
#pragma unroll 1
    for (int dx = -search.distance[2]; dx <= search.distance[2]; ++dx) {
        const T* const moved = own + dz * plane_stride + dy * row_stride + dx;
        T column[DEEP][TALL] = {};
#pragma unroll UNROLLED
        for (int row = 0; row < TALL + ROWS - 1; ++row) {
            T square[DEEP + PLANES - 1];
#pragma unroll
            for (int z = 0; z < DEEP + PLANES - 1; ++z) {
                const int64 at = z * plane_stride + row * row_stride;
                const T difference = subtract(moved[at], own[at]);
                square[z] = multiply(difference, difference);
            }
#pragma unroll
            for (int z = 0; z < DEEP; ++z) {
                T deep = square[z];
#pragma unroll
                for (int cell = 1; cell < PLANES; ++cell) deep = add(deep, square[z + cell]);
#pragma unroll
                for (int y = 0; y < TALL; ++y)
                    if (row >= y && row < y + ROWS) column[z][y] = row == y ? deep : add(column[z][y], deep);
            }
        }
#pragma unroll
        for (int z = 0; z < DEEP; ++z)
#pragma unroll
            for (int y = 0; y < TALL; ++y) {
                T total = column[z][y];
#pragma unroll
                for (int cell = 1; cell < COLUMNS; ++cell) total = add(total, __shfl_down_sync(~0u, column[z][y], cell));
                const T distance = multiply(subtract(total, bias), slope);
                const int64 at = centre + z * plane_stride + y * row_stride;
                const T difference = subtract(moved[at], own[at]);
                if (distance < farthest) {
                    const T similarity = decay(distance < 0 ? T(0) : distance, search.offset);
                    change[z][y] = add(change[z][y], multiply(similarity, difference));
                    weight[z][y] = add(weight[z][y], similarity);
                }
            }
    }
    if (!writes) return;
#pragma unroll
    for (int z = 0; z < DEEP; ++z)
#pragma unroll
        for (int y = 0; y < TALL; ++y) {
            const T value = own[centre + z * plane_stride + y * row_stride];
            out[((entry * search.length[0] + z0 + z) * search.length[1] + y0 + y) * search.length[2] + x] =
                weight[z][y] > 0 ? add(value, divide(change[z][y], weight[z][y])) : value;
        }
}
