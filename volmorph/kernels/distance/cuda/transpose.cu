// Transposes a matrix through tiles in shared memory, so that both its reads and its writes are coalesced.
#include "common.cuh"

// A thread block of 32 × 8 takes a tile. Each thread has all its loads in flight at once.
template <class T, int SIDE>
__global__ void __launch_bounds__(256, 4) transpose(const T* __restrict__ in, T* __restrict__ out, const int64 rows,
                                                    const int64 columns, const uint32 tiles_across) {
    // The padding spreads a column of the tile over the banks.
    __shared__ T tile[SIDE][SIDE + (sizeof(T) == 2 ? 2 : 1)];
    const int64 top = int64(blockIdx.x / tiles_across) * SIDE, left = int64(blockIdx.x % tiles_across) * SIDE;
    const int height = min(rows - top, int64(SIDE)), width = min(columns - left, int64(SIDE));
    in += top * columns + left, out += left * rows + top;
    constexpr int LOADS = SIDE * SIDE / 256;
    const auto down = [](const int k) -> int { return threadIdx.y + k / (SIDE / 32) * 8; };
    const auto across = [](const int k) -> int { return threadIdx.x + k % (SIDE / 32) * 32; };
    T values[LOADS];
#pragma unroll
    for (int k = 0; k < LOADS; ++k)
        values[k] = down(k) < height && across(k) < width ? in[down(k) * columns + across(k)] : T(0);
#pragma unroll
    for (int k = 0; k < LOADS; ++k) tile[down(k)][across(k)] = values[k];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < LOADS; ++k)
        if (down(k) < width && across(k) < height) out[down(k) * rows + across(k)] = tile[across(k)][down(k)];
}
