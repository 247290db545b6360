// Finding runs in a word of a packed mask.
//
// `Index` holds the number of voxels and of words. `totals` counts the runs that start in a word or before it.
#include "common.cuh"

__device__ __forceinline__ int lowest_bit(const uint64 word) { return __ffsll(word) - 1; }

// The starts that come after the lowest of `voxels`, and the bits below the first of those.
__device__ __forceinline__ uint64 later_starts(const uint64 starts, const uint64 voxels) {
    return starts & ~(voxels ^ (voxels - 1));
}
__device__ __forceinline__ uint64 below(const uint64 bits) { return ~bits & (bits - 1); }

template <class Index>
__device__ __forceinline__ Index run_at(const uint64 starts, const Index total, const int bit) {
    return total - 1 - __popcll(starts >> bit >> 1);
}
