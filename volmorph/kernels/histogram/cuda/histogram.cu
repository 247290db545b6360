// Counting voxels, and finding their range.
//
// A thread block counts in shared memory and adds to the global counts once. Where the bins do not fit,
// blocks take a window of them each and read the same voxels, from the cache. A thread saves up voxels that
// fall in the same bin, so nearly constant data makes almost no atomic operations.
#include "reduce.cuh"

// An 8- or 16-bit pattern is its own bin.
struct ByValue {
    int unused;

    template <class T>
    __device__ __forceinline__ int operator()(T value, const void*) const { return value; }
};

// See `Bins` in histogram/bins.py. Mirrors `histogram.py`.
template <class Real>
struct ByEdges {
    Real bottom, top, scale, margin;
    int64 bins;

    template <class T>
    __device__ __forceinline__ int operator()(T voxel, const void* starts) const {
        const Real value = Real(voxel);
        if (!(less_equal(bottom, value) && less_equal(value, top))) return -1;
        const Real* const table = static_cast<const Real*>(starts);
        if constexpr (is_float<Real>) {
            if (!equal(scale, Real(0))) {
                const Real position = multiply(subtract(value, bottom), scale);
                const int guess = int(position);
                const Real fraction = position - Real(guess);
                if (fraction > margin && fraction < Real(1) - margin) return guess;
                const int nearest = min(guess + (fraction > Real(0.5)), int(bins) - 1);
                return nearest - less(value, table[nearest]);
            }
        }
        return reached(table, int(bins), value) - 1;
    }
};

// With `window` 0, the bins are so many that threads count straight into global memory.
template <class T, class Binning>
__global__ void __launch_bounds__(1024) count(const T* __restrict__ values, const uint8* __restrict__ valid,
                                              const int masked, const int size, const Binning binning,
                                              const void* __restrict__ starts, const int bins, const int window,
                                              uint32* __restrict__ counts) {
    uint32* const shared = dynamic_shared<uint32>();
    const int windows = window ? (bins + window - 1) / window : 1;
    const int first = blockIdx.x % windows * window;
    for (int k = threadIdx.x; k < window; k += blockDim.x) shared[k] = 0;
    __syncthreads();

    int last = -1;
    uint32 saved = 0;
    const auto spend = [&] {
        if (uint32(last - first) < uint32(window)) atomicAdd(shared + (last - first), saved);
        else if (!window && last >= 0) atomicAdd(counts + last, saved);
    };
    const int thread = blockIdx.x / windows * blockDim.x + threadIdx.x;
    for_each_voxel(values, valid, masked, size, thread, gridDim.x / windows * blockDim.x, [&](T value) {
        const int bin = binning(value, starts);
        if (bin != last) spend(), last = bin, saved = 0;
        ++saved;
    });
    spend();
    __syncthreads();

    for (int k = threadIdx.x; k < window; k += blockDim.x)
        if (shared[k]) atomicAdd(counts + first + k, shared[k]);
}

// Each block writes its least and greatest key; see `Keying` in core/sort_keys.py.
template <class T>
__global__ void __launch_bounds__(256) key_range(const T* __restrict__ bits, const uint8* __restrict__ valid,
                                                 const int masked, const int size, const T flip, const T bias,
                                                 const T exponent, T* __restrict__ found) {
    T low = T(~uint64(0) >> (65 - 8 * sizeof(T))), high = ~low;
    for_each_voxel(bits, valid, masked, size, thread_in_grid(), threads_in_grid(), [&](T value) {
        const T key = value ^ bias ^ (value < 0 ? flip : 0);
        if (!exponent || (value & exponent) != exponent) low = min(low, key), high = max(high, key);
    });
    low = block_reduce(low, [](T a, T b) { return min(a, b); });
    high = block_reduce(high, [](T a, T b) { return max(a, b); });
    if (threadIdx.x == 0) found[2 * blockIdx.x] = low, found[2 * blockIdx.x + 1] = high;
}
