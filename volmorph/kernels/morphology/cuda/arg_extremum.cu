// The extremum over a footprint of three axes, and the cell and the voxel that it came from.
// A thread keeps the best of ROWS voxels of one column in registers, so a cell is fetched once for all of them
// and their reads overlap. In the inner planes and rows, only the column is checked. Cells are taken last
// to first and an equal value replaces the best, so the first wins a tie, even at infinity. The cost is
// one cached read for each cell and voxel.
#include "arithmetic.cuh"
#include "border.cuh"

// Both mirror `arg_extremum.py`.
struct Images {
    int64 size, length[3];
    int64 before[2], after[2];
};

template <class T>
struct alignas(16) Cell {
    int64 to_row;
    T height;
    int offset[3];
};

template <bool MAXIMUM, class T>
__device__ __forceinline__ bool replaces(T value, T best) {
    return (MAXIMUM ? less_equal(best, value) : less_equal(value, best)) | (value != value);
}

template <class T, class Index, bool MAXIMUM, int ROWS>
__global__ void __launch_bounds__(256) winners(const T* __restrict__ in, T* __restrict__ values,
                                               Index* __restrict__ voxels, int* __restrict__ cells,
                                               const __grid_constant__ Images images,
                                               const Cell<T>* __restrict__ table, const int count, const Mode mode,
                                               const T neutral, const T outside) {
    const int64 depth = images.length[0], height = images.length[1], width = images.length[2];
    const uint32 across = (width + blockDim.x - 1) / blockDim.x;
    const uint32 down = (height + ROWS * blockDim.y - 1) / (ROWS * blockDim.y);
    const uint32 band = blockIdx.x / across, plane = band / down;
    const int64 x = int64(blockIdx.x % across) * blockDim.x + threadIdx.x;
    const int64 y = (int64(band % down) * blockDim.y + threadIdx.y) * ROWS, z = plane % uint32(depth);
    if (x >= width || y >= height) return;
    const int64 first = (plane * height + y) * width + x;
    const auto voxel_at = [&](const Cell<T>& entry, int k) -> int64 {
        const int64 at_z = source_index(z + entry.offset[0], depth, mode);
        const int64 at_y = source_index(y + k + entry.offset[1], height, mode);
        const int64 at_x = source_index(x + entry.offset[2], width, mode);
        return (at_z | at_y | at_x) < 0 ? -1 : ((plane - z + at_z) * height + at_y) * width + at_x;
    };

    T best[ROWS];
    int chosen[ROWS];
#pragma unroll
    for (int k = 0; k < ROWS; ++k) best[k] = neutral, chosen[k] = count;

    // The ends of rows stay on this path: every warp of a narrow image has one.
    if (z >= images.before[0] && z + images.after[0] < depth && y >= images.before[1] &&
        y + ROWS + images.after[1] <= height) {
        const T* const row = in + first - x;
#pragma unroll 3
        for (int cell = count - 1; cell >= 0; --cell) {
            const Cell<T> entry = table[cell];
            const int64 at_x = source_index(x + entry.offset[2], width, mode);
#pragma unroll
            for (int k = 0; k < ROWS; ++k) {
                const T value = add(at_x >= 0 ? row[entry.to_row + k * width + at_x] : outside, entry.height);
                if ((at_x >= 0 || mode == CONSTANT) & replaces<MAXIMUM>(value, best[k])) best[k] = value, chosen[k] = cell;
            }
        }
    } else {
        for (int cell = count - 1; cell >= 0; --cell) {
            const Cell<T> entry = table[cell];
#pragma unroll
            for (int k = 0; k < ROWS; ++k) {
                const int64 at = voxel_at(entry, k);
                const T value = add(at >= 0 ? in[at] : outside, entry.height);
                if ((at >= 0 || mode == CONSTANT) & replaces<MAXIMUM>(value, best[k])) best[k] = value, chosen[k] = cell;
            }
        }
    }
#pragma unroll
    for (int k = 0; k < ROWS; ++k) {
        if (y + k >= height) break;
        const int64 from = chosen[k] < count ? voxel_at(table[chosen[k]], k) : -1;
        values[first + k * width] = best[k];
        voxels[first + k * width] = from < 0 ? images.size : from;
        if (cells) cells[first + k * width] = chosen[k];
    }
}
