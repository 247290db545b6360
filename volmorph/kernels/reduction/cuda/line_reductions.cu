// Extrema of lines, and their sums by binned summation (Demmel and Nguyen, 2015); see reduction/tallies.py.
//
// Lines that lie side by side get a thread each, and one that lies in one piece a warp, so loads coalesce either way.
// Where lines are too few to fill the GPU, they are cut into parts. The parts of a sum meet in integer atomics, whose
// order does not matter. Floats take two launches: one for each line's level, and one for its digits.
#include "digits.cuh"

enum Word { LEVEL, BELOW, MARKS };
constexpr int BEYOND = 64;
constexpr int64 INFINITE = int64(0x7ff) << 52, SIGN = int64(uint64(1) << 63), QUIET_NAN = int64(0x7ff8) << 48;

struct Lines {
    int64 length, inner;  // the two last sides of the block
    int64 first, count;   // the lines to take
    int64 parts, lanes;   // the parts of a line, and the threads that share one: 1 or 32
};

// A thread's share of a line. The lanes of a warp that shares a part are all idle, or none is.
struct Share {
    int64 number, part, outer, column, start, stop, step;
    bool is_idle, is_shared, is_leader;

    __device__ __forceinline__ explicit Share(const Lines& lines) {
        is_shared = lines.lanes > 1;
        const int64 group = is_shared ? thread_in_grid() / 32 : thread_in_grid(), lane = is_shared ? threadIdx.x % 32 : 0;
        part = group / lines.count, number = group - part * lines.count;
        outer = (lines.first + number) / lines.inner, column = lines.first + number - outer * lines.inner;
        is_idle = part >= lines.parts, is_leader = lane == 0;
        const int64 base = outer * lines.length * lines.inner + column;
        start = base + (lines.length * part / lines.parts + lane) * lines.inner;
        stop = base + lines.length * (part + 1) / lines.parts * lines.inner;
        step = lines.lanes * lines.inner;
    }

    // Eight loads are in flight at a time.
    template <class T, class Each>
    __device__ __forceinline__ void visit(const T* __restrict__ block, Each each) const {
        int64 at = start;
        for (; at + 7 * step < stop; at += 8 * step) {
            T values[8];
#pragma unroll
            for (int k = 0; k < 8; ++k) values[k] = block[at + k * step];
#pragma unroll
            for (int k = 0; k < 8; ++k) each(values[k]);
        }
        for (; at < stop; at += step) each(block[at]);
    }

    template <class T, class Combine>
    __device__ __forceinline__ T combined(T value, Combine combine) const {
        for (int gap = is_shared ? 16 : 0; gap; gap /= 2) value = combine(value, T(__shfl_xor_sync(~0u, value, gap)));
        return value;
    }

    template <int DIGITS>
    __device__ __forceinline__ void add_to(int64* const digits, const Lines& lines, const DigitSum<DIGITS>& sum) const {
#pragma unroll
        for (int k = 0; k < DIGITS; ++k) {
            const uint64 total = combined(sum.digit[k], [](const uint64 a, const uint64 b) { return a + b; });
            uint64* const word = reinterpret_cast<uint64*>(digits + k * lines.count + number);
            if (is_leader && lines.parts == 1) *word = total;
            else if (is_leader) atomicAdd(word, total);
        }
    }
};

template <bool SQUARED, class T>
__device__ __forceinline__ double term_of(const T value, const double centre) {
    const double term = convert<double>(value);
    return SQUARED ? multiply(subtract(term, centre), subtract(term, centre)) : term;
}

template <class T>
__global__ void __launch_bounds__(256) sum_integers(const T* __restrict__ block, const double*, const Lines lines, int64* tally) {
    const Share share(lines);
    if (share.is_idle) return;
    DigitSum<digit_count<T>> sum = {};
    share.visit(block, [&](const T value) { sum.add_integer(value); });
    share.add_to(tally, lines, sum);
}

template <class T, bool SQUARED>
__global__ void __launch_bounds__(256) find_levels(const T* __restrict__ block, const double* centres, const Lines lines, int64* tally) {
    const Share share(lines);
    if (share.is_idle) return;
    const double centre = SQUARED ? centres[lines.first + share.number] : 0.0;
    int level = 0, below = 0;
    share.visit(block, [&](const T value) {
        const int64 bits = bit_cast<int64>(term_of<SQUARED>(value, centre)), size = bits & ~SIGN;
        level = max(level, size > INFINITE || bits == INFINITE ? BEYOND : int(size >> 57));
        below |= size > INFINITE || bits == (INFINITE | SIGN);
    });
    const auto greater = [](const int a, const int b) { return max(a, b); };
    level = share.combined(level, greater), below = share.combined(below, greater);
    if (share.is_leader) atomicMax(tally + LEVEL * lines.count + share.number, int64(level));
    if (share.is_leader && below) atomicMax(tally + BELOW * lines.count + share.number, int64(1));
}

// After a term that is not finite, the digits mean nothing.
template <class T, bool SQUARED>
__global__ void __launch_bounds__(256) sum_floats(const T* __restrict__ block, const double* centres, const Lines lines, int64* tally) {
    const Share share(lines);
    if (share.is_idle) return;
    const double centre = SQUARED ? centres[lines.first + share.number] : 0.0;
    const double scale = scale_at(min(int(tally[LEVEL * lines.count + share.number]), BEYOND - 1));
    DigitSum<FLOAT_DIGITS> sum = {};
    share.visit(block, [&](const T value) { sum.add_float(multiply(term_of<SQUARED>(value, centre), scale)); });
    share.add_to(tally + MARKS * lines.count, lines, sum);
}

__device__ __forceinline__ void carry(int64 (&digit)[4]) {
#pragma unroll
    for (int k = 3; k > 0; --k) digit[k - 1] += digit[k] >> DIGIT, digit[k] &= DIGIT_MASK;
}

// Carrying leaves one set of digits for each number, so the rounding follows from the number alone.
template <bool IS_FLOAT>
__global__ void __launch_bounds__(256) quotients(const int64* __restrict__ tally, const int words, const int64 count,
                                                 const double divisor, const int root, double* __restrict__ out) {
    constexpr double BASE = 4294967296.0;
    for (int64 at = thread_in_grid(); at < count; at += threads_in_grid()) {
        const int64 level = IS_FLOAT ? tally[LEVEL * count + at] : 0, below = IS_FLOAT ? tally[BELOW * count + at] : 0;
        int64 digit[4];
#pragma unroll
        for (int k = 0; k < 4; ++k) digit[k] = words - 4 + k >= (IS_FLOAT ? MARKS : 0) ? tally[(words - 4 + k) * count + at] : 0;
        carry(digit);
        const int64 sign = digit[0] < 0 ? -1 : 1;
#pragma unroll
        for (int k = 0; k < 4; ++k) digit[k] *= sign;
        carry(digit);
        double value = 0;
#pragma unroll
        for (int k = 0; k < 4; ++k) value = add(multiply(value, BASE), double(digit[k]));
        value = __ddiv_rn(multiply(double(sign), value), divisor);
        if (level == BEYOND) value = bit_cast<double>(below ? QUIET_NAN : INFINITE);
        else if (below) value = bit_cast<double>(INFINITE | SIGN);
        else if (IS_FLOAT) value = multiply(multiply(value, 1 / BASE / BASE), bit_cast<double>((DIGIT * level + 1) << 52));
        if (root) value = __dsqrt_rn(value);
        out[at] = value == value ? value : bit_cast<double>(QUIET_NAN);
    }
}

template <class T, bool MAXIMUM>
__global__ void __launch_bounds__(256) extremes(const T* __restrict__ block, const Lines lines, T* __restrict__ out) {
    const Share share(lines);
    if (share.is_idle) return;
    T best = block[share.start];
    share.visit(block, [&](const T value) { best = pick<MAXIMUM>(best, value); });
    best = share.combined(best, [](const T a, const T b) { return pick<MAXIMUM>(a, b); });
    if constexpr (same_type<T, float32>) best = best != best ? bit_cast<T>(0x7fc00000) : add(best, 0.0f);
    if constexpr (same_type<T, float64>) best = best != best ? bit_cast<T>(QUIET_NAN) : add(best, 0.0);
    if (share.is_leader) out[(share.outer * lines.parts + share.part) * lines.inner + share.column] = best;
}
