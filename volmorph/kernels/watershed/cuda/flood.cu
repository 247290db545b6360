// The seeded watershed by relaxation, with the costs of `costs.py`. No step depends on the order of threads.
//
// A key holds a node's level above its steps, and is max((height, 1), 1 + the least key of a neighbour). Keys
// only fall, so tiles relax them in shared memory, and wake the tiles that they can improve. That takes a
// launch for each tile on the longest path. Then every voxel chooses the neighbour of least cost, and pointer
// jumping carries anchors along each level. Choices between equal keys compare the chains of anchors, so the
// two alternate until no anchor changes. A last round of jumping leads each voxel to its root.
//
// Arrays are laid out as in `frames.py`. Nodes that are no voxels follow the frame. `Index` holds any node.
#include "common.cuh"

constexpr uint8 FREE = 1, MARKER = 2, SEED = 4;
constexpr uint64 UNREACHED = ~uint64(0);

// The frame as three axes, of which the first stands for all but the last two.
struct Tiling {
    int64 margin, size, pitch, plane, depth;
    int32 height, width, down, across;
};

struct Step { int64 z; int32 y, x; };

__device__ __forceinline__ uint32 level_of(uint64 key) { return key >> 32; }
__device__ __forceinline__ uint32 steps_of(uint64 key) { return uint32(key); }
__device__ __forceinline__ uint32 ordered(int32 level) { return uint32(level) ^ 0x80000000u; }

// The key of a voxel of this height that is entered from a node with the key `from`, which is reached.
__device__ __forceinline__ uint64 entered(uint64 from, uint32 height) { return max(from, uint64(height) << 32) + 1; }

// Marks seeds in place. Only the lowest bit of a neighbour is read, which no thread changes.
template <class Kind>
__global__ void __launch_bounds__(256) mark_seeds(Kind* kinds, const int64 size, const int64* __restrict__ offsets,
                                                  const int cells) {
    EACH(voxel, size) {
        if (kinds[voxel] != MARKER) continue;
        int open = 0;
        for (int cell = 0; cell < cells; ++cell) open |= kinds[voxel + offsets[cell]];
        if (open & 1) kinds[voxel] = SEED;
    }
}

// Converts the image to padded heights. A row is shared by `lanes` threads.
// `T` is the image's bits as a signed integer; see `sort_keys.py`.
template <class T>
__global__ void __launch_bounds__(256) enter(const T* __restrict__ image, const int64* __restrict__ rows,
                                             const int64 count, const int64 width, const int64 lanes,
                                             const int32 flip, const int32 bias, uint32* __restrict__ heights) {
    EACH(item, count * lanes) {
        const int64 row = item / lanes;
        for (int64 x = item - row * lanes; x < width; x += lanes) {
            const int32 bits = image[row * width + x], level = bits ^ bias ^ (bits < 0 ? flip : 0);
            heights[rows[row] + x] = ordered(flip && level == -1 ? 0 : level);
        }
    }
}

template <class Index>
__global__ void __launch_bounds__(256) plant(const int32* __restrict__ levels, const uint32* __restrict__ steps,
                                             const int64* __restrict__ given, const int64* __restrict__ places,
                                             const int64 count, const int64 size, uint64* __restrict__ keys,
                                             Index* __restrict__ anchors) {
    const auto node_of = [&](int64 k) { return places[k] < 0 ? size + k : places[k]; };
    EACH(k, count) {
        keys[node_of(k)] = uint64(ordered(levels[k])) << 32 | steps[k];
        anchors[node_of(k)] = given[k] < 0 ? given[k] : node_of(given[k]);
    }
}

// Relaxes the tiles of one list, or in round 0 all, and appends to the other list. `counts` has three entries
// that take turns: that of this round, that of the next, and one that is cleared for the round after.
template <int Z, int Y, int X>
__global__ void __launch_bounds__(512) relax(volatile uint64* keys, const uint32* __restrict__ heights,
                                             const uint8* __restrict__ kinds, const Tiling tiling,
                                             const Step* __restrict__ steps, const int cells, const uint32 tiles,
                                             const uint32 round, uint32* lists, uint32* counts, uint32* listed_in) {
    constexpr int ROW = X + 2, PLANE = (Y + 2) * ROW, RIM = Z > 1, VOXELS = (Z + 2 * RIM) * PLANE;
    __shared__ uint64 near[VOXELS];
    const int tx = threadIdx.x % X, ty = threadIdx.x / X % Y, tz = threadIdx.x / (X * Y);
    const int own = (tz + RIM) * PLANE + (ty + 1) * ROW + tx + 1;
    const uint32 count = round ? counts[round % 3] : tiles;
    if (thread_in_grid() == 0) counts[(round + 2) % 3] = 0;
    const auto is_near = [](const Step step) { return step.z >= -RIM && step.z <= RIM; };
    const auto offset_of = [&](const Step step) { return step.z * tiling.plane + step.y * tiling.pitch + step.x; };

    for (uint32 entry = blockIdx.x; entry < count; entry += gridDim.x) {
        const uint32 tile = round ? lists[round % 2 * uint64(tiles) + entry] : entry;
        const int64 z0 = int64(tile / tiling.across / tiling.down) * Z;
        const int y0 = tile / tiling.across % tiling.down * Y, x0 = tile % tiling.across * X;
        const int64 corner = tiling.margin + z0 * tiling.plane + y0 * tiling.pitch + x0;
        const int64 voxel = corner + tz * tiling.plane + ty * tiling.pitch + tx;
        const bool is_free =
            z0 + tz < tiling.depth && y0 + ty < tiling.height && x0 + tx < tiling.width && kinds[voxel] == FREE;
        if (!__syncthreads_or(is_free)) continue;
        for (int k = threadIdx.x; k < VOXELS; k += Z * Y * X) {
            const int64 at = corner + (k / PLANE - RIM) * tiling.plane + (k % PLANE / ROW - 1) * tiling.pitch + k % ROW - 1;
            near[k] = at >= 0 && at < tiling.size ? keys[at] : UNREACHED;
        }
        const uint32 height = is_free ? heights[voxel] : 0;
        uint64 least = UNREACHED;
        for (int cell = 0; is_free && cell < cells; ++cell)
            if (!is_near(steps[cell])) least = min(least, uint64(keys[voxel + offset_of(steps[cell])]));
        __syncthreads();

        const uint64 before = near[own];
        uint64 key = before;
        for (;;) {
            for (int cell = 0; is_free && cell < cells; ++cell) {
                const Step step = steps[cell];
                if (is_near(step)) least = min(least, near[own + int(step.z) * PLANE + step.y * ROW + step.x]);
            }
            const bool falls = least != UNREACHED && entered(least, height) < key;
            if (!__syncthreads_or(falls)) break;
            if (falls) near[own] = key = entered(least, height);
            __syncthreads();
        }
        if (key == before) continue;
        keys[voxel] = key;
        for (int cell = 0; cell < cells; ++cell) {
            const Step step = steps[cell];
            const int64 z = tz + step.z, other = voxel + offset_of(step);
            const int y = ty + step.y, x = tx + step.x;
            if (is_near(step) && z >= 0 && z < Z && y >= 0 && y < Y && x >= 0 && x < X) continue;
            if (kinds[other] != FREE || entered(key, heights[other]) >= keys[other]) continue;
            const uint32 woken = ((z0 + z) / Z * tiling.down + (y0 + y) / Y) * tiling.across + (x0 + x) / X;
            if (atomicMax(listed_in + woken, round + 1) <= round)
                lists[(round + 1) % 2 * uint64(tiles) + atomicAdd(counts + (round + 1) % 3, 1u)] = woken;
        }
    }
}

// Returns whether node `a` costs less than node `b`, which has the same key. Before the first jumping, the
// answer means nothing.
template <class Index>
__device__ __forceinline__ bool costs_less(Index a, Index b, const uint64* __restrict__ keys,
                                           const Index* __restrict__ anchors) {
    for (;;) {
        a = anchors[a], b = anchors[b];
        if (a == b || a < 0 || b < 0) return a > b;
        if (keys[a] != keys[b]) return keys[a] < keys[b];
    }
}

// A link is the complement of the voxel's anchor, or else a neighbour that has the same anchor.
template <class Index>
__global__ void __launch_bounds__(256) choose(const uint64* __restrict__ keys, const Index* __restrict__ anchors,
                                              const uint8* __restrict__ kinds, const int64 size,
                                              const int64* __restrict__ offsets, const int cells,
                                              Index* __restrict__ links) {
    EACH(voxel, size) {
        if (kinds[voxel] != FREE || keys[voxel] == UNREACHED) continue;
        uint64 least = UNREACHED;
        for (int cell = 0; cell < cells; ++cell) least = min(least, keys[voxel + offsets[cell]]);
        Index best = -1;
        for (int cell = 0; cell < cells; ++cell) {
            const Index other = voxel + offsets[cell];
            if (keys[other] == least && (best < 0 || costs_less(other, best, keys, anchors))) best = other;
        }
        const bool is_anchor = level_of(least) < level_of(keys[voxel]) || !steps_of(least);
        links[voxel] = is_anchor ? ~best : kinds[best] == FREE ? best : ~anchors[best];
    }
}

// Whichever write wins, a link points further along its chain.
template <class Index>
__device__ __forceinline__ Index jumped(volatile Index* links, const int64 node) {
    Index link = links[node];
    while (link >= 0) links[node] = link = links[link];
    return link;
}

template <class Index>
__global__ void __launch_bounds__(256) jump(const uint64* __restrict__ keys, const uint8* __restrict__ kinds,
                                            const int64 size, volatile Index* links, Index* __restrict__ anchors,
                                            int* has_changed) {
    EACH(voxel, size) {
        if (kinds[voxel] != FREE || keys[voxel] == UNREACHED) continue;
        const Index anchor = ~jumped(links, voxel);
        if (anchor == anchors[voxel]) continue;
        anchors[voxel] = anchor;
        if (!*has_changed) *has_changed = 1;
    }
}

// Marks the wanted nodes and their anchors. A chain that another thread has entered is left to that thread.
template <class Index>
__global__ void __launch_bounds__(256) trace(const int64* __restrict__ wanted, const int64 count,
                                             const uint64* __restrict__ keys, const Index* __restrict__ anchors,
                                             volatile uint8* marks) {
    EACH(k, count) {
        if (keys[wanted[k]] == UNREACHED) continue;
        for (Index node = wanted[k]; node >= 0 && !marks[node]; node = anchors[node]) marks[node] = 1;
    }
}

// Gives each voxel its root's label, and overwrites the anchors on the way. The anchor of a voxel that nothing
// reaches is -1, the complement of label 0.
template <class Label, class Index>
__global__ void __launch_bounds__(256) paint(volatile Index* anchors, const uint8* __restrict__ kinds,
                                             const int64* __restrict__ rows, const int64 count, const int64 width,
                                             const int64 lanes, const Label* __restrict__ markers,
                                             const Label* __restrict__ labels, Label* __restrict__ out) {
    EACH(item, count * lanes) {
        const int64 row = item / lanes;
        for (int64 x = item - row * lanes; x < width; x += lanes) {
            const int64 voxel = rows[row] + x, at = row * width + x;
            out[at] = kinds[voxel] == MARKER ? markers[at] : labels[~jumped(anchors, voxel)];
        }
    }
}
