// What Sinkhorn's iteration does bin by bin, before, between and after its contractions.
//
// A pair's bins are dealt out to `parts` blocks, so that one large pair fills the GPU as many small ones do. A sum
// over them takes two kernels: each block of the first writes a partial sum, and whichever blocks of the second
// need the total add these up. `parts` follows the bins alone, so no sum's order depends on the batch.
#include "arithmetic.cuh"

// `bins` are those of the source and of the target. Mirrors `marginals.py`.
struct Batch {
    int64 pairs, parts, bins[2];

    __device__ __forceinline__ int64 pair() const { return blockIdx.x / uint32(parts); }
    __device__ __forceinline__ int part() const { return blockIdx.x % uint32(parts); }
    __device__ __forceinline__ bool leads() const { return part() == 0 && threadIdx.x == 0; }

    // Calls `visit` on this thread's indices into a (pairs, bins) array.
    template <class Visit>
    __device__ __forceinline__ void each_bin(const int side, Visit visit) const {
        const int64 first = pair() * bins[side];
#pragma unroll 4
        for (int64 bin = part() * 256 + threadIdx.x; bin < bins[side]; bin += parts * 256) visit(first + bin);
    }

    // This thread's item of the pair's partial results, which are (rows, pairs, parts).
    __device__ __forceinline__ double partial(const double* partials, const int row, const double neutral) const {
        return threadIdx.x < parts ? partials[(row * pairs + pair()) * parts + threadIdx.x] : neutral;
    }

    __device__ __forceinline__ void store_partial(double* partials, const int row, const double value) const {
        if (threadIdx.x == 0) partials[row * pairs * parts + blockIdx.x] = value;
    }
};

__device__ __forceinline__ double infinity() { return bit_cast<double>(0x7ff0000000000000ull); }

// The sum or the least of a value of each thread, for all of them.
template <bool LEAST = false>
__device__ __forceinline__ double over_block(double value) {
    __shared__ double values[256], result;
    const auto join = [&](double other) { value = LEAST ? pick<false>(value, other) : value + other; };
    values[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < 32) {
        for (int at = threadIdx.x + 32; at < 256; at += 32) join(values[at]);
        for (int step = 16; step; step /= 2) join(__shfl_down_sync(~0u, value, step));
        if (threadIdx.x == 0) result = value;
    }
    __syncthreads();
    return result;
}

// The rows of `partials` are the two sides' sums, and then their least masses.
template <class T>
__global__ void __launch_bounds__(256) sum_masses(const Batch batch, const T* __restrict__ a, const T* __restrict__ b,
                                             double* __restrict__ partials) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        double sum = 0, least = infinity();
        batch.each_bin(side, [&](int64 at) {
            const double mass = (side ? b : a)[at];
            sum += mass, least = pick<false>(least, mass);
        });
        batch.store_partial(partials, side, over_block(sum));
        batch.store_partial(partials, 2 + side, over_block<true>(least));
    }
}

template <class T>
__global__ void __launch_bounds__(256) normalise(const Batch batch, T* __restrict__ a, T* __restrict__ b,
                                                 const double* __restrict__ partials, double* __restrict__ found) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        const double sum = over_block(batch.partial(partials, side, 0));
        const double least = over_block<true>(batch.partial(partials, 2 + side, infinity()));
        if (batch.leads()) found[side * batch.pairs + batch.pair()] = sum, found[(2 + side) * batch.pairs + batch.pair()] = least;
        batch.each_bin(side, [&](int64 at) { (side ? b : a)[at] /= sum; });
    }
}

// The scalings start at 1 where there is mass. The last five arrays are those of `Progress.of` in gibbs.py.
template <class T, bool LOG_SPACE>
__global__ void __launch_bounds__(256) begin(const Batch batch, const double* __restrict__ a, const double* __restrict__ b,
                                             double* __restrict__ log_a, double* __restrict__ log_b,
                                             T* __restrict__ source, T* __restrict__ target, int* __restrict__ everyone,
                                             int* __restrict__ running, int* __restrict__ faults,
                                             int64* __restrict__ iterations, double* __restrict__ errors) {
#pragma unroll
    for (int side = 0; side < 2; ++side)
        batch.each_bin(side, [&](int64 at) {
            const double weight = (side ? b : a)[at];
            if constexpr (LOG_SPACE) (side ? log_b : log_a)[at] = log(weight);
            (side ? target : source)[at] = LOG_SPACE ? (weight > 0 ? 0 : -infinity()) : weight > 0;
        });
    if (!batch.leads()) return;
    const int64 pair = batch.pair();
    for (int row = 0; row < 3; ++row) faults[row * batch.pairs + pair] = 0;
    everyone[pair] = running[pair] = 1, iterations[pair] = 0, errors[pair] = 0;
}

// Each block leaves the sum of its gaps in the first of them, because a recorded round cannot allocate.
template <class T>
__global__ void __launch_bounds__(256) sum_gaps(const Batch batch, T* gaps, const int* __restrict__ running) {
    if (!running[batch.pair()]) return;
    double sum = 0;
    batch.each_bin(0, [&](int64 at) { sum += gaps[at]; });
    sum = over_block(sum);
    if (threadIdx.x == 0) gaps[batch.pair() * batch.bins[0] + batch.part() * 256] = sum;
}

// Ends a round of `count` iterations: a block for each pair decides whether it goes on. With several parts,
// `sum_gaps` comes first.
template <class T>
__global__ void __launch_bounds__(256) check_convergence(const Batch batch, const T* __restrict__ gaps, int* running,
                                             const int* __restrict__ stuck, int64* __restrict__ iterations,
                                             double* __restrict__ errors, const int count, const double threshold) {
    const uint32 pair = blockIdx.x;
    if (!running[pair]) return;
    double sum = 0;
    if (batch.parts == 1) batch.each_bin(0, [&](int64 at) { sum += gaps[at]; });
    else if (threadIdx.x < batch.parts) sum = gaps[pair * batch.bins[0] + threadIdx.x * 256];
    const double error = over_block(sum);
    if (threadIdx.x) return;
    errors[pair] = error, iterations[pair] += count;
    running[pair] = !stuck[pair] && !(error <= threshold);
}

// `low` is (2, pairs), and is set where a side has a sum at or below the floor.
template <class T>
__global__ void __launch_bounds__(256) logarithms(const Batch batch, const T* __restrict__ source, const T* __restrict__ target,
                                                  const T floor, double* __restrict__ log_source,
                                                  double* __restrict__ log_target, int* __restrict__ low) {
#pragma unroll
    for (int side = 0; side < 2; ++side)
        batch.each_bin(side, [&](int64 at) {
            const T sum = (side ? target : source)[at];
            (side ? log_target : log_source)[at] = log(convert<double>(sum));
            if (sum <= floor) low[side * batch.pairs + batch.pair()] = 1;
        });
}

template <class T, bool LOG_SPACE>
__global__ void __launch_bounds__(256) dot(const Batch batch, const T* __restrict__ sums, const T* __restrict__ scalings,
                                           double* __restrict__ partials) {
    double total = 0;
    batch.each_bin(0, [&](int64 at) {
        const double sum = convert<double>(sums[at]), scaling = convert<double>(scalings[at]);
        total += LOG_SPACE ? exp(sum + scaling) : sum * scaling;
    });
    batch.store_partial(partials, 0, over_block(total));
}

// A block for each pair adds its partial sums.
template <class T>
__global__ void __launch_bounds__(256) totals(const T* __restrict__ partials, T* __restrict__ out, const int64 parts) {
    const double sum = over_block(threadIdx.x < parts ? partials[blockIdx.x * parts + threadIdx.x] : 0);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

// The rows of `partials` are the weighted means of the two sides' potentials, and then of their logarithms' sizes.
// An empty bin's logarithm may be infinite.
template <class T>
__global__ void __launch_bounds__(256) means(const Batch batch, const T* __restrict__ a, const T* __restrict__ b,
                                             const T* __restrict__ source, const T* __restrict__ target,
                                             const double epsilon, double* __restrict__ partials) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        double potential = 0, size = 0;
        batch.each_bin(side, [&](int64 at) {
            const double weight = (side ? b : a)[at], logarithm = (side ? target : source)[at];
            if (weight > 0) potential += weight * (-epsilon * logarithm), size += weight * fabs(logarithm);
        });
        batch.store_partial(partials, side, over_block(potential));
        batch.store_partial(partials, 2 + side, over_block(size));
    }
}

// Writes the fields of `Outcome` in sinkhorn.py, in their order.
template <class Out>
__global__ void __launch_bounds__(256) conclude(
    const Batch batch, const double* __restrict__ a, const double* __restrict__ b, const double* __restrict__ source,
    const double* __restrict__ target, const double* __restrict__ prices, const double* __restrict__ gaps,
    const double* __restrict__ masses, const double* __restrict__ partials, const double epsilon, const double least,
    const double threshold, Out* __restrict__ costs, Out* __restrict__ objectives, Out* __restrict__ f,
    Out* __restrict__ g, Out* __restrict__ errors, bool* __restrict__ converged, double* __restrict__ roundings,
    double* __restrict__ rows, double* __restrict__ columns) {
    const int64 pair = batch.pair();
    double mean[4];
#pragma unroll
    for (int row = 0; row < 4; ++row) mean[row] = over_block(batch.partial(partials, row, 0));
    const double mass = masses[pair] + (masses[batch.pairs + pair] - masses[pair]) / 2, log_mass = log(mass);
    const double shift = (mean[1] - mean[0]) / 2;
#pragma unroll
    for (int side = 0; side < 2; ++side)
        batch.each_bin(side, [&](int64 at) {
            const double weight = (side ? b : a)[at], logarithm = (side ? target : source)[at];
            // The least cost comes last, so that a large one does not round the rest away.
            (side ? g : f)[at] = convert<Out>(multiply(-epsilon, logarithm) + (side ? -shift : shift) + least / 2);
            (side ? columns : rows)[at] = weight > 0 ? log(weight) - logarithm + (side ? 0 : log_mass) : -infinity();
        });
    if (!batch.leads()) return;
    const double rounding = 0x1p-52 * (mean[2] + mean[3]), error = pick<true>(gaps[pair], rounding);
    costs[pair] = convert<Out>(mass * (multiply(epsilon, prices[pair]) + least));
    objectives[pair] = convert<Out>(mass * (mean[0] + mean[1] + least));
    errors[pair] = convert<Out>(error), converged[pair] = error <= threshold, roundings[pair] = rounding;
}
