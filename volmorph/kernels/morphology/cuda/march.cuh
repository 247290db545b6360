// The traversal of the box and chord kernels. A thread block takes a tile of rows and columns, with one
// thread for each 16-byte vector of the tile and of its halo rows, and marches through a stretch of planes.
#include "common.cuh"

// Columns and strides count vectors. Mirrors `march.py`.
struct March {
    int64 image_stride, plane_stride, row_stride;
    int planes, rows, columns;
    int stretch;  // planes for each thread block
    int stretches, row_tiles, column_tiles;
    int first_plane, first_row;  // the footprint's least offsets
    int height;                  // the rows that it spans
};

template <class Words>
struct Marcher {
    const March& march;
    const Words* source;  // this thread's vector in plane 0
    Words* target;        // its result in plane 0, `first_row` rows back
    Words outside;
    int column, begin, end;
    bool reads, writes;

    __device__ __forceinline__ Marcher(const March& march, const Words* in, Words* out, Words outside)
        : march(march), outside(outside) {
        uint32 index = blockIdx.x;
        column = index % march.column_tiles * blockDim.x + threadIdx.x;
        index /= march.column_tiles;
        const int result_rows = blockDim.y - march.height + 1;
        const int row = index % march.row_tiles * result_rows + threadIdx.y;
        index /= march.row_tiles;
        begin = index % march.stretches * march.stretch;
        end = min(begin + march.stretch, march.planes);
        const int64 at = index / march.stretches * march.image_stride + row * march.row_stride + column;
        source = in + at + march.first_row * march.row_stride;
        target = out + at;
        reads = uint32(row + march.first_row) < uint32(march.rows) && column < march.columns;
        writes = int(threadIdx.y) < result_rows && row < march.rows && column < march.columns;
    }

    // The vector `aside` columns from this thread's.
    __device__ __forceinline__ Words read(int plane, int aside) const {
        Words value = outside;
        if (reads && uint32(plane) < uint32(march.planes) && uint32(column + aside) < uint32(march.columns))
            value = source[plane * march.plane_stride + aside];
        return value;
    }

    __device__ __forceinline__ Words& result(int plane) const { return target[plane * march.plane_stride]; }
};
