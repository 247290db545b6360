// Deals the rows of a resampled block out to threads. The lanes of a warp take neighbouring voxels of a row.
#include "arithmetic.cuh"

struct Grids {
    int64 source[3], result[3];  // the shapes of one entry of the batch
    int64 rows, span;            // the result's rows in all, and the columns that a thread block takes
};

// This thread takes the voxels from `first` to `stop` of one row, in steps of blockDim.x.
struct ResultRow {
    int64 number, entry, z, y, first, stop;

    __device__ __forceinline__ explicit ResultRow(const Grids& grids) {
        const uint32 spans = uint32((grids.result[2] + grids.span - 1) / grids.span);
        number = int64(blockIdx.x / spans) * blockDim.y + threadIdx.y;
        const int64 plane = number / grids.result[1], start = blockIdx.x % spans * grids.span;
        y = number - plane * grids.result[1], entry = plane / grids.result[0], z = plane - entry * grids.result[0];
        first = start + threadIdx.x;
        stop = number < grids.rows ? min(start + grids.span, grids.result[2]) : 0;
    }
};
