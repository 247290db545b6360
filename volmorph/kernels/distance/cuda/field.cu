// The later passes of a distance field, along the middle one of three axes.
//
// A pass searches outward from each voxel until the way alone is longer than the best so far. A line on which
// that goes too far is flagged, and gets its lower envelope instead, in linear time (Meijster, Roerdink and
// Hesselink 2000). The host never waits to choose between the two. Of sites that tie, both take the first.
//
// Launch bounds name how many thread blocks are to run at once, or the compiler would spill registers to fit more.
#include "lines.cuh"
#include "metric.cuh"

// A search that notes offsets works on keys: a value, capped, above the place of its site near the searched
// voxels. The least key is then the first of the nearest sites, at no cost for each site that is tried.
[[maybe_unused]] constexpr int PLACE_BITS = 7, MIDDLE = 1 << (PLACE_BITS - 1), KEY_CAP = (NARROW >> PLACE_BITS) - 1;

// A thread takes a segment of a line, ROWS voxels at a time, so that each value it reads serves all of them.
// It stops at the first that it gives up on, which bounds the work that is lost to a part of a pass.
template <Kind KIND, class T, class Out, class Offset, int ROWS>
__global__ void __launch_bounds__(256, !is_float<T> ? 4 : KIND == Kind::EUCLIDEAN ? 3 : 2)
    search(const T* __restrict__ in, Result<Out, T>* __restrict__ out, Offset* __restrict__ offsets,
           uint8* __restrict__ flags, const Lines lines, const int radius, T weight, const T far, const Ending ending) {
    constexpr int STEPS = 4;
    constexpr bool KEYED = has_offsets<Offset>;
    static_assert(!KEYED || (KIND == Kind::EUCLIDEAN && !is_float<T>));
    if constexpr (KEYED) weight <<= PLACE_BITS;
    const int64 inner = lines.inner;
    const int last = lines.length - 1;
    for (int64 item = thread_in_grid(); item < lines.items(); item += threads_in_grid()) {
        const Segment segment = lines[item];
        const Column<const T> column(in + segment.origin, inner);
        bool gave_up = false;
        for (int top = segment.first; top < segment.stop && !gave_up; top += ROWS) {
            // Beyond the ends this repeats the end voxels from further away, which can never win.
            const auto value = [&](const int place) {
                const T found = column[place < 0 ? max(top + place, 0) : min(top + place, last)];
                if constexpr (KEYED) return (min(found, KEY_CAP) << PLACE_BITS) + (MIDDLE + place);
                else return found;
            };
            T own[ROWS], best[ROWS];  // rows beyond the end start at 0, and so never prolong the search
#pragma unroll
            for (int r = 0; r < ROWS; ++r) own[r] = value(r), best[r] = top + r <= last ? own[r] : T(0);
#pragma unroll
            for (int r = 0; r < ROWS; ++r)
#pragma unroll
                for (int other = 0; other < ROWS; ++other)
                    if (other != r)
                        best[r] = lower(best[r], nearby<KIND>(own[other], other < r ? r - other : other - r, weight));
            for (int k = 1; k <= top || top + ROWS - 1 + k <= last; k += STEPS) {
                T worst = best[0];
#pragma unroll
                for (int r = 1; r < ROWS; ++r) worst = higher(worst, best[r]);
                if (worst <= nearby<KIND>(T(0), k, weight)) break;
                if ((gave_up = k > radius)) break;
                T above[STEPS], below[STEPS];
#pragma unroll
                for (int s = 0; s < STEPS; ++s) above[s] = value(-k - s), below[s] = value(ROWS - 1 + k + s);
#pragma unroll
                for (int s = 0; s < STEPS; ++s)
#pragma unroll
                    for (int r = 0; r < ROWS; ++r)
                        best[r] = lower(lower(best[r], nearby<KIND>(above[s], k + s + r, weight)),
                                        nearby<KIND>(below[s], k + s + ROWS - 1 - r, weight));
            }
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                if (gave_up || top + r > last) continue;
                if constexpr (KEYED) {
                    const int place = (best[r] & (2 * MIDDLE - 1)) - MIDDLE;
                    best[r] >>= PLACE_BITS;
                    gave_up = best[r] == KEY_CAP && far > KEY_CAP;
                    Column(offsets + segment.origin, inner)[top + r] = best[r] < far ? place - r : NO_SITE<Offset>;
                }
                Column(out + segment.origin, inner)[top + r] = ended<Out>(best[r], far, ending);
            }
        }
        if (gave_up) flags[segment.line] = 1;
    }
}

// The lower envelope of a line's sites over the voxels from `first` to before `stop`: a stack of the sites that
// are the nearest to at least one of those. Stacks are interleaved like the lines, so that neighbouring threads
// at the same depth touch neighbouring entries. The top two entries stay in registers.
template <Kind KIND, class T, class Entry>
struct Envelope {
    Column<const T> column;
    Column<Entry> stack;
    int32 first, stop;
    T weight;
    Site<T> top, below = {};
    int32 depth = 0;

    __device__ __forceinline__ void pop() {
        top = below;
        if (--depth < 2) return;
        below.at = stack[depth - 2];
        below.height = column[below.at];
    }

    __device__ __forceinline__ bool top_wins(const int i) const {
        return depth < 2 || wins<KIND>(below, top, i, weight);
    }

    // Sites come in order.
    __device__ __forceinline__ void push(const Site<T> young) {
        for (; depth; pop()) {
            const int64 start = top.at + first_win<KIND>(top.height, young.height, young.at - top.at, weight);
            if (start >= stop) return;
            if (start > first && top_wins(int(start) - 1)) break;
        }
        stack[depth++] = young.at;
        below = top, top = young;
    }

    // Pushes the voxels of a segment that are nearer than `far`, with several loads in flight.
    __device__ __forceinline__ void push_all(const Segment segment, const T far) {
        constexpr int AHEAD = 8;
        for (int i = segment.first; i < segment.stop; i += AHEAD) {
            T values[AHEAD];
#pragma unroll
            for (int k = 0; k < AHEAD; ++k) values[k] = i + k < segment.stop ? column[i + k] : far;
#pragma unroll
            for (int k = 0; k < AHEAD; ++k)
                if (values[k] < far) push({i + k, values[k]});
        }
    }

    // Pushes those sites of a band's envelope that are its nearest to any of these voxels.
    __device__ __forceinline__ void push_band(const Column<const int32> band, const int count) {
        const auto site = [&](const int entry) {
            const int at = band[entry];
            return Site<T>{at, column[at]};
        };
        int low = 0;
        for (int high = count - 1; low < high;) {
            const int middle = (low + high + 1) / 2;
            if (wins<KIND>(site(middle - 1), site(middle), first, weight)) low = middle;
            else high = middle - 1;
        }
        Site<T> previous = {};
        for (int entry = low; entry < count; ++entry) {
            const Site<T> young = site(entry);
            if (entry > low && !wins<KIND>(previous, young, stop - 1, weight)) break;
            push(previous = young);
        }
    }
};

// Too few lines to fill the GPU are cut into bands, as by Cao, Tang, Mohamed and Tan (2010). A thread finds the
// envelope that the sites of one band have over their whole line.
template <Kind KIND, class T>
__global__ void __launch_bounds__(256, 4)
    band_envelopes(const T* __restrict__ in, const uint8* __restrict__ flags, const int all, int32* __restrict__ bands,
                   int32* __restrict__ depths, const Lines lines, const T weight, const T far) {
    for (int64 item = thread_in_grid(); item < lines.items(); item += threads_in_grid()) {
        const Segment own = lines[item];
        if (!all && !flags[own.line]) continue;
        const Column stack(bands + own.origin + own.first * lines.inner, lines.inner);
        Envelope<KIND, T, int32> hull = {{in + own.origin, lines.inner}, stack, 0, lines.length, weight, {0, far}};
        hull.push_all(own, far);
        depths[item] = hull.depth;
    }
}

template <int BYTES> struct BitsOf { using Type = uint32; };
template <> struct BitsOf<8> { using Type = uint64; };
template <class T> using Bits = typename BitsOf<sizeof(T)>::Type;

// A thread takes a segment of a line: of every line if `all`, else of the flagged ones. If BANDED, its sites come
// from `band_envelopes`, so that bands are never merged; if not, the segment is the whole line.
// The stack lies in the segment's own results. These are written from the end, and since every entry is the
// nearest to a voxel, none overwrites an entry that is still needed.
template <Kind KIND, class T, class Out, class Offset, bool BANDED>
__global__ void __launch_bounds__(256, 4)
    envelope(const T* __restrict__ in, Bits<Result<Out, T>>* __restrict__ out, Offset* __restrict__ offsets,
             const uint8* __restrict__ flags, const int all, const int32* __restrict__ bands,
             const int32* __restrict__ depths, const Lines lines, const T weight, const T far, const Ending ending) {
    using Entry = Bits<Result<Out, T>>;
    const int64 inner = lines.inner;
    for (int64 item = thread_in_grid(); item < lines.items(); item += threads_in_grid()) {
        const Segment own = lines[item];
        if (!all && !flags[own.line]) continue;
        const Column stack(out + own.origin + own.first * inner, inner);
        Envelope<KIND, T, Entry> hull = {{in + own.origin, inner}, stack, own.first, own.stop, weight, {0, far}};
        if constexpr (BANDED) {
            for (int band = 0; band < lines.segments; ++band)
                hull.push_band({bands + own.origin + band * lines.segment * inner, inner},
                               depths[item + (band - own.index) * inner]);
        } else {
            hull.push_all(own, far);
        }
#pragma unroll 1
        for (int i = own.stop - 1; i >= own.first; --i) {
            if (!hull.top_wins(i)) hull.pop();
            const int offset = hull.top.at - i;
            const T value = lower(extended<KIND>(hull.top.height, max(offset, -offset), weight), far);
            stack[i - own.first] = bit_cast<Entry>(ended<Out>(value, far, ending));
            if constexpr (has_offsets<Offset>)
                Column(offsets + own.origin, inner)[i] = value < far ? offset : NO_SITE<Offset>;
        }
    }
}

template <class T, class Out>
__global__ void __launch_bounds__(256, 4)
    finish(const T* __restrict__ in, Out* __restrict__ out, const int64 size, const T far, const Ending ending) {
#pragma unroll 4
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) out[at] = ended<Out>(in[at], far, ending);
}
