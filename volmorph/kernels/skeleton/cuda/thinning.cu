// Thinning in subfields that keeps isthmuses (Bertrand and Aktouf, 1995). A thread takes a word of 64 voxels,
// and classifies them all by the Boolean circuit that cpu/topology.py explains.
//
// An iteration is one launch to mark the candidates, and one for each parity of z and y to delete them. Rows of
// the same parities are no neighbours, so a thread block takes whole rows, and a barrier separates their two
// classes of x. A thread may read a word while another writes it, but only bits of the other class, which stay.
// Words next to which nothing was deleted cost one byte and one word of reading an iteration.
#include "skeleton_grid.cuh"

constexpr uint64 EVEN = 0x5555555555555555ull;

// For each voxel of a word: whether a number is at least one, and at least two.
struct Count {
    uint64 one = 0, two = 0;

    __device__ __forceinline__ void add(uint64 more) {
        two |= one & more;
        one |= more;
    }

    // Adds the components of the graph of the nodes a, b, c and d.
    __device__ __forceinline__ void add_four(uint64 a, uint64 b, uint64 c, uint64 d, uint64 ab, uint64 ac,
                                             uint64 ad, uint64 bc, uint64 bd, uint64 cd) {
        add(a & ~(ab | ac | ad));
        bc |= ab & ac;
        bd |= ab & ad;
        add(b & ~(bc | bd));
        add(c & ~(cd | (ac & ad) | (bc & bd)));
        add(d);
    }
};

struct Line {
    uint64 before, word, after;

    __device__ __forceinline__ Line(const uint64* at) : word(*at) {
        before = word << 1 | at[-1] >> 63;
        after = word >> 1 | at[1] << 63;
    }
};

// The centre of 3x3 voxels, and clockwise their sides and their corners.
struct Layer {
    uint64 centre, side[4], corner[4];
};

__device__ __forceinline__ Layer layer_at(const uint64* at, int64 row) {
    const Line north(at - row), middle(at), south(at + row);
    return {middle.word,
            {north.word, middle.after, south.word, middle.before},
            {north.after, south.after, south.before, north.before}};
}

struct Classes {
    uint64 simple, isthmuses;
};

template <bool FLAT>
__device__ __forceinline__ Classes classify(const uint64* at, const Grid& grid) {
    const Layer own = layer_at(at, grid.row);
    uint64 z[4];  // the covered edges along z; number k lies between the sides k and k + 1
#pragma unroll
    for (int k = 0; k < 4; ++k) z[k] = own.side[k] | own.side[(k + 1) % 4] | own.corner[k];
    Count solid, bare;
    if constexpr (FLAT) {
#pragma unroll
        for (int k = 0; k < 4; ++k) bare.add(z[k] & ~own.side[k]);
        solid = bare;
    } else {
        const Layer top = layer_at(at - grid.plane, grid.row), bottom = layer_at(at + grid.plane, grid.row);
        uint64 t[4], b[4];  // the covered edges of the top and of the bottom
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            t[k] = top.centre | own.side[k] | top.side[k];
            b[k] = bottom.centre | own.side[k] | bottom.side[k];
        }
        solid.add(top.corner[0] & ~(t[0] | t[1] | z[0]));
        solid.add(top.corner[2] & ~(t[2] | t[3] | z[2]));
        solid.add(bottom.corner[1] & ~(b[1] | b[2] | z[1]));
        solid.add(bottom.corner[3] & ~(b[3] | b[0] | z[3]));
        solid.add_four(top.corner[1] | t[1] | t[2] | z[1], top.corner[3] | t[3] | t[0] | z[3],
                       bottom.corner[0] | b[0] | b[1] | z[0], bottom.corner[2] | b[2] | b[3] | z[2],
                       (t[0] & t[1]) | (t[2] & t[3]), (t[1] & z[0]) | (z[1] & b[1]), (t[2] & z[2]) | (z[1] & b[2]),
                       (t[0] & z[0]) | (z[3] & b[0]), (t[3] & z[2]) | (z[3] & b[3]), (b[1] & b[2]) | (b[3] & b[0]));

        const auto around = [&](int i, int j) { return ~((t[i] | t[j]) & (b[i] | b[j])); };
        bare.add(~top.centre & t[0] & t[1] & t[2] & t[3]);
        bare.add(~bottom.centre & b[0] & b[1] & b[2] & b[3]);
        bare.add_four(~own.side[0], ~own.side[1], ~own.side[2], ~own.side[3], ~z[0] | around(0, 1), around(0, 2),
                      ~z[3] | around(0, 3), ~z[1] | around(1, 2), around(1, 3), ~z[2] | around(2, 3));
    }
    return {solid.one & bare.one & ~(solid.two | bare.two), solid.two};
}

// `latest` becomes the iteration's number if there is a candidate, in which case something will be deleted.
template <bool FLAT>
__global__ void __launch_bounds__(THREADS) mark(const uint64* __restrict__ voxels, uint64* kept, uint64* candidates,
                                                uint8* stale, int64* latest, const int64 iteration, const Grid grid) {
    for (int64 at = grid.first + thread_in_grid(); at < grid.stop(); at += threads_in_grid()) {
        if (!stale[at]) continue;
        stale[at] = 0;
        const uint64 own_kept = kept[at], loose = voxels[at] & ~own_kept;
        if (!loose) continue;
        const Classes classes = classify<FLAT>(voxels + at, grid);
        if (loose & classes.isthmuses) kept[at] = own_kept | (loose & classes.isthmuses);
        if (loose & classes.simple) {
            candidates[at] = loose & classes.simple;
            if (*latest != iteration) *latest = iteration;
        }
    }
}

// A thread block takes `group` of the rows whose parities are z and y.
template <bool FLAT>
__global__ void __launch_bounds__(THREADS) peel(uint64* voxels, uint64* candidates, uint8* stale, const int z,
                                                const int y, const int x, const int group, const Grid grid) {
    const int64 planes = (grid.depth - z + 1) / 2, rows = (grid.height - y + 1) / 2, words = grid.row - 1;
    const int sharing = THREADS / group;
    const int64 number = int64(blockIdx.x) * group + threadIdx.x / sharing, layer = number / rows;
    const bool has_row = threadIdx.x < sharing * group && layer < grid.entries * planes;
    const int64 first = grid.first + layer / planes * grid.entry + (z + layer % planes * 2) * grid.plane +
                        (y + number % rows * 2) * grid.row;
#pragma unroll 1
    for (int turn = 0; turn < 2; ++turn) {
        if (turn) __syncthreads();
        for (int64 at = first + threadIdx.x % sharing; has_row && at < first + words; at += sharing) {
            uint64 chosen = candidates[at] & (x == turn ? EVEN : ~EVEN);
            if (!chosen) continue;
            candidates[at] ^= chosen;
            chosen &= classify<FLAT>(voxels + at, grid).simple;
            if (!chosen) continue;
            voxels[at] ^= chosen;
            // The two ends of a word are of different classes.
            const int beside = int(chosen >> 63) - int(chosen & 1);
            for (int dz = FLAT ? 0 : -1; dz <= (FLAT ? 0 : 1); ++dz)
                for (int dy = -1; dy <= 1; ++dy) {
                    uint8* const near = stale + at + dz * grid.plane + dy * grid.row;
                    near[0] = 1;
                    if (beside) near[beside] = 1;
                }
        }
    }
}
