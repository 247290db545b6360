// Correlation along one axis with symmetric or antisymmetric weights, to SciPy's very bits.
//
// Sums are in double precision and in SciPy's order: the centre, then pairs of taps from the outside in.
// A thread makes RUN neighbouring results. Two windows of RUN voxels slide toward each other in registers,
// so a pair of taps costs two reads for all of them, at any radius.
#include "arithmetic.cuh"
#include "border.cuh"

// The block is (outer, length, inner). Mirrors `correlate.py`.
struct Lines {
    int64 outer, length, inner;
    double outside, low, high;  // results for integers are kept from low to high
    int radius;
    Mode mode;
};

// Kept out of line: few reads need it, and inlined at each it would crowd out the loop.
__device__ __noinline__ int64 index_beyond(int64 at, int64 length, Mode mode) { return source_index(at, length, mode); }

template <class In, class Out, bool ODD, int RUN>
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
    const In* const start = in + line + first * lines.inner;
    // The offsets from `first` that lie in the block, as far as this thread looks.
    const int least = -min(first, int64(lines.radius));
    const uint32 span = min(lines.length - first, int64(RUN + lines.radius)) - least;
    const auto read = [&](int offset) {
        if (uint32(offset - least) < span) return convert<double>(start[offset * lines.inner]);
        const int64 at = index_beyond(first + offset, lines.length, lines.mode);
        return at < 0 ? lines.outside : convert<double>(in[line + at * lines.inner]);
    };

    double sum[RUN], behind[RUN], ahead[RUN];
#pragma unroll
    for (int k = 0; k < RUN; ++k) {
        sum[k] = multiply(read(k), weights[0]);
        behind[k] = read(k - lines.radius), ahead[k] = read(k + lines.radius);
    }
    // The windows are rings. Unrolled RUN times, each step finds its voxels at constant places in them.
    for (int distance = lines.radius; distance > 0;) {
#pragma unroll
        for (int step = 0; step < RUN; ++step) {
            if (distance == 0) break;
            const double weight = weights[distance];
#pragma unroll
            for (int k = 0; k < RUN; ++k) {
                const double a = behind[(k + step) % RUN], b = ahead[(k + RUN - step) % RUN];
                sum[k] = add(sum[k], multiply(ODD ? subtract(a, b) : add(a, b), weight));
            }
            if (--distance) behind[step] = read(RUN - 1 - distance), ahead[RUN - 1 - step] = read(distance);
        }
    }

#pragma unroll
    for (int k = 0; k < RUN; ++k) {
        if constexpr (!is_float<Out>) sum[k] = sum[k] != sum[k] ? 0 : min(max(sum[k], lines.low), lines.high);
        if (first + k < lines.length) out[line + (first + k) * lines.inner] = convert<Out>(sum[k]);
    }
}
