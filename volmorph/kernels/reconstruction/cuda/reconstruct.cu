// Grey reconstruction in O(log n) launches, however far a level has to travel.
//
// A few sweeps of plain relaxation bring most voxels of a real scan to their ceiling. The rest become nodes,
// which Boruvka's algorithm (1926) joins: in each round every group hooks onto the one behind its highest pass.
// A *pass* between two neighbours is the lower of their ceilings, as on a mountain ridge.
// Passes only get higher along a chain of hooks, so a group can be hung straight on the chain's end, its new
// root, by its own pass. It hands its level up through that pass, and at the end takes what comes down.
// Groups at least halve in a round, so no node is more than log2 n steps from its last root.
//
// `T` is a signed key, `Wide` the same in a size that has atomics, and `Index` holds any place in the block.
// Arrays are laid out as in `seed_and_mask.py`: a voxel that is below its ceiling has all its neighbours.
#include "convert.cuh"

template <class T>
__device__ __forceinline__ T highest_around(const T* voxel, const int64* __restrict__ offsets, const int cells) {
    T best = *voxel;
#pragma unroll 13
    for (int cell = 0; cell < cells; ++cell) best = higher(best, voxel[offsets[cell]]);
    return best;
}

// Relaxes in place. A neighbour's old level and its new one are both lower bounds, so either may be read.
template <class T>
__global__ void __launch_bounds__(256) relax(T* level, const T* __restrict__ ceiling, const int64 size,
                                             const int64* __restrict__ offsets, const int cells) {
    EACH(voxel, size) {
        const T old = level[voxel], limit = ceiling[voxel];
        if (old == limit) continue;
        const T best = lower(highest_around(level + voxel, offsets, cells), limit);
        if (best != old) level[voxel] = best;
    }
}

// Numbers the nodes. A thread takes a run of voxels, for fewer atomics, and so that neighbours stay together.
template <class T, class Index, int RUN>
__global__ void __launch_bounds__(256) enlist(const T* __restrict__ level, const T* __restrict__ ceiling,
                                              const int64 runs, Index* __restrict__ group,
                                              typename Unsigned<Index>::Type* count) {
    constexpr int KEYS = Vector<T>::LENGTH, INDICES = Vector<Index>::LENGTH;
    EACH(run, runs) {
        uint32 open = 0;
#pragma unroll
        for (int part = 0; part < RUN / KEYS; ++part) {
            const auto levels = reinterpret_cast<const Vector<T>*>(level + RUN * run)[part];
            const auto limits = reinterpret_cast<const Vector<T>*>(ceiling + RUN * run)[part];
#pragma unroll
            for (int k = 0; k < KEYS; ++k) open |= uint32(levels.item[k] < limits.item[k]) << (part * KEYS + k);
        }
        Index next = atomicAdd(count, typename Unsigned<Index>::Type(__popc(open)));
#pragma unroll
        for (int part = 0; part < RUN / INDICES; ++part) {
            Vector<Index> nodes;
#pragma unroll
            for (int k = 0; k < INDICES; ++k) nodes.item[k] = open >> (part * INDICES + k) & 1 ? next++ : Index(-1);
            reinterpret_cast<Vector<Index>*>(group + RUN * run)[part] = nodes;
        }
    }
}

// A node takes in the levels of its neighbours, after which the voxels that are not nodes matter no more.
template <class T, class Wide, class Index>
__global__ void __launch_bounds__(256) begin(const T* __restrict__ level, const T* __restrict__ ceiling,
                                             const int64 size, const int64* __restrict__ offsets, const int cells,
                                             const Index* __restrict__ group, Index* __restrict__ place,
                                             Index* __restrict__ parent, Index* __restrict__ target,
                                             Index* __restrict__ beyond, Wide* __restrict__ pass,
                                             Wide* __restrict__ value) {
    EACH(voxel, size) {
        const Index node = group[voxel];
        if (node < 0) continue;
        place[node] = voxel, parent[node] = node, target[node] = -1, beyond[node] = 0, pass[node] = LOWEST<Wide>;
        value[node] = lower(highest_around(level + voxel, offsets, cells), ceiling[voxel]);
    }
}

// Each node finds its highest pass into another group, `beyond`, and offers its `height` to its own group.
// Ties go to the greatest group, so that hooks form no cycle longer than two.
template <class T, class Wide, class Index>
__global__ void __launch_bounds__(256) offer(const T* __restrict__ ceiling, const Index* __restrict__ group,
                                             const int64* __restrict__ offsets, const int cells, const int64 count,
                                             const Index* __restrict__ place, Index* __restrict__ beyond,
                                             Wide* __restrict__ height, Wide* pass, int* any) {
    EACH(node, count) {
        if (beyond[node] < 0) continue;  // it lies inside its group for good
        const int64 voxel = place[node];
        const Index own = group[voxel];
        const T limit = ceiling[voxel];
        T best = LOWEST<T>;
        Index chosen = -1;
#pragma unroll 13
        for (int cell = 0; cell < cells; ++cell) {
            const Index other = group[voxel + offsets[cell]];
            const T through = lower(limit, ceiling[voxel + offsets[cell]]);
            const bool better = (other >= 0) & (other != own) & ((through > best) | ((through == best) & (other > chosen)));
            best = better ? through : best, chosen = better ? other : chosen;
        }
        beyond[node] = chosen, height[node] = best;
        if (chosen < 0) continue;
        lift(pass + own, Wide(best));
        if (!*any) *any = 1;
    }
}

// Each group takes as its target the greatest of the groups behind its highest pass.
template <class Wide, class Index>
__global__ void __launch_bounds__(256) choose(const int64 count, const Index* __restrict__ group,
                                              const Index* __restrict__ place, const Index* __restrict__ beyond,
                                              const Wide* __restrict__ height, const Wide* __restrict__ pass,
                                              Index* target) {
    EACH(node, count) {
        if (beyond[node] < 0) continue;
        const Index own = group[place[node]];
        if (height[node] == pass[own]) lift(target + own, beyond[node]);
    }
}

// Of two groups that chose each other, the greater stays a root.
template <class Index>
__global__ void __launch_bounds__(256) hook(const int64 count, const Index* __restrict__ parent,
                                            const Index* __restrict__ target, Index* __restrict__ chain) {
    EACH(node, count) {
        if (parent[node] != node) continue;
        const Index other = target[node];
        chain[node] = other < 0 || (other < node && target[other] == node) ? Index(node) : other;
    }
}

// Threads halve the chains as they follow them. Whichever write wins, a link points further up its chain.
template <class Wide, class Index>
__global__ void __launch_bounds__(256) hang(const int64 count, Index* __restrict__ parent, volatile Index* chain,
                                            const Wide* __restrict__ pass, Wide* value) {
    EACH(node, count) {
        if (parent[node] != node) continue;
        Index root = node;
        for (Index above = chain[root]; above != root; above = chain[root]) {
            const Index further = chain[above];
            if (further != above) chain[root] = further;
            root = further;
        }
        if (root == node) continue;
        parent[node] = root;
        lift(value + root, lower(pass[node], value[node]));
    }
}

// Moves each node to its group's new root, and clears the roots for the next round.
template <class Wide, class Index>
__global__ void __launch_bounds__(256) regroup(const int64 count, Index* __restrict__ group,
                                               const Index* __restrict__ place, const Index* __restrict__ parent,
                                               Index* __restrict__ target, Wide* __restrict__ pass) {
    EACH(node, count) {
        group[place[node]] = parent[group[place[node]]];
        if (parent[node] == node) target[node] = -1, pass[node] = LOWEST<Wide>;
    }
}

// Gives each node the highest level that comes down from its ancestors.
// Afterwards `group` holds each voxel's own node again.
template <class T, class Wide, class Index>
__global__ void __launch_bounds__(256) settle(T* __restrict__ level, const int64 count, Index* __restrict__ group,
                                              const Index* __restrict__ place, const Index* __restrict__ parent,
                                              const Wide* __restrict__ pass, const Wide* __restrict__ value) {
    EACH(node, count) {
        Wide best = value[node], limit = pass[node];
        for (Index at = node; limit > best && parent[at] != at; limit = lower(limit, pass[at])) {
            at = parent[at];
            best = higher(best, lower(limit, value[at]));
        }
        level[place[node]] = best, group[place[node]] = node;
    }
}
