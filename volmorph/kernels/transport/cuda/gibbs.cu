// From a cost matrix to the panels of its Gibbs kernel, in one pass. A block takes a tile of 32 x 32 costs. Where
// the transpose is wanted, the tile turns in shared memory, so that every read and write is a whole row of it.
#include "reduce.cuh"

template <class T>
struct Tile {
    T item[32][33];

    // The costs from (top, left) of a matrix with these sides, as far as it goes.
    __device__ __forceinline__ void read(const T* __restrict__ costs, int top, int left, int height, int width) {
        const int column = threadIdx.x % 32;
#pragma unroll
        for (int row = threadIdx.x / 32; row < 32; row += 8)
            if (top + row < height && left + column < width) item[row][column] = costs[int64(top + row) * width + left + column];
    }
};

// Each block writes the least of its costs, which is NaN if any is, and whether any differs from its mirror image.
template <class T>
__global__ void __launch_bounds__(256) survey(const T* __restrict__ costs, const int height, const int width,
                                              double* __restrict__ found) {
    __shared__ Tile<T> mirror;
    const int across = (width + 31) / 32, tiles = (height + 31) / 32 * across, column = threadIdx.x % 32;
    double least = convert<double>(costs[0]);
    bool differs = height != width;
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const int top = tile / across * 32, left = tile % across * 32;
        const bool compared = height == width && left >= top;
        if (compared) mirror.read(costs, left, top, height, width);
        __syncthreads();
#pragma unroll
        for (int row = threadIdx.x / 32; row < 32; row += 8) {
            if (top + row >= height || left + column >= width) continue;
            const T cost = costs[int64(top + row) * width + left + column];
            least = pick<false>(least, convert<double>(cost));
            differs |= compared && !equal(cost, mirror.item[column][row]);
        }
        __syncthreads();
    }
    differs = __syncthreads_or(differs);
    least = block_reduce(least, [](double a, double b) { return pick<false>(a, b); });
    if (threadIdx.x == 0) found[2 * blockIdx.x] = least, found[2 * blockIdx.x + 1] = differs;
}

// Mirrors `gibbs.py`. `cutoff` is the logarithm of the least normal entry.
struct Conversion {
    double least, epsilon, cutoff;
    int depth, width, transposed, log_space, priced, unused;
};

// The panels are (width / 32, depth, 32), rounded up and padded with the form's zero.
template <class T, class Entry>
__global__ void __launch_bounds__(256) lay_out(const T* __restrict__ costs, Entry* __restrict__ panels,
                                               const __grid_constant__ Conversion job) {
    __shared__ Tile<T> tile;
    const int down = (job.depth + 31) / 32, top = blockIdx.x % down * 32, left = blockIdx.x / down * 32;
    const int column = threadIdx.x % 32;
    if (job.transposed) tile.read(costs, left, top, job.width, job.depth);
    else tile.read(costs, top, left, job.depth, job.width);
    __syncthreads();
    const double nothing = bit_cast<double>(0xfff0000000000000ull);
#pragma unroll 1
    for (int row = threadIdx.x / 32; row < 32; row += 8) {
        double entry = nothing;
        if (top + row < job.depth && left + column < job.width)
            entry = (convert<double>(job.transposed ? tile.item[column][row] : tile.item[row][column]) - job.least) / -job.epsilon;
        if (job.priced && entry > nothing) entry += log(-entry);
        if (!job.log_space) entry = entry > job.cutoff ? exp(entry) : 0;
        panels[int64(blockIdx.x) * 1024 + 32 * row + column] = convert<Entry>(entry);
    }
}
