// Counting voxels, finding their range, and cutting that into bins.
//
// A thread block counts in shared memory and adds to the global counts once. Where the bins do not fit,
// blocks take a window of them each and read the same voxels, from the cache. A thread counts a run of voxels
// of one bin in a register, so nearly constant data makes almost no atomic operations.
#include "reduce.cuh"

// An 8- or 16-bit pattern is its own bin.
struct ByValue {
    int unused;

    __device__ __forceinline__ ByValue fetched() const { return *this; }

    template <class T>
    __device__ __forceinline__ int operator()(T value, const void*) const { return value; }
};

// See `Bins` in histogram/bins.py. Mirrors `histogram.py`.
template <class Real>
struct ByEdges {
    Real bottom, top, scale, margin;
    int64 bins;

    __device__ __forceinline__ ByEdges fetched() const { return *this; }

    template <class T>
    __device__ __forceinline__ int operator()(T voxel, const void* starts) const {
        const Real value = Real(voxel);
        const Real* const table = static_cast<const Real*>(starts);
        const auto is_inside = [&] { return less_equal(bottom, value) && less_equal(value, top); };
        if constexpr (is_float<Real>) {
            // Nearly all voxels leave at the first branch. One outside the bins cannot: its fraction is not
            // positive, or is within the margin of the top, or its guess is beyond the last bin.
            const Real position = multiply(subtract(value, bottom), scale);
            const int guess = int(position);
            const Real fraction = position - Real(guess);
            if ((fraction > margin) & (fraction < Real(1) - margin) & (uint32(guess) < uint32(bins))) return guess;
            if (!equal(scale, Real(0)) && is_inside()) {
                const int nearest = min(guess + (fraction > Real(0.5)), int(bins) - 1);
                return nearest - less(value, table[nearest]);
            }
        }
        if (!is_inside()) return -1;
        return reached(table, int(bins), value) - 1;
    }
};

// A round of radix selection. See `KeyBins` in histogram/key_bins.py. Mirrors `histogram.py`.
template <class Word>
struct ByKey {
    Word flip, bias, low, high, floor, span;
    int ranges, shift, width, unused;

    __device__ __forceinline__ ByKey fetched() const { return *this; }

    __device__ __forceinline__ int operator()(Word bits, const void* starts) const {
        const Word* const table = static_cast<const Word*>(starts);
        Word key = bits ^ bias ^ (bits >> (8 * sizeof(Word) - 1) ? flip : 0);
        if (key < low || key > high) return -1;
        key = key < floor ? floor : key;
        int number = 0;
        for (int left = ranges; left > 1; left -= left / 2)
            if (table[number + left / 2] <= key) number += left / 2;
        const Word offset = key - table[number];
        return key >= table[number] && offset <= span ? (number << width) + int(offset >> shift) : -1;
    }
};

// The bins that `cut_range` has left on the device.
template <class Real>
struct ByCut {
    const ByEdges<Real>* made;

    __device__ __forceinline__ ByEdges<Real> fetched() const { return *made; }
};

// With `window` 0, the bins are so many that threads count straight into global memory.
template <class T, class Binning>
__global__ void __launch_bounds__(1024) count(const T* __restrict__ values, const uint8* __restrict__ valid,
                                              const int masked, const int size, const Binning given,
                                              const void* __restrict__ starts, const int bins, const int window,
                                              uint32* __restrict__ counts) {
    const auto binning = given.fetched();
    uint32* const shared = dynamic_shared<uint32>();
    const int windows = window ? (bins + window - 1) / window : 1;
    const int first = blockIdx.x % windows * window;
    for (int k = threadIdx.x; k < window; k += blockDim.x) shared[k] = 0;
    __syncthreads();

    int last = -1;
    uint32 run_length = 0;
    const auto flush = [&] {
        if (uint32(last - first) < uint32(window)) atomicAdd(shared + (last - first), run_length);
        else if (!window && last >= 0) atomicAdd(counts + last, run_length);
    };
    const int thread = blockIdx.x / windows * blockDim.x + threadIdx.x;
    for_each_voxel(values, valid, masked, size, thread, gridDim.x / windows * blockDim.x, [&](T value) {
        const int bin = binning(value, starts);
        if (bin != last) flush(), last = bin, run_length = 0;
        ++run_length;
    });
    flush();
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

// What `cut_range` makes, which the edges and then the counts follow. Mirrors `histogram.py`.
template <class Real>
struct Cut {
    ByEdges<Real> binning;
    int64 low, high, increasing;
};

// One block joins the ranges of `key_range`, and cuts them into equal bins with the very roundings of NumPy's
// `linspace`. It also clears the counts. Edges that do not increase are left to the host, and count nothing.
template <class T, class Key, class Real>
__global__ void __launch_bounds__(256) cut_range(const Key* __restrict__ ranges, const int parts, const Key flip,
                                                 const Key bias, const int bins, const int64 cleared, Cut<Real>* cut) {
    __shared__ Key keys[2];
    Key low = ranges[0], high = ranges[1];
    for (int k = threadIdx.x; k < parts; k += 256) low = min(low, ranges[2 * k]), high = max(high, ranges[2 * k + 1]);
    low = block_reduce(low, [](Key a, Key b) { return min(a, b); });
    high = block_reduce(high, [](Key a, Key b) { return max(a, b); });
    if (threadIdx.x == 0) keys[0] = low, keys[1] = high;
    __syncthreads();

    const auto value_of = [&](Key key) { return Real(bit_cast<T>(Key(key ^ bias ^ (key < 0 ? flip : 0)))); };
    const Real first = value_of(keys[0]), last = value_of(keys[1]), span = subtract(last, first);
    const Real step = divide(span, Real(bins)), scale = divide(Real(bins), span);
    const auto edge = [&](int k) { return k == bins ? last : add(multiply(Real(k), step), first); };
    Real* const edges = reinterpret_cast<Real*>(cut + 1);
    bool increasing = keys[0] < keys[1];
    double margin = 0;
    for (int k = threadIdx.x; k <= bins; k += 256) {
        edges[k] = edge(k);
        increasing &= k == bins || less(edge(k), edge(k + 1));
        const double off = fabs(convert<double>(multiply(subtract(edge(k), first), scale)) - k);
        margin = max(margin, off < 1 ? off : 1.0);
    }
    uint32* const counts = reinterpret_cast<uint32*>(edges + bins + 1);
    for (int64 k = threadIdx.x; k < cleared; k += 256) counts[k] = 0;
    increasing = !__syncthreads_or(!increasing);
    margin = block_reduce(margin, [](double a, double b) { return max(a, b); });
    if (threadIdx.x) return;

    margin += sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;
    if (!increasing) cut->binning = {1, 0, 0, 1, bins};
    else cut->binning = {first, last, margin < 0.5 ? scale : 0, Real(margin), bins};
    cut->low = low, cut->high = high, cut->increasing = increasing;
}
