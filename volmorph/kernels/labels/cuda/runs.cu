// Connected components by the runs of a packed mask. A thread takes one word of 64 voxels.
//
// Two rows touch where the AND of their words is set, and a new pair of runs meets only where one of the two
// starts. Each such pair is one union in a lock-free forest, in which the greater root is hooked under the
// lesser by compare-and-swap and finds halve their paths (Jaiganesh and Burtscher, ECL-CC, 2018). The forest
// has a member for each run, not for each voxel, so it mostly fits the level-2 cache.
#include "runs.cuh"

constexpr int LINKED_AXES = 32, MOST_LINKS = 16;

// As `Links` in core/connectivity.py.
struct Link { int64 back, edges, step, implied, detours[2]; };
struct Links {
    int64 axes, count, lengths[LINKED_AXES];
    Link link[MOST_LINKS];
};

// A word whose bit k is voxel `k + step`. `beside` tells whether the row goes on in that direction.
__device__ __forceinline__ uint64 moved(const uint64* __restrict__ word, const int step, const bool beside) {
    const uint64 more = word[beside ? step : 0] & -uint64(beside);
    return step > 0 ? *word >> 1 | more << 63 : *word << 1 | more >> 63;
}

// Reads through the level-1 cache, or every thread would queue for the root of a large component.
template <class Index>
__device__ __forceinline__ Index cached(const Index* address) {
#ifdef __CUDA_ARCH__
    return __ldca(address);
#else
    return *address;
#endif
}

// Races and stale values are harmless. Any parent that a member ever had is a lesser one of its tree, only
// members that are no longer roots are written, and hooking finds out if a root is one no more.
template <class Index>
__device__ __forceinline__ Index root_of(Index* parents, Index member) {
    Index parent = cached(parents + member);
    while (parent != member) {
        const Index above = cached(parents + parent);
        if (above != parent) parents[member] = above;
        member = parent, parent = above;
    }
    return member;
}

template <class Index, class Bits = typename Unsigned<Index>::Type>
__device__ __forceinline__ Index hook(Index* parents, const Index root, const Index under) {
    return atomicCAS(reinterpret_cast<Bits*>(parents + root), Bits(root), Bits(under));
}

template <class Index>
__device__ __forceinline__ void unite(Index* parents, Index a, Index b) {
    a = root_of<Index>(parents, a), b = root_of<Index>(parents, b);
    while (a != b) {
        const Index greater = max(a, b), lesser = min(a, b), found = hook(parents, greater, lesser);
        if (found == greater) return;
        a = root_of<Index>(parents, found), b = lesser;
    }
}

// A warp takes a word, in two halves. `size` counts the words.
template <class T>
__global__ void __launch_bounds__(256) pack_ids(const T* __restrict__ ids, uint64* __restrict__ words,
                                                uint64* __restrict__ breaks, const int64 size, const int64 pitch,
                                                const int64 width) {
    const int lane = threadIdx.x % 32;
    for (int64 at = thread_in_grid() / 32; at < size; at += threads_in_grid() / 32) {
        const int64 row = at / pitch, first = 64 * (at - row * pitch) + lane;
        T own[2], before[2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int64 column = first + 32 * half;
            own[half] = column < width ? ids[row * width + column] : T(0);
            before[half] = column && column < width ? ids[row * width + column - 1] : T(0);
        }
        uint64 word = 0, begun = 0;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            word |= uint64(__ballot_sync(~0u, own[half] != 0)) << 32 * half;
            begun |= uint64(__ballot_sync(~0u, own[half] != before[half])) << 32 * half;
        }
        if (!lane) words[at] = word, breaks[at] = begun;
    }
}

template <class Index>
__global__ void __launch_bounds__(256) heads(const uint64* __restrict__ starts, const Index* __restrict__ totals,
                                             const int64 size, const Index pitch, const int64 width,
                                             Index* __restrict__ out) {
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) {
        const Index row = Index(at) / pitch, voxel = row * width + 64 * (at - int64(row) * pitch);
        uint64 rest = starts[at];
        for (Index run = totals[at] - __popcll(rest); rest; rest &= rest - 1) out[run++] = voxel + lowest_bit(rest);
    }
}

// Finds where runs start, and clears the bits after each row.
// The word before one with voxels in it is whole, and so is never written.
template <class Index>
__global__ void __launch_bounds__(256) find_runs(uint64* words, const uint64* breaks, const int broken,
                                                 uint64* __restrict__ starts, Index* __restrict__ counts,
                                                 const int64 size, const Index pitch, const int64 width) {
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) {
        const Index column = Index(at) % pitch;
        const int64 left = width - 64 * int64(column);
        uint64 word = words[at];
        if (left < 64) words[at] = word &= left > 0 ? (1ull << left) - 1 : 0;
        const uint64 carry = column && word ? words[at - 1] >> 63 : 0;
        const uint64 first = word & (broken ? breaks[at] : ~(word << 1 | carry));
        starts[at] = first, counts[at] = __popcll(first);
    }
}

template <class Index>
__global__ void __launch_bounds__(256) link_rows(const uint64* __restrict__ words, const uint64* __restrict__ starts,
                                                 const Index* __restrict__ totals, const int64 size,
                                                 const Index pitch, const __grid_constant__ Links links,
                                                 const int64* __restrict__ values, const int by_value,
                                                 Index* parents) {
    for (int64 here = thread_in_grid(); here < size; here += threads_in_grid()) {
        const uint64 word = words[here], begun = starts[here];
        const Index total = totals[here];
        if (!word) continue;
        Index rest = Index(here) / pitch;
        const Index column = Index(here) - rest * pitch;
        uint64 edges = 0;
        for (int axis = 0; axis < links.axes; ++axis) {
            const Index length = links.lengths[axis], index = rest % length;
            edges |= uint64((index == 0) + 2 * (index == length - 1)) << 2 * axis;
            rest /= length;
        }
        for (int k = 0; k < links.count; ++k) {
            const Link link = links.link[k];
            if (edges & link.edges) continue;
            const int64 there = here - link.back * pitch;
            const int step = link.step;
            const bool implied = link.implied && !by_value;
            uint64 contacts;
            if (step) {
                const bool beside = column + step >= 0 && column + step < pitch;
                contacts = word & moved(words + there, step, beside) & (begun | moved(starts + there, step, beside));
                if (implied) contacts &= ~(words[there] | moved(words + here, step, beside));
            } else {
                contacts = word & words[there] & (begun | starts[there]);
                if (implied && !(edges & 1)) contacts &= ~(words[here - pitch] & words[there - pitch]);
            }
#pragma unroll
            for (int d = 0; d < 2; ++d)
                if (link.detours[d] && !by_value) contacts &= ~words[here - link.detours[d] * pitch];
            for (; contacts; contacts &= contacts - 1) {
                const int bit = lowest_bit(contacts);
                const int64 at = there + ((bit + step) >> 6);
                const Index a = run_at(begun, total, bit), b = run_at(starts[at], totals[at], (bit + step) & 63);
                if (!by_value || values[a] == values[b]) unite(parents, a, b);
            }
        }
    }
}

// Roots go to an array of their own, because other threads still shorten paths through this member.
template <class Index>
__global__ void __launch_bounds__(256) find_roots(Index* parents, Index* __restrict__ roots,
                                                  Index* __restrict__ is_root, const int64 size) {
    for (int64 run = thread_in_grid(); run < size; run += threads_in_grid()) {
        const Index root = root_of<Index>(parents, run);
        roots[run] = root, is_root[run] = root == run;
    }
}

// 16 threads share a word. Each stores 4 voxels at once if rows are `ALIGNED`, and else every 16th.
template <class Index, class T, bool ALIGNED>
__global__ void __launch_bounds__(256) paint(const uint64* __restrict__ words, const uint64* __restrict__ starts,
                                             const Index* __restrict__ totals, const int64 size, const Index pitch,
                                             const int64 width, const T* __restrict__ values, T* __restrict__ out) {
    struct alignas(16) Four { T item[4]; };
    const int lane = threadIdx.x % 16;
    for (int64 at = thread_in_grid() / 16; at < size; at += threads_in_grid() / 16) {
        const uint64 word = words[at], begun = starts[at];
        const Index total = totals[at], row = Index(at) / pitch;
        const int64 column = 64 * (at - int64(row) * pitch);
        Four four;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            const int bit = ALIGNED ? 4 * lane + k : lane + 16 * k;
            four.item[k] = values[max(run_at(begun, total, bit), Index(0))] & -T(word >> bit & 1);
        }
        T* const voxels = out + row * width + column;
        if constexpr (ALIGNED) {
            if (column + 4 * lane < width) reinterpret_cast<Four*>(voxels)[lane] = four;
        } else {
#pragma unroll
            for (int k = 0; k < 4; ++k)
                if (column + lane + 16 * k < width) voxels[lane + 16 * k] = four.item[k];
        }
    }
}

template <class Index>
__global__ void __launch_bounds__(256) select_runs(const uint64* __restrict__ words, const uint64* __restrict__ starts,
                                                   const Index* __restrict__ totals, const int64 size,
                                                   const Index* __restrict__ numbers, const uint8* __restrict__ kept,
                                                   const uint64 flip, uint64* __restrict__ out) {
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) {
        const uint64 begun = starts[at];
        const Index total = totals[at];
        uint64 chosen = 0;
        for (uint64 rest = words[at]; rest;) {
            const uint64 later = later_starts(begun, rest);
            chosen |= rest & below(later) & -uint64(kept[numbers[total - 1 - __popcll(later)]]);
            rest &= ~below(later);
        }
        out[at] = chosen ^ flip;
    }
}

// A component's first run has a greater number than any before it, which rules out most runs at a glance.
template <class Index>
__global__ void __launch_bounds__(256) firsts(const uint64* __restrict__ starts, const Index* __restrict__ totals,
                                              const int64 size, const Index pitch, const int64 width,
                                              const Index* __restrict__ numbers, int64* out) {
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) {
        const Index row = Index(at) / pitch;
        uint64 rest = starts[at];
        for (Index run = totals[at] - __popcll(rest); rest; rest &= rest - 1, ++run) {
            const Index number = numbers[run];
            const int64 voxel = row * width + 64 * (at - int64(row) * pitch) + lowest_bit(rest);
            if ((!run || number > numbers[run - 1]) && voxel < static_cast<volatile int64*>(out)[number])
                atomicMin(out + number, voxel);
        }
    }
}

template <class Index>
__global__ void __launch_bounds__(256) sample(const uint64* __restrict__ words, const uint64* __restrict__ starts,
                                              const Index* __restrict__ totals, const int64 size, const Index pitch,
                                              const Index* __restrict__ numbers, const Index rows, const Index columns,
                                              const Index stride, const Index top, const Index left,
                                              Index* __restrict__ out) {
    for (int64 entry = thread_in_grid(); entry < size; entry += threads_in_grid()) {
        const Index line = Index(entry) / columns, column = left + Index(entry) % columns;
        const Index at = (top + line / rows * stride + line % rows) * pitch + column / 64;
        out[entry] = words[at] >> column % 64 & 1 ? numbers[run_at(starts[at], totals[at], column % 64)] : 0;
    }
}
