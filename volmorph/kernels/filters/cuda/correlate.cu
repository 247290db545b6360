// Correlation along one axis with symmetric or antisymmetric weights, to SciPy's very bits.
//
// Sums are in double precision and in SciPy's order: the centre, then pairs of taps from the outside in.
// A thread makes RUN neighbouring results. Two windows of RUN voxels slide toward each other in registers,
// so a pair of taps costs two reads for all of them, at any radius.
#include "arithmetic.cuh"
#include "border.cuh"

// Mirrors `Merge` in `backend.py`.
enum Merge : int { CUT = 1, SQUARE = 2, ADD = 4, ROOT = 8 };

// The block is (outer, length, inner). Mirrors `correlate.py`.
struct Lines {
    int64 outer, length, inner;
    double outside, low, high;  // results for integers are kept from low to high
    double divisor;
    int radius;
    Mode mode;
    int slope, before, after;  // where one fold is enough, `at` stands for `at * slope + before` or `+ after`
    int merge;
};

// This serves only lines that are shorter than the weights, or have 2^29 voxels or more. Inlined at each read, it
// would be slow to compile.
__device__ __noinline__ int64 index_beyond(int64 at, int64 length, Mode mode) { return source_index(at, length, mode); }

template <class T>
__device__ __forceinline__ T merged(T value, const T held, const int merge) {
    if constexpr (is_float<T>) {
        if constexpr (same_type<T, float64>)
            if (merge & CUT && fabs(value) < 0x1p52) value = double(int64(value));
        if (merge & SQUARE) value = multiply(value, value);
        if (merge & ADD) value = add(held, value);
        // The root of a double, rounded again, is the correctly rounded root of a float32.
        return merge & ROOT ? convert<T>(__dsqrt_rn(convert<double>(value))) : value;
    } else {
        return T(uint64(held) + uint64(value));
    }
}

// FOLDS: no read lies more than a length beyond the line, so reads need no branch and overlap each other.
// RADIUS: if not 0, the loop is unrolled and each voxel is read and converted once.
// FINISHES: the sum is divided, or merged with the output, which spares a sum of filters its passes over memory.
template <class In, class Out, bool ODD, int RUN, bool FOLDS, int RADIUS, bool FINISHES = false>
__global__ void __launch_bounds__(256) correlate(const In* __restrict__ in, Out* __restrict__ out,
                                                 const double* __restrict__ weights,
                                                 const __grid_constant__ Lines lines) {
    // Threads go across the lines, along them, and then on to further outer indices.
    const int64 runs = (lines.length + RUN - 1) / RUN;
    const uint32 groups = (lines.outer * runs + blockDim.y - 1) / blockDim.y;
    const int64 run = int64(blockIdx.x % groups) * blockDim.y + threadIdx.y, outer = run / runs;
    const int64 column = int64(blockIdx.x / groups) * blockDim.x + threadIdx.x;
    if (outer >= lines.outer || column >= lines.inner) return;
    const int64 first = (run - outer * runs) * RUN, line = outer * lines.length * lines.inner + column;
    const int radius = RADIUS ? RADIUS : lines.radius;
    const auto read = [&](int offset) {
        if constexpr (FOLDS) {
            const int at = int(first) + offset;
            const bool inside = uint32(at) < uint32(lines.length);
            const uint32 source = inside ? at : at * lines.slope + (at < 0 ? lines.before : lines.after);
            const double value = convert<double>((in + line)[uint64(source) * uint32(lines.inner)]);
            return inside || lines.mode != CONSTANT ? value : lines.outside;
        } else {
            const int64 at = index_beyond(first + offset, lines.length, lines.mode);
            return at < 0 ? lines.outside : convert<double>(in[line + at * lines.inner]);
        }
    };

    double sum[RUN], behind[RUN], ahead[RUN];
#pragma unroll
    for (int k = 0; k < RUN; ++k) {
        sum[k] = multiply(read(k), weights[0]);
        behind[k] = read(k - radius), ahead[k] = read(k + radius);
    }
    // The windows are rings. Unrolled RUN times, each step finds its voxels at constant places in them.
    const auto round = [&](int farthest) {
#pragma unroll
        for (int step = 0; step < RUN; ++step) {
            const int distance = farthest - step;
            if (distance <= 0) break;
            const double weight = weights[distance];
#pragma unroll
            for (int k = 0; k < RUN; ++k) {
                const double a = behind[(k + step) % RUN], b = ahead[(k + RUN - step) % RUN];
                sum[k] = add(sum[k], multiply(ODD ? subtract(a, b) : add(a, b), weight));
            }
            behind[step] = read(RUN - distance), ahead[RUN - 1 - step] = read(distance - 1);
        }
    };
    if constexpr (RADIUS > 0) {
#pragma unroll
        for (int farthest = RADIUS; farthest > 0; farthest -= RUN) round(farthest);
    } else {
        for (int farthest = radius; farthest > 0; farthest -= RUN) round(farthest);
    }

    // Along rows, a thread's results are neighbours. Stored one by one, each would take a sector of its own.
    struct alignas(sizeof(Out) > 1 ? 16 : 8) Results { Out item[RUN]; };
    Out* const target = out + line + first * lines.inner;
    const bool at_once = lines.inner == 1 && first + RUN <= lines.length && uint64(target) % alignof(Results) == 0;
    Results results = {};
    if constexpr (FINISHES) {
        if (lines.merge & ADD && at_once) {
            results = *reinterpret_cast<const Results*>(target);
        } else if (lines.merge & ADD) {
#pragma unroll
            for (int k = 0; k < RUN; ++k)
                if (first + k < lines.length) results.item[k] = target[k * lines.inner];
        }
    }
#pragma unroll
    for (int k = 0; k < RUN; ++k) {
        if constexpr (FINISHES)
            if (lines.divisor != 1) sum[k] = __ddiv_rn(sum[k], lines.divisor);
        if constexpr (!is_float<Out>) sum[k] = sum[k] != sum[k] ? 0 : min(max(sum[k], lines.low), lines.high);
        const Out value = convert<Out>(sum[k]);
        results.item[k] = FINISHES ? merged(value, results.item[k], lines.merge) : value;
    }
    if (at_once) {
        *reinterpret_cast<Results*>(target) = results;
    } else {
#pragma unroll
        for (int k = 0; k < RUN; ++k)
            if (first + k < lines.length) target[k * lines.inner] = results.item[k];
    }
}
