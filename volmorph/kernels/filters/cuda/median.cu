// The median of the voxels at given offsets in a flat, padded block.
//
// A few cells go through Batcher's odd-even merge sort ("Sorting networks and their applications", 1968) in
// registers, of which the compiler keeps what the middle output depends on: about 200 operations for 27.
// For more, the median's bits are settled from the top, each by counting the cells below a candidate.
#include "extremum.cuh"

template <int CELLS>
struct Offsets {
    int64 item[CELLS];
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

// A word holds the voxels of two results as `Lane`s if those are 16 bits wide, and else one.
template <class T, class Lane, int CELLS>
__global__ void __launch_bounds__(256) by_network(const T* __restrict__ padded,
                                                  const __grid_constant__ Offsets<CELLS> offsets,
                                                  T* __restrict__ out, const int64 size) {
    using Word = typename Minimum<Lane>::Word;
    constexpr int RESULTS = sizeof(Word) / sizeof(Lane);
    struct Lanes { Lane item[RESULTS]; };
    const int64 first = int64(blockIdx.x) * RESULTS * 256 + threadIdx.x;
    if (first >= size) return;
    const int apart = first + 256 < size ? 256 : 0;

    Word words[CELLS];
#pragma unroll
    for (int cell = 0; cell < CELLS; ++cell) {
        const T* const voxel = padded + first + offsets.item[cell];
        if constexpr (RESULTS == 2) words[cell] = uint16(voxel[0]) | uint32(uint16(voxel[apart])) << 16;
        else words[cell] = bit_cast<Word>(voxel[0]);
    }
    sort<Lane>(words);
    const Lanes medians = bit_cast<Lanes>(words[CELLS / 2]);
#pragma unroll
    for (int k = 0; k < RESULTS; ++k) out[first + k * apart] = T(medians.item[k]);
}

// For unsigned voxels. Two bits are settled for each reading of the cells.
template <class T>
__global__ void __launch_bounds__(256) by_bits(const T* __restrict__ padded, const int64* __restrict__ offsets,
                                               const int cells, T* __restrict__ out, const int64 size) {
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
            const int rank = cells / 2;
            best = below_high <= rank ? high : below_middle <= rank ? middle : below_low <= rank ? low : best;
        }
        out[at] = best;
    }
}
