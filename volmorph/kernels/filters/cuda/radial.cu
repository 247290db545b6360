// Sums by rings about an axis, and the removal of a profile. The twin of `cpu/radial.py`.
//
// A thread takes a stretch of one line along the axis, which lies in one ring. It sums in registers, and adds
// to the ring once. Neighbouring threads take neighbouring lines. Each kernel reads a voxel once.
#include "digits.cuh"

// Mirrors `radial.py`.
struct Lines {
    int64 entries, length, lines, width, stretch, stretches, rings, masked;
    double first_row, first_column, centre_row, centre_column, row_step, column_step;
};

// Calls `visit(entry, line, first, end)` on this thread's stretches, whose voxels are `lines.lines` apart.
template <class Visit>
__device__ __forceinline__ void for_each_stretch(const Lines& lines, Visit visit) {
    for (int64 job = thread_in_grid(); job < lines.entries * lines.stretches * lines.lines; job += threads_in_grid()) {
        const int64 line = job % lines.lines, layer = job / lines.lines, entry = layer / lines.stretches;
        const int64 start = layer % lines.stretches * lines.stretch, stop = min(start + lines.stretch, lines.length);
        const int64 origin = entry * lines.length * lines.lines + line;
        visit(entry, line, origin + start * lines.lines, origin + stop * lines.lines);
    }
}

__device__ __forceinline__ double radius_of(const int64 line, const Lines& lines) {
    const double down = multiply(subtract(lines.first_row + line / lines.width, lines.centre_row), lines.row_step);
    const double across = multiply(subtract(lines.first_column + line % lines.width, lines.centre_column), lines.column_step);
    return __dsqrt_rn(add(multiply(down, down), multiply(across, across)));
}

__device__ __forceinline__ bool is_finite(const double value) { return fabs(value) <= 0x1.fffffffffffffp1023; }

template <class T>
__global__ void __launch_bounds__(256)
    find_levels(const T* __restrict__ values, const uint8* __restrict__ mask, int* levels,
                const __grid_constant__ Lines lines) {
    for_each_stretch(lines, [&](int64 entry, int64, int64 first, int64 end) {
        int level = 0;
#pragma unroll 4
        for (int64 at = first; at < end; at += lines.lines) {
            const double value = convert<double>(values[at]);
            if ((!lines.masked || mask[at]) && is_finite(value)) level = max(level, level_of(value));
        }
        if (level > *static_cast<volatile int*>(levels + entry)) atomicMax(levels + entry, level);
    });
}

template <class T>
__global__ void __launch_bounds__(256)
    sum_rings(const T* __restrict__ values, const uint8* __restrict__ mask, const int* __restrict__ levels,
              uint64* sums, const __grid_constant__ Lines lines) {
    for_each_stretch(lines, [&](int64 entry, int64 line, int64 first, int64 end) {
        const double scale = scale_at(levels[entry]);
        DigitSum<FLOAT_DIGITS> sum = {};
        uint64 count = 0;
#pragma unroll 4
        for (int64 at = first; at < end; at += lines.lines) {
            const double value = convert<double>(values[at]);
            if ((!lines.masked || mask[at]) && is_finite(value)) sum.add_float(multiply(value, scale)), ++count;
        }
        if (!count) return;
        uint64* ring = sums + (entry * lines.rings + min(int64(radius_of(line, lines)), lines.rings - 1)) * (FLOAT_DIGITS + 1);
#pragma unroll
        for (int k = 0; k < FLOAT_DIGITS; ++k)
            if (sum.digit[k]) atomicAdd(ring + k, sum.digit[k]);
        atomicAdd(ring + FLOAT_DIGITS, count);
    });
}

template <class In, class Out>
__global__ void __launch_bounds__(256)
    correct_rings(const In* __restrict__ values, const uint8* __restrict__ mask, Out* __restrict__ out,
                  const double* __restrict__ profiles, const int multiplies, const double low,
                  const double high, const __grid_constant__ Lines lines) {
    for_each_stretch(lines, [&](int64 entry, int64 line, int64 first, int64 end) {
        const double radius = radius_of(line, lines);
        const int64 ring = min(int64(radius), lines.rings - 1);
        const double* edges = profiles + entry * (lines.rings + 1) + ring;
        const double change = add(edges[0], multiply(subtract(edges[1], edges[0]), subtract(radius, double(ring))));
#pragma unroll 4
        for (int64 at = first; at < end; at += lines.lines) {
            double value = convert<double>(values[at]);
            if (!lines.masked || mask[at]) value = multiplies ? multiply(value, change) : add(value, change);
            if constexpr (!is_float<Out>) value = value != value ? 0 : min(max(nearest_integer(value), low), high);
            out[at] = convert<Out>(value);
        }
    });
}
