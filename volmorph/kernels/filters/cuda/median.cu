// The median, or another rank, of the voxels at given offsets in a flat, padded block.
//
// Up to 128 cells are sorted in registers by Batcher's odd-even merge sort ("Sorting networks and their
// applications", 1968), of which the compiler keeps what the medians depend on. Two neighbouring windows share
// most of their cells, and that core is sorted once for both (Adams, "Fast median filters using separable sorting
// networks", 2021). For 5³ that is about 1,200 minima and maxima a result, and half as many for 8 or 16 bits.
// For more cells, the median's bits are settled from the top, each by counting the cells below a candidate.
#include "extremum.cuh"

// Offsets from a pair's first voxel: the core, and then the other cells of each window. They are in bytes, which
// halves the arithmetic on addresses. Mirrors `median.py`.
template <int CORE, int OWN>
struct Cells {
    int64 item[CORE + 2 * OWN];
};

template <class T, int CELLS, int MERGED = 1, int GAP = 1, class Word>
__device__ __forceinline__ void sort(Word (&words)[CELLS]) {
    if constexpr (MERGED < CELLS) {
#pragma unroll
        for (int low = GAP % MERGED; low < CELLS - GAP; ++low) {
            if ((low - GAP % MERGED) % (2 * GAP) >= GAP || low / (2 * MERGED) != (low + GAP) / (2 * MERGED)) continue;
            const Word a = words[low], b = words[low + GAP];
            words[low] = Minimum<T>::of(a, b), words[low + GAP] = Maximum<T>::of(a, b);
        }
        sort<T, CELLS, GAP == 1 ? 2 * MERGED : MERGED, GAP == 1 ? 2 * MERGED : GAP / 2>(words);
    }
}

// The cell of a rank in two sorted lists. Of all ways to take RANK + 1 cells from their low ends, it is the
// least of the greatest cell taken.
template <class T, int CORE, int RANK, int OWN, class Word>
__device__ __forceinline__ Word ranked(const Word* core, const Word (&own)[OWN]) {
    constexpr int TAKEN = RANK + 1, FEWEST = TAKEN > CORE ? TAKEN - CORE : 0;
    Word least;
#pragma unroll
    for (int k = FEWEST; k <= (OWN < TAKEN ? OWN : TAKEN); ++k) {
        const Word greatest = k == 0 ? core[TAKEN - 1] : k == TAKEN ? own[k - 1] : Maximum<T>::of(core[TAKEN - k - 1], own[k - 1]);
        least = k == FEWEST ? greatest : Minimum<T>::of(least, greatest);
    }
    return least;
}

// Replaces any NaN by NumPy's own, since a GPU's minimum and maximum make a NaN with other bits.
template <class T>
__device__ __forceinline__ T plain_nan(const T value) {
    if constexpr (same_type<T, float32>) return value != value ? bit_cast<T>(0x7fc00000u) : value;
    else if constexpr (same_type<T, float64>) return value != value ? bit_cast<T>(0x7ff8000000000000ull) : value;
    else return value;
}

// A pair is two results `step` apart. A word holds the voxels of two pairs as `Lane`s if those are 16 bits wide,
// and else of one.
template <class T, class Lane, int CORE, int OWN, int RANK = (CORE + OWN) / 2>
__global__ void __launch_bounds__(128) by_network(const T* __restrict__ padded,
                                                  const __grid_constant__ Cells<CORE, OWN> cells,
                                                  T* __restrict__ out, const int64 size, const int64 step) {
    using Word = typename Minimum<Lane>::Word;
    constexpr int PAIRS = sizeof(Word) / sizeof(Lane);
    struct Lanes { Lane item[PAIRS]; };
    int64 first[PAIRS];
#pragma unroll
    for (int k = 0; k < PAIRS; ++k) {
        const uint64 pair = (uint64(blockIdx.x) * PAIRS + k) * 128 + threadIdx.x;
        const int64 at = 2 * pair - pair % uint64(step);
        // A result with no partner after it takes the one before, and a pair beyond the end repeats the first.
        first[k] = at + step < size ? at : at < size && at >= step ? at - step : 0;
    }
    const auto read = [&](const int cell) {
        const auto voxel = [&](const int k) {
            return *reinterpret_cast<const T*>(reinterpret_cast<const char*>(padded + first[k]) + cells.item[cell]);
        };
        if constexpr (PAIRS == 2) return Word(uint16(voxel(0)) | uint32(uint16(voxel(1))) << 16);
        else return bit_cast<Word>(voxel(0));
    };

    Word core[CORE ? CORE : 1];
#pragma unroll
    for (int cell = 0; cell < CORE; ++cell) core[cell] = read(cell);
    sort<Lane>(core);
    // A real loop, so that the second window's cells take no registers while the core is sorted.
#pragma unroll 1
    for (int window = 0; window < 2; ++window) {
        Word own[OWN];
#pragma unroll
        for (int cell = 0; cell < OWN; ++cell) own[cell] = read(CORE + window * OWN + cell);
        sort<Lane>(own);
        const Lanes results = bit_cast<Lanes>(ranked<Lane, CORE, RANK>(core, own));
#pragma unroll
        for (int k = 0; k < PAIRS; ++k) out[first[k] + window * step] = plain_nan(T(results.item[k]));
    }
}

// Radix selection, for unsigned voxels. Two bits are settled for each reading of the cells.
template <class T>
__global__ void __launch_bounds__(256) by_bits(const T* __restrict__ padded, const int64* __restrict__ offsets,
                                               const int cells, const int rank, T* __restrict__ out,
                                               const int64 size) {
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) {
        T best = 0;
        for (int bit = 8 * sizeof(T) - 2; bit >= 0; bit -= 2) {
            const T step = T(1) << bit, low = best + step, middle = low + step, high = middle + step;
            int below_low = 0, below_middle = 0, below_high = 0;
#pragma unroll 8
            for (int cell = 0; cell < cells; ++cell) {
                const T value = padded[at + offsets[cell]];
                below_low += value < low, below_middle += value < middle, below_high += value < high;
            }
            best = below_high <= rank ? high : below_middle <= rank ? middle : below_low <= rank ? low : best;
        }
        out[at] = best;
    }
}
