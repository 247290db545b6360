// Copies a block into a frame of another size, which pads it by a border mode, aligns its rows or crops it.
// A group of threads takes a stretch of one row, with several loads in flight for each thread.
#include "border.cuh"

// Planes, rows and columns. Mirrors `reframe.py`.
struct Frames {
    int64 from[3], to[3];
    int64 corner[3];  // where the new frame starts, in the old one
    int64 rows;       // in the new frame, over all images
};

template <class T, int LOADS>
__global__ void __launch_bounds__(256) reframe(const T* __restrict__ in, T* __restrict__ out,
                                               const __grid_constant__ Frames frames, const Mode mode,
                                               const T outside) {
    const uint32 stretches = (frames.to[2] + LOADS * blockDim.x - 1) / (LOADS * blockDim.x);
    const int64 row = int64(blockIdx.x / stretches) * blockDim.y + threadIdx.y;
    if (row >= frames.rows) return;
    const int64 plane = row / frames.to[1], image = plane / frames.to[0];
    const int64 z = source_index(plane - image * frames.to[0] + frames.corner[0], frames.from[0], mode);
    const int64 y = source_index(row - plane * frames.to[1] + frames.corner[1], frames.from[1], mode);
    const T* const source = in + ((image * frames.from[0] + z) * frames.from[1] + y) * frames.from[2];
    const int64 first = int64(blockIdx.x % stretches) * LOADS * blockDim.x + threadIdx.x;

    T values[LOADS];
#pragma unroll
    for (int k = 0; k < LOADS; ++k) {
        const int64 column = first + k * blockDim.x;
        values[k] = outside;
        if (column >= frames.to[2] || (z | y) < 0) continue;
        const int64 x = source_index(column + frames.corner[2], frames.from[2], mode);
        if (x >= 0) values[k] = source[x];
    }
#pragma unroll
    for (int k = 0; k < LOADS; ++k)
        if (first + k * blockDim.x < frames.to[2]) out[row * frames.to[2] + first + k * blockDim.x] = values[k];
}
