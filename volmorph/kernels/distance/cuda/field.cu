// The passes of a distance field along the middle one of three axes.
//
// The first pass finds the nearest zero by scanning packed words along rows, or by counting along columns.
// Later ones search outward from each voxel until the way alone is longer than the best so far. A line on
// which that goes too far is flagged, and gets its lower envelope instead, in linear time (Meijster, Roerdink
// and Hesselink 2000). The host never waits to choose between the two.
#include "metric.cuh"

struct Lines {
    int64 count, inner;
    int32 length, segment;

    __device__ int64 start_of(const int64 line) const { return line / inner * length * inner + line % inner; }
};

// A thread takes the four voxels from a multiple of four, which lie in one word.
template <Kind KIND, class T>
__global__ void __launch_bounds__(256) scan_rows(const uint32* __restrict__ words, T* __restrict__ out,
                                                 const int64 rows, const int width, const int pitch,
                                                 const T weight, const T far) {
    const int groups = (width + 3) / 4, last = (width - 1) / 32;
    const uint32 tail = ~0u >> (31 - (width - 1) % 32);
    // A row's threads stay together, which spares a division for each group.
    for (int64 row = int64(blockIdx.x) * blockDim.y + threadIdx.y; row < rows; row += int64(gridDim.x) * blockDim.y) {
        const auto zeros = [&](const int word) { return ~words[row * pitch + word] & (word == last ? tail : ~0u); };
        for (int group = threadIdx.x; group < groups; group += blockDim.x) {
            const int x = 4 * group, word = x / 32, bit = x % 32;
            const uint32 own = zeros(word);
            int before = word, after = word;
            uint32 left = own & ((1u << bit) - 1), right = own >> bit >> 4 << 4 << bit;
            while (!left && before > 0) left = zeros(--before);
            while (!right && after < last) right = zeros(++after);
            int steps[4], count = left ? x - 1 - (32 * before + 31 - __clz(left)) : NARROW;
#pragma unroll
            for (int k = 0; k < 4; ++k) steps[k] = count = own >> (bit + k) & 1 ? 0 : count + 1;
            count = right ? 32 * after + __ffs(right) - 1 - (x + 4) : NARROW;
            struct alignas(16) { T item[4]; } values;
#pragma unroll
            for (int k = 3; k >= 0; --k) {
                count = min(count + 1, steps[k]);
                values.item[k] = count >= NARROW ? far : min(extended<KIND>(T(0), count, weight), far);
            }
            T* const target = out + row * width + x;
            if (width % 4 == 0) {
                *reinterpret_cast<decltype(values)*>(target) = values;
            } else {
#pragma unroll
                for (int k = 0; k < 4; ++k)
                    if (x + k < width) target[k] = values.item[k];
            }
        }
    }
}

// A thread takes a line. On its way back, the values that it wrote tell it where the zeros are.
template <Kind KIND, class T>
__global__ void __launch_bounds__(256) scan_columns(const uint8* __restrict__ in, T* __restrict__ out,
                                                    const Lines lines, const T weight, const T far) {
    for (int64 line = thread_in_grid(); line < lines.count; line += threads_in_grid()) {
        const int64 start = lines.start_of(line);
        int zero = -1;
#pragma unroll 8
        for (int i = 0; i < lines.length; ++i) {
            const int64 at = start + i * lines.inner;
            zero = in[at] ? zero : i;
            out[at] = zero < 0 ? far : min(extended<KIND>(T(0), i - zero, weight), far);
        }
        int next = zero;
#pragma unroll 8
        for (int i = zero - 1; i >= 0; --i) {
            const int64 at = start + i * lines.inner;
            const T value = out[at];
            next = value == 0 ? i : next;
            out[at] = min(extended<KIND>(T(0), next - i, weight), value);
        }
    }
}

// A thread takes a segment of a line, ROWS voxels at a time, so that each value it reads serves all of them.
// It stops at the first that it gives up on, which bounds the work that is lost to a part of a pass.
template <Kind KIND, class T, class Out, int ROWS>
__global__ void __launch_bounds__(256) search(const T* __restrict__ in, Result<Out, T>* __restrict__ out,
                                              uint8* __restrict__ flags, const Lines lines, const int radius,
                                              const T weight, const T far, const Ending ending) {
    constexpr int STEPS = 4;
    const int64 segments = (lines.length + int64(lines.segment) - 1) / lines.segment, inner = lines.inner;
    const int last = lines.length - 1;
    for (int64 item = thread_in_grid(); item < lines.count * segments; item += threads_in_grid()) {
        const int64 outer = item / inner / segments, line = outer * inner + item % inner;
        const int first = item / inner % segments * lines.segment;
        const int stop = min(first + lines.segment, lines.length);
        const int64 start = outer * lines.length * inner + item % inner;
        const T* const column = in + start;
        // Beyond the ends this repeats the end voxels from further away, which can never win.
        const auto value = [&](const int i) { return column[uint32(min(max(i, 0), last)) * uint64(inner)]; };
        bool lost = false;
        for (int top = first; top < stop && !lost; top += ROWS) {
            T own[ROWS], best[ROWS];
#pragma unroll
            for (int r = 0; r < ROWS; ++r) best[r] = own[r] = value(top + r);
#pragma unroll
            for (int r = 0; r < ROWS; ++r)
#pragma unroll
                for (int other = 0; other < ROWS; ++other)
                    if (other != r)
                        best[r] = min(best[r], nearby<KIND>(own[other], other < r ? r - other : other - r, weight));
            for (int k = 1; k <= top || top + ROWS - 1 + k <= last; k += STEPS) {
                T worst = best[0];
#pragma unroll
                for (int r = 1; r < ROWS; ++r) worst = top + r <= last ? max(worst, best[r]) : worst;
                if (worst <= nearby<KIND>(T(0), k, weight)) break;
                if ((lost = k > radius)) break;
                T above[STEPS], below[STEPS];
#pragma unroll
                for (int s = 0; s < STEPS; ++s) above[s] = value(top - k - s), below[s] = value(top + ROWS - 1 + k + s);
#pragma unroll
                for (int s = 0; s < STEPS; ++s)
#pragma unroll
                    for (int r = 0; r < ROWS; ++r)
                        best[r] = min(best[r], min(nearby<KIND>(above[s], k + s + r, weight),
                                                   nearby<KIND>(below[s], k + s + ROWS - 1 - r, weight)));
            }
#pragma unroll
            for (int r = 0; r < ROWS; ++r)
                if (!lost && top + r <= last) out[start + (top + r) * inner] = ended<Out>(best[r], far, ending);
        }
        if (lost) flags[line] = 1;
    }
}

struct alignas(8) Entry {
    int32 site, start;
};

// A thread takes a line: every line if `all`, else the flagged ones. Stacks are interleaved, so that
// neighbouring threads at the same depth read neighbouring entries; the top stays in registers.
// With a `Load` other than Unended, each voxel also takes the load of its nearest site.
template <Kind KIND, class T, class Out, class Load>
__global__ void __launch_bounds__(256) envelope(const T* __restrict__ in, Result<Out, T>* __restrict__ out,
                                                const uint8* __restrict__ flags, const int all,
                                                Entry* __restrict__ stacks, const Load* __restrict__ loads,
                                                Load* __restrict__ moved, const uint64 missing, const Lines lines,
                                                const T weight, const T far, const Ending ending) {
    constexpr int AHEAD = 8;
    for (int64 line = thread_in_grid(); line < lines.count; line += threads_in_grid()) {
        if (!all && !flags[line]) continue;
        const int64 origin = lines.start_of(line), inner = lines.inner;
        Entry top = {0, 0};
        T height = far;
        int depth = 0;
        const auto pop = [&] {
            if (--depth) top = stacks[(depth - 1) * lines.count + line], height = in[origin + top.site * inner];
        };
        for (int first = 0; first < lines.length; first += AHEAD) {
            T values[AHEAD];
#pragma unroll
            for (int k = 0; k < AHEAD; ++k) values[k] = in[origin + min(first + k, lines.length - 1) * inner];
#pragma unroll
            for (int k = 0; k < AHEAD; ++k) {
                if (values[k] >= far || first + k >= lines.length) continue;
                const int site = first + k;
                int64 start = 0;
                while (depth) {
                    const int64 wins = top.site + first_win<KIND>(height, values[k], site - top.site, weight);
                    if (wins > top.start) {
                        start = wins;
                        break;
                    }
                    pop();
                }
                if (start >= lines.length) continue;
                if (depth) stacks[(depth - 1) * lines.count + line] = top;
                top = {site, int(start)}, height = values[k], ++depth;
            }
        }
        for (int i = lines.length - 1; i >= 0; --i) {
            const T value = min(extended<KIND>(height, i < top.site ? top.site - i : i - top.site, weight), far);
            out[origin + i * inner] = ended<Out>(value, far, ending);
            if constexpr (!same_type<Load, Unended>)
                moved[origin + i * inner] = value < far ? loads[origin + top.site * inner] : Load(missing);
            if (depth > 1 && i == top.start) pop();
        }
    }
}

template <class T, class Out>
__global__ void __launch_bounds__(256) end_all(const T* __restrict__ in, Out* __restrict__ out, const int64 size,
                                               const T far, const Ending ending) {
#pragma unroll 4
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) out[at] = ended<Out>(in[at], far, ending);
}
