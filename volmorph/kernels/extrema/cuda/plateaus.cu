// The codes of plateaus, a voxel a thread, in two launches. `plateaus.py` says what they mean.
//
// The first finds the candidates. It tries the nearest neighbours first and stops at one that is higher, which
// on a slope is among the first few. The second compares only where a candidate touches a beaten voxel, so
// within a plateau it reads nothing but codes.
#include "arithmetic.cuh"

constexpr uint8 CANDIDATE = 1, STANDS_OUT = 2, LEAKS = 4, BEATEN = 8;

// `table` holds the pairs of `Neighbours`: first those of the axes, and then those of the steps.
template <class Index>
__device__ __forceinline__ int64 sides_of(const Index at, const int64* __restrict__ table, const int axes) {
    int64 sides = 0;
    for (int k = 0; k < axes; ++k) {
        const Index length = table[2 * k + 1], place = at / Index(table[2 * k]) % length;
        sides |= int64((place == 0) + 2 * (place == length - 1)) << 2 * k;
    }
    return sides;
}

template <class T>
__device__ __forceinline__ bool loses(const T own, const T other, const int minima) {
    return minima ? less(other, own) : less(own, other);
}

template <class T>
__global__ void __launch_bounds__(256)
    find_candidates(const T* __restrict__ values, const uint8* __restrict__ mask, const int has_mask,
                    int32* __restrict__ has_nan, uint8* __restrict__ codes, const int64 size,
                    const int64* __restrict__ table, const int axes, const int steps, const int minima) {
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) {
        uint8 code = 0;
        if (!has_mask || mask[at]) {
            const T own = values[at];
            if constexpr (is_float<T>)
                if (own != own) *has_nan = 1;
            const int64 sides = size >> 32 ? sides_of(at, table, axes) : sides_of(uint32(at), table, axes);
            code = CANDIDATE;
            for (int k = axes; k < axes + steps && code == CANDIDATE; ++k) {
                const int64 other = at + table[2 * k];
                if (!(sides & table[2 * k + 1]) && loses(own, values[other], minima) && (!has_mask || mask[other]))
                    code = BEATEN;
            }
        }
        codes[at] = code;
    }
}

// Threads read each other's codes, but only to find BEATEN, which this kernel never changes.
template <class T>
__global__ void __launch_bounds__(256)
    find_leaks(const T* __restrict__ values, uint8* codes, const int64 size, const int64* __restrict__ table,
               const int axes, const int steps, const int minima) {
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) {
        if (codes[at] != CANDIDATE) continue;
        const int64 sides = size >> 32 ? sides_of(at, table, axes) : sides_of(uint32(at), table, axes);
        uint8 code = CANDIDATE;
        for (int k = axes; k < axes + steps; ++k) {
            const int64 other = at + table[2 * k];
            if (!(sides & table[2 * k + 1]) && codes[other] == BEATEN)
                code |= loses(values[other], values[at], minima) ? STANDS_OUT : LEAKS;
        }
        if (code != CANDIDATE) codes[at] = code;
    }
}
