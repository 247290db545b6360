// Half an iteration of Sinkhorn's algorithm (Cuturi 2013): the Gibbs kernel applied to one side's scalings,
// fused with the division that gives the other side's. In the log domain, products are sums and sums are
// log-sum-exp, with a running maximum.
//
// A row is one line of one pair's scalings. A warp takes TILE rows and a panel of 32 columns, a lane to a column.
// It stages 32 steps of its rows in shared memory, so each entry of the matrix is read once for the whole tile.
// Large batches take `product` instead, a tiled matrix product that reads an entry once for 64 rows.
// The cost is rows x depth x width. No sum's order depends on the other rows or on the kernel.
#include "common.cuh"

constexpr int TILE = 8, WARPS = 8, STEPS = 32;
constexpr double LOWEST = -1.7976931348623157e308;

// The input is (pairs, depth, lines) and the output (pairs, lines, width). Mirrors `sinkhorn.py`.
struct Contraction {
    int64 rows, lines;
    int depth, width;
    double floor;
    int rescale, measure;  // whether to go on from sums to scalings, and to note how far off the old ones were
};

template <class T>
struct alignas(16) Step { T row[TILE]; };

__device__ __forceinline__ double log_of_zero() { return bit_cast<double>(0xfff0000000000000ull); }

template <class T>
struct Scaling {
    using Value = T;
    T total[TILE] = {};

    __device__ __forceinline__ void add(const T (&entries)[STEPS], const T*, const Step<T>* steps) {
        T part[TILE] = {};  // summing by stretches keeps float32's rounding from piling up
#pragma unroll
        for (int k = 0; k < STEPS; ++k) {
            const Step<T> step = steps[k];
#pragma unroll
            for (int row = 0; row < TILE; ++row) part[row] += entries[k] * step.row[row];
        }
#pragma unroll
        for (int row = 0; row < TILE; ++row) total[row] += part[row];
    }

    __device__ __forceinline__ T result(int row) const { return total[row]; }

    __device__ __forceinline__ static T merge(const T (&parts)[WARPS]) {
        T sum = 0;
#pragma unroll
        for (int k = 0; k < WARPS; ++k) sum += parts[k];
        return sum;
    }

    __device__ __forceinline__ static bool has_mass(double weight) { return weight > 0; }
    __device__ __forceinline__ static T gap(double weight, T sum, T scaling) { return fabs(double(scaling) * sum - weight); }
    __device__ __forceinline__ static T rescaled(double weight, T sum, T floor) { return T(weight) / max(sum, floor); }
};

// Exponents are float64, since large ones would lose digits. Relative to the greatest, terms can be of type `Term`.
template <class Term>
struct Logarithmic {
    using Value = double;
    double top[TILE];
    Term total[TILE] = {};

    __device__ __forceinline__ Logarithmic() {
#pragma unroll
        for (int row = 0; row < TILE; ++row) top[row] = LOWEST;  // finite, so that no infinity is taken from another
    }

    __device__ __forceinline__ static Term exponential(double x) {
        if constexpr (same_type<Term, float32>) return __expf(float(x));
        else return x > -46 ? exp(x) : 0;  // 16,384 lesser terms come to one rounding
    }

    // Arithmetic hides the reads here, so entries are read as they are needed, the second time from level 1.
    __device__ __forceinline__ void add(const double (&)[STEPS], const double* column, const Step<double>* steps) {
        double best[TILE];
#pragma unroll
        for (int row = 0; row < TILE; ++row) best[row] = top[row];
#pragma unroll 4
        for (int k = 0; k < STEPS; ++k) {
            const double entry = column[32 * k];
            const Step<double> step = steps[k];
#pragma unroll
            for (int row = 0; row < TILE; ++row) {
                const double term = entry + step.row[row];
                best[row] = term > best[row] ? term : best[row];
            }
        }
        Term part[TILE] = {};
#pragma unroll 1
        for (int k = 0; k < STEPS; ++k) {
            const double entry = column[32 * k];
            const Step<double> step = steps[k];
#pragma unroll
            for (int row = 0; row < TILE; ++row) part[row] += exponential(entry + step.row[row] - best[row]);
        }
#pragma unroll
        for (int row = 0; row < TILE; ++row) {
            total[row] = total[row] * exponential(top[row] - best[row]) + part[row];
            top[row] = best[row];
        }
    }

    __device__ __forceinline__ static double logarithm(Term x) {
        if constexpr (same_type<Term, float32>) return logf(x);
        else return log(x);
    }

    __device__ __forceinline__ double result(int row) const { return top[row] + logarithm(total[row]); }

    __device__ __forceinline__ static double merge(const double (&parts)[WARPS]) {
        double best = LOWEST;
        Term sum = 0;
#pragma unroll
        for (int k = 0; k < WARPS; ++k) best = max(best, parts[k]);
#pragma unroll
        for (int k = 0; k < WARPS; ++k) sum += exponential(parts[k] - best);
        return best + logarithm(sum);
    }

    __device__ __forceinline__ static bool has_mass(double weight) { return weight >= LOWEST; }
    __device__ __noinline__ static double gap(double weight, double sum, double scaling) { return fabs(exp(scaling + sum) - exp(weight)); }
    __device__ __forceinline__ static double rescaled(double weight, double sum, double) { return sum >= LOWEST ? weight - sum : log_of_zero(); }
};

// Stores the sum of one row and column, and goes on as the job says.
template <class Form, class T>
__device__ __forceinline__ void finish(const int64 row, const int column, const T sum, T* __restrict__ sums,
                                       const double* __restrict__ weights, T* __restrict__ scalings,
                                       T* __restrict__ gaps, int* __restrict__ stuck, const Contraction& job) {
    if (column >= job.width) return;
    const int64 at = row * job.width + column;
    sums[at] = sum;
    if (!job.rescale) return;
    const double weight = weights[at];
    if (sum <= T(job.floor) && Form::has_mass(weight)) stuck[row / job.lines] = 1;
    if (job.measure) gaps[at] = Form::gap(weight, sum, scalings[at]);
    scalings[at] = Form::rescaled(weight, sum, T(job.floor));
}

// SPLIT: the warps of a block share one tile and take turns along the depth, which fills the GPU when there are
// few rows. Otherwise each has a tile of its own.
template <class Form, bool SPLIT, class T = typename Form::Value>
__global__ void __launch_bounds__(256, 2) contract(const T* __restrict__ panels, const T* __restrict__ in,
                                                   T* __restrict__ sums, const int* __restrict__ running,
                                                   const double* __restrict__ weights, T* __restrict__ scalings,
                                                   T* __restrict__ gaps, int* __restrict__ stuck,
                                                   const __grid_constant__ Contraction job) {
    __shared__ Step<T> staged[WARPS][STEPS];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    // Neighbouring blocks share the larger operand, which then comes from memory once.
    const uint32 count = (job.width + 31) / 32, groups = gridDim.x / count;
    const uint32 panel = SPLIT ? blockIdx.x / groups : blockIdx.x % count;
    const int64 first = TILE * (SPLIT ? int64(blockIdx.x % groups) : int64(blockIdx.x / count) * WARPS + warp);

    // A lane stages every fourth step of one row.
    const int64 own = first + lane % TILE, pair = own / job.lines;
    const bool wanted = own < job.rows && running[pair];
    const uint32 live = __ballot_sync(~0u, wanted);
    if (!live) return;
    const T* const line = in + (wanted ? pair * job.depth * job.lines + (own - pair * job.lines) : 0);
    const int padded = (job.depth + STEPS - 1) / STEPS * STEPS;

    Form form;
    for (int start = SPLIT ? warp * STEPS : 0; start < padded; start += SPLIT ? WARPS * STEPS : STEPS) {
        // All of these reads are in flight together.
        const T* const column = panels + (int64(panel) * padded + start) * 32 + lane;
        T entries[STEPS], values[TILE];
#pragma unroll
        for (int k = 0; k < TILE; ++k) {
            const int step = start + 4 * k + lane / TILE;
            values[k] = wanted && step < job.depth ? line[step * job.lines] : 0;
        }
#pragma unroll
        for (int k = 0; k < STEPS; ++k) entries[k] = column[32 * k];
#pragma unroll
        for (int k = 0; k < TILE; ++k) staged[warp][4 * k + lane / TILE].row[lane % TILE] = values[k];
        __syncwarp();
        form.add(entries, column, staged[warp]);
        __syncwarp();
    }

    const auto store = [&](int row, T sum) {
        if (live >> row & 1) finish<Form>(first + row, 32 * panel + lane, sum, sums, weights, scalings, gaps, stuck, job);
    };
    if constexpr (SPLIT) {
        static_assert(TILE == WARPS, "each warp finishes one row");
#pragma unroll
        for (int row = 0; row < TILE; ++row) reinterpret_cast<T*>(staged[warp])[32 * row + lane] = form.result(row);
        __syncthreads();
        T parts[WARPS];
#pragma unroll
        for (int k = 0; k < WARPS; ++k) parts[k] = reinterpret_cast<const T*>(staged[k])[32 * warp + lane];
        store(warp, Form::merge(parts));
    } else {
#pragma unroll
        for (int row = 0; row < TILE; ++row) store(row, form.result(row));
    }
}

// The scaling form for many rows. A block takes 64 rows and 32 vectors of columns, and a thread keeps the sums of
// four rows and two vectors in registers. The next stretch of both operands is read while this one is multiplied
// out of shared memory. Stretches are added in the order of `contract`: those of one warp's turns, and then the warps'.
template <class T>
__global__ void __launch_bounds__(256, 1) product(const T* __restrict__ panels, const T* __restrict__ in,
                                                  T* __restrict__ sums, const int* __restrict__ running,
                                                  const double* __restrict__ weights, T* __restrict__ scalings,
                                                  T* __restrict__ gaps, int* __restrict__ stuck,
                                                  const __grid_constant__ Contraction job) {
    constexpr int LENGTH = Vector<T>::LENGTH, ROWS = TILE * WARPS, COLUMNS = 32 * LENGTH, OWN = 2 * LENGTH;
    struct alignas(16) Four { T item[4]; };
    __shared__ union {
        struct {
            Vector<T> entries[STEPS][32];
            Four values[STEPS][ROWS / 4 + 2];  // padded, so that a warp's four steps lie in different banks
        } stretch;
        Vector<T> results[ROWS][32];
    } shared;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const uint32 count = (job.width + COLUMNS - 1) / COLUMNS;
    const int left = blockIdx.x % count * COLUMNS, stretches = (job.depth + STEPS - 1) / STEPS;
    const int64 first = int64(blockIdx.x / count) * ROWS;

    // A warp stages and finishes TILE rows, as in `contract`.
    const int64 own = first + TILE * warp + lane % TILE, pair = own / job.lines;
    const bool wanted = own < job.rows && running[pair];
    const uint32 live = __ballot_sync(~0u, wanted);
    if (!__syncthreads_or(wanted)) return;
    const T* const line = in + (wanted ? pair * job.depth * job.lines + (own - pair * job.lines) : 0);
    // A lane stages one vector of four steps. Beyond the last panel it repeats that one.
    const int panel = min((left + lane * LENGTH) / 32, (job.width - 1) / 32);
    const T* const column = panels + (int64(panel) * stretches * STEPS + 4 * warp) * 32 + lane * LENGTH % 32;
    Vector<T> entries[4];
    T values[TILE];
    const auto fetch = [&](const int stretch) {
#pragma unroll
        for (int k = 0; k < 4; ++k) entries[k] = *reinterpret_cast<const Vector<T>*>(column + int64(stretch * STEPS + k) * 32);
#pragma unroll
        for (int k = 0; k < TILE; ++k) {
            const int step = stretch * STEPS + 4 * k + lane / TILE;
            values[k] = wanted && step < job.depth ? line[step * job.lines] : 0;
        }
    };

    // The lanes of a warp are four down and eight across, so that they read few distinct addresses.
    const int down = warp / 2 * 4 + lane / 8, across = warp % 2 * 8 + lane % 8;
    T sum[4][OWN] = {};
    fetch(0);
#pragma unroll 1
    for (int turn = 0; turn < min(WARPS, stretches); ++turn) {
        T total[4][OWN] = {};
#pragma unroll 1
        for (int stretch = turn; stretch < stretches; stretch += WARPS) {
#pragma unroll
            for (int k = 0; k < 4; ++k) shared.stretch.entries[4 * warp + k][lane] = entries[k];
#pragma unroll
            for (int k = 0; k < TILE; ++k) shared.stretch.values[4 * k + lane / TILE][2 * warp + lane / 4 % 2].item[lane % 4] = values[k];
            __syncthreads();
            fetch(stretch + WARPS < stretches ? stretch + WARPS : min(turn + 1, stretches - 1));
            T part[4][OWN] = {};
#pragma unroll
            for (int k = 0; k < STEPS; ++k) {
                const Four step = shared.stretch.values[k][down];
                const Vector<T> halves[2] = {shared.stretch.entries[k][across], shared.stretch.entries[k][across + 16]};
#pragma unroll
                for (int at = 0; at < 4 * OWN; ++at)
                    part[at / OWN][at % OWN] += halves[at / LENGTH % 2].item[at % LENGTH] * step.item[at / OWN];
            }
#pragma unroll
            for (int at = 0; at < 4 * OWN; ++at) total[at / OWN][at % OWN] += part[at / OWN][at % OWN];
            __syncthreads();
        }
#pragma unroll
        for (int at = 0; at < 4 * OWN; ++at) sum[at / OWN][at % OWN] += total[at / OWN][at % OWN];
    }

    // The sums pass through shared memory, so that a warp writes whole lines.
#pragma unroll
    for (int at = 0; at < 4 * OWN; ++at)
        shared.results[4 * down + at / OWN][across + at / LENGTH % 2 * 16].item[at % LENGTH] = sum[at / OWN][at % OWN];
    __syncthreads();
#pragma unroll 2
    for (int row = 0; row < TILE; ++row) {
        if (!(live >> row & 1)) continue;
#pragma unroll
        for (int k = 0; k < LENGTH; ++k) {
            const T found = reinterpret_cast<const T*>(shared.results[TILE * warp + row])[32 * k + lane];
            finish<Scaling<T>>(first + TILE * warp + row, left + 32 * k + lane, found, sums, weights, scalings, gaps, stuck, job);
        }
    }
}
