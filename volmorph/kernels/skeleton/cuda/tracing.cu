// What the voxels of a skeleton are by their neighbours: free ends, links of a branch, or forks. A thread takes
// a word of 64 voxels, of which few are set, and gathers the 3x3x3 neighbourhood of each from nine rows. A spur
// is walked from its free end. cpu/tracing.py has the same steps, and backend.py says what the codes mean.
#include "skeleton_grid.cuh"

constexpr int CENTRE = 13, EULER_BITS = 5, EULER_OFFSET = 8, ENDS_OFFSET = 2;
constexpr uint32 IN_JUNCTION = 1u << 31, EARLIER = (1u << CENTRE) - 1;
// Parts of a neighbourhood. An octal digit is a row.
constexpr uint32 MIDDLE_X = 0222222222, MIDDLE_Y = 0070070070, MIDDLE_Z = 0000777000;
constexpr uint32 CORNERS = 0505000505, EDGES = 0252505252, FACES = 0020252020;

// The length of a step, by the axes along which it moves.
struct Steps {
    float64 length[8];
};

// The neighbourhood of the voxel with this number, without its own bit.
template <bool FLAT>
__device__ __forceinline__ uint32 neighbours(const uint64* __restrict__ voxels, int64 voxel, const Grid& grid) {
    const int shift = (voxel - 1) & 63;
    uint32 found = 0;
#pragma unroll
    for (int dz = FLAT ? 0 : -1; dz <= (FLAT ? 0 : 1); ++dz)
#pragma unroll
        for (int dy = -1; dy <= 1; ++dy) {
            const uint64* const at = voxels + ((voxel - 1) >> 6) + dz * grid.plane + dy * grid.row;
            const uint64 three = at[0] >> shift | (shift > 61 ? at[1] << (64 - shift) : 0);
            found |= uint32(three & 7) << (CENTRE - 1 + 9 * dz + 3 * dy);
        }
    return found & ~(1u << CENTRE);
}

__device__ __forceinline__ int64 offset_of(int way, int64 row, int64 plane) {
    return (way / 9 - 1) * plane + (way / 3 % 3 - 1) * row + way % 3 - 1;
}

// Moves to the one neighbour in `ways`, and gives the ways on from there.
template <bool FLAT>
__device__ __forceinline__ uint32 step(const uint64* __restrict__ voxels, int64& voxel, uint32 ways, const Grid& grid) {
    const int way = __ffs(ways) - 1;
    voxel += offset_of(way, 64 * grid.row, 64 * grid.plane);
    return neighbours<FLAT>(voxels, voxel, grid) & ~(1u << (2 * CENTRE - way));
}

template <bool FLAT>
__global__ void __launch_bounds__(THREADS) find_spurs(const uint64* __restrict__ voxels, uint64* spurs, uint64* tips,
                                                      const __grid_constant__ Steps steps, const float64 limit,
                                                      const Grid grid) {
    for (int64 at = grid.first + thread_in_grid(); at < grid.stop(); at += threads_in_grid())
        for (uint64 word = voxels[at]; word; word &= word - 1) {
            const int64 tip = 64 * at + __ffsll(word) - 1;
            const uint32 first = neighbours<FLAT>(voxels, tip, grid);
            if (__popc(first) != 1) continue;
            int64 end = tip;
            float64 length = 0;
            uint32 ways = first;
            while (__popc(ways) == 1 && length < limit) {
                const int way = __ffs(ways) - 1;
                length += steps.length[4 * (way / 9 != 1) + 2 * (way / 3 % 3 != 1) + (way % 3 != 1)];
                ways = step<FLAT>(voxels, end, ways, grid);
            }
            if (!ways || length >= limit) {
                tips[at] |= 1ull << (tip & 63);
                continue;
            }
            ways = first;
            for (int64 voxel = tip; voxel != end; ways = step<FLAT>(voxels, voxel, ways, grid))
                atomicOr(spurs + (voxel >> 6), 1ull << (voxel & 63));
        }
}

__device__ __forceinline__ bool is_fork(uint32 ways) {
    if (__popc(ways) != 2) return __popc(ways) > 2;
    const int one = __ffs(ways) - 1, other = __ffs(ways & (ways - 1)) - 1;
    const int dy = other / 3 % 3 - one / 3 % 3, dx = other % 3 - one % 3;
    return other / 9 - one / 9 < 2 && dy * dy < 2 && dx * dx < 2;
}

template <bool FLAT>
__global__ void __launch_bounds__(THREADS) find_forks(const uint64* __restrict__ voxels, uint64* forks, const Grid grid) {
    for (int64 at = grid.first + thread_in_grid(); at < grid.stop(); at += threads_in_grid()) {
        uint64 found = 0;
        for (uint64 word = voxels[at]; word; word &= word - 1) {
            const int bit = __ffsll(word) - 1;
            found |= uint64(is_fork(neighbours<FLAT>(voxels, 64 * at + bit, grid))) << bit;
        }
        if (found) forks[at] |= found;
    }
}

// The code of a junction's voxel. A neighbour covers a face, an edge or a corner, and its outline.
__device__ __forceinline__ uint32 share(uint32 covered, int ends) {
    covered |= (covered & MIDDLE_X) << 1 | (covered & MIDDLE_X) >> 1;
    covered |= (covered & MIDDLE_Y) << 3 | (covered & MIDDLE_Y) >> 3;
    covered |= (covered & MIDDLE_Z) << 9 | (covered & MIDDLE_Z) >> 9;
    const int euler = 1 - __popc(covered & CORNERS) + __popc(covered & EDGES) - __popc(covered & FACES);
    return IN_JUNCTION | (ends + ENDS_OFFSET) << EULER_BITS | (euler + EULER_OFFSET);
}

template <bool FLAT, class Id>
__global__ void __launch_bounds__(THREADS) link_voxels(const uint64* __restrict__ voxels, const Id* __restrict__ ids,
                                                       uint32* codes, Id* first, Id* second, const Grid grid) {
    for (int64 at = grid.first + thread_in_grid(); at < grid.stop(); at += threads_in_grid()) {
        uint64 word = voxels[at];
        if (!word) continue;
        const int64 entry = (at - grid.first) / grid.entry, in_entry = (at - grid.first) % grid.entry;
        const int64 z = FLAT ? 0 : in_entry / grid.plane, in_plane = in_entry - z * grid.plane;
        const int64 row = (entry * grid.depth + z) * grid.height + in_plane / grid.row;
        const int64 origin = row * grid.width + 64 * (in_plane % grid.row);
        for (; word; word &= word - 1) {
            const int bit = __ffsll(word) - 1;
            const int64 here = origin + bit;
            const uint32 ways = neighbours<FLAT>(voxels, 64 * at + bit, grid);
            uint32 forks = 0;
            Id one = 0, other = 0;
            for (uint32 left = ways; left; left &= left - 1) {
                const int way = __ffs(left) - 1;
                const Id found = ids[here + offset_of(way, grid.width, grid.height * grid.width)];
                forks |= uint32(found != 0) << way;
                if (left == ways) one = found;
                else other = found;
            }
            if (const Id own = ids[here]) {
                codes[here] = share(forks & EARLIER, __popc(ways ^ forks));
                first[here] = own;
            } else if (one && one == other) {
                // Its forks have each taken it for the end of a branch.
                codes[here] = share(ways, -2);
                first[here] = one;
            } else {
                codes[here] = ways | 1u << CENTRE;
                first[here] = one;
                second[here] = other;
            }
        }
    }
}
