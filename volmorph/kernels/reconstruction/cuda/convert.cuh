// What the kernels on the signed keys of `seed_and_mask.py` share.
#include "common.cuh"

template <class T> constexpr T LOWEST = T(uint64(1) << (8 * sizeof(T) - 1));

template <class T> __device__ __forceinline__ T higher(T a, T b) { return a < b ? b : a; }
template <class T> __device__ __forceinline__ T lower(T a, T b) { return a < b ? a : b; }

// Many threads may aim at one address. The plain read spares most of their atomics, and if it is stale it
// is only too low.
template <class T>
__device__ __forceinline__ void lift(T* address, T value) {
    if (*address < value) atomicMax(address, value);
}
