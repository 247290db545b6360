// The traversal of the kernels that summarise a flat tile.
#include "arithmetic.cuh"

// Calls `visit` on this thread's share of the voxels that the mask, if `masked`, lets through.
// Both arrays start on a vector, and two vectors are in flight at a time.
template <class T, class Visit>
__device__ __forceinline__ void for_each_voxel(const T* __restrict__ values, const uint8* __restrict__ valid,
                                               const bool masked, const int size, const int thread,
                                               const int threads, Visit visit) {
    constexpr int LENGTH = Vector<T>::LENGTH;
    struct alignas(LENGTH) Flags { uint8 item[LENGTH]; };
    const auto vectors = reinterpret_cast<const Vector<T>*>(values);
    const int whole = size / LENGTH;
    Vector<T> next = {};
    if (thread < whole) next = vectors[thread];
    for (int at = thread; at < whole; at += threads) {
        const Vector<T> vector = next;
        if (at + threads < whole) next = vectors[at + threads];
        if (masked) {
            const Flags flags = reinterpret_cast<const Flags*>(valid)[at];
#pragma unroll
            for (int k = 0; k < LENGTH; ++k)
                if (flags.item[k]) visit(vector.item[k]);
        } else {
#pragma unroll
            for (int k = 0; k < LENGTH; ++k) visit(vector.item[k]);
        }
    }
    const int rest = whole * LENGTH + thread;
    if (rest < size && (!masked || valid[rest])) visit(values[rest]);
}

// Combines a value of each of the block's 256 threads; thread 0 gets the result.
template <class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
    __shared__ T partial[256];
    for (int half = 128; half; half /= 2) {
        partial[threadIdx.x] = value;
        __syncthreads();
        if (threadIdx.x < half) value = combine(value, partial[threadIdx.x + half]);
        __syncthreads();
    }
    return value;
}

// How many of the increasing `starts` are at most `value`.
template <class T>
__device__ __forceinline__ int reached(const T* __restrict__ starts, const int count, const T value) {
    int low = 0, high = count;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (less_equal(starts[middle], value)) low = middle + 1;
        else high = middle;
    }
    return low;
}
