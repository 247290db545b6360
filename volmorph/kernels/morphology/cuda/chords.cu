// The extremum over any flat footprint of up to three axes, in one pass over memory.
//
// A footprint is a set of chords along its rows (Urbach and Wilkinson, "Efficient 2-D grayscale
// morphological transformations with arbitrary flat structuring elements", 2008). For each plane, a thread
// first tabulates its row's extremum over each distinct chord, in shared memory. It then gathers each of the
// footprint's DEPTH sections from its neighbours' tables, into the DEPTH results that it has under way in
// registers. A section that contains the one before, as in a ball, reads only the chords that it adds:
// a ball of radius 5 takes 33 reads a vector, for 515 cells.
//
// The footprint is data. Only its depth is compiled in, because registers cannot be indexed at run time.
#include "extremum.cuh"
#include "march.cuh"

// Mirrors `chords.py`.
struct Chords {
    static constexpr int MOST_TABLES = 32, MOST_DEPTH = 24, MOST_TERMS = 600;
    enum Action { SKIP, RESTART, EXTEND };

    int tables, merge;  // merge: whether `out` holds the result for another part of the footprint
    struct { int first, last, extends; } chord[MOST_TABLES];  // extends: it contains the chord before
    struct { int action, first_term, last_term; } section[MOST_DEPTH];  // outermost first, sides alternating
    int term[MOST_TERMS];  // in bytes, from a thread's own place in the first table
};

// A thread's vector and its two neighbours, which most shifts stay within.
template <class Op>
struct Row {
    using Words = typename Op::Words;
    Words left, centre, right;

    __device__ __forceinline__ Row(const Marcher<Words>& marcher, int plane)
        : left(marcher.read(plane, -1)), centre(marcher.read(plane, 0)), right(marcher.read(plane, 1)) {}

    template <int SKIPPED>
    static __device__ __forceinline__ Words meet_at(Words best, const Words& low, const Words& high, int bits) {
        const auto word = [&](int k) { return k < Words::LENGTH ? low.item[k] : high.item[k % Words::LENGTH]; };
#pragma unroll
        for (int k = 0; k < Words::LENGTH; ++k)
            best.item[k] = Op::of(best.item[k], Op::straddle(word(SKIPPED + k), word(SKIPPED + k + 1), bits));
        return best;
    }

    // The same branch is taken by every thread.
    static __device__ __forceinline__ Words meet_between(Words best, const Words& low, const Words& high, int bit) {
        if constexpr (Words::LENGTH == 2) {
            return bit & 64 ? meet_at<1>(best, low, high, 0) : meet_at<0>(best, low, high, 0);
        } else {
            if (bit & 64) return bit & 32 ? meet_at<3>(best, low, high, bit & 31) : meet_at<2>(best, low, high, bit & 31);
            return bit & 32 ? meet_at<1>(best, low, high, bit & 31) : meet_at<0>(best, low, high, bit & 31);
        }
    }

    // The extremum of `best` and the row shifted by `first`, ..., `last` voxels.
    __device__ __forceinline__ Words meet(Words best, int first, int last, const Marcher<Words>& marcher, int plane) const {
#pragma unroll 1
        for (int bit = first * Op::VOXEL_BITS; bit <= last * Op::VOXEL_BITS; bit += Op::VOXEL_BITS) {
            const int aside = bit >> 7;
            if (aside == -1) best = meet_between(best, left, centre, bit);
            else if (aside == 0) best = meet_between(best, centre, right, bit);
            else best = meet_between(best, marcher.read(plane, aside), marcher.read(plane, aside + 1), bit);
        }
        return best;
    }
};

template <class Op, int DEPTH>
__global__ void __launch_bounds__(256) chords(const typename Op::Words* __restrict__ in,
                                              typename Op::Words* __restrict__ out,
                                              const __grid_constant__ March march,
                                              const __grid_constant__ Chords plan,
                                              const typename Op::Words neutral,
                                              const typename Op::Words outside) {
    using Words = typename Op::Words;
    const Marcher<Words> marcher(march, in, out, outside);
    Words* const tables = dynamic_shared<Words>() + threadIdx.y * blockDim.x + threadIdx.x;

    Words pending[DEPTH];  // pending[k] takes section k from the plane in hand
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) pending[k] = neutral;
    const int ahead = march.first_plane + DEPTH - 1;
    Row<Op> row(marcher, marcher.begin + march.first_plane);

    for (int plane = marcher.begin - (DEPTH - 1); plane < marcher.end; ++plane) {
        Words best = neutral;
#pragma unroll 1
        for (int table = 0, first = 0, last = 0; table < plan.tables; ++table) {
            const auto chord = plan.chord[table];
            if (!chord.extends) best = neutral, first = chord.first, last = first - 1;
            best = row.meet(best, chord.first, first - 1, marcher, plane + ahead);
            best = row.meet(best, last + 1, chord.last, marcher, plane + ahead);
            first = chord.first, last = chord.last;
            tables[table * blockDim.x * blockDim.y] = best;
        }
        row = {marcher, plane + 1 < marcher.end ? plane + 1 + ahead : -1};
        if (march.height > 1) __syncthreads();

        if (marcher.writes) {
#pragma unroll
            for (int visit = 0; visit < DEPTH; ++visit) {
                const auto section = plan.section[visit];
                if (section.action == Chords::SKIP) continue;
                if (section.action == Chords::RESTART) best = neutral;
#pragma unroll 2
                for (int term = section.first_term; term < section.last_term; ++term)
                    best = Op::of(best, *reinterpret_cast<const Words*>(reinterpret_cast<const char*>(tables) + plan.term[term]));
                const int k = visit % 2 ? DEPTH - 1 - visit / 2 : visit / 2;
                pending[k] = Op::of(pending[k], best);
            }
            if (plane >= marcher.begin) {
                Words& result = marcher.result(plane);
                result = plan.merge ? Op::of(result, pending[DEPTH - 1]) : pending[DEPTH - 1];
            }
#pragma unroll
            for (int k = DEPTH - 1; k > 0; --k) pending[k] = pending[k - 1];
            pending[0] = neutral;
        }
        if (march.height > 1) __syncthreads();
    }
}
