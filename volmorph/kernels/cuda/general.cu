// The extremum over any footprint in any rank, with or without heights: one thread a voxel, one read a cell.
// Voxels whose whole footprint lies inside the block use flat offsets and check no bounds.
#include "border.cuh"
#include "extremum.cuh"

// Mirrors `general.py`.
struct Geometry {
    static constexpr int MOST_AXES = 65;
    int64 size;
    int axes, cells;
    int64 length[MOST_AXES];
    int before[MOST_AXES], after[MOST_AXES];
};

// A row of `kernels/heights.py`.
template <class T>
struct Height {
    T low, high, step;

    __device__ __forceinline__ T lift(T value) const {
        if constexpr (is_float<T>) return add(value, step);
        else return T(uint64(pick<false>(pick<true>(value, low), high)) + uint64(step));
    }
};

template <class Op, class T = typename Op::Value>
__global__ void __launch_bounds__(256) general(const T* __restrict__ in, T* __restrict__ out,
                                               const __grid_constant__ Geometry geometry,
                                               const int64* __restrict__ flat_offsets,
                                               const int* __restrict__ offsets,
                                               const Height<T>* __restrict__ heights, const int has_heights,
                                               const Mode mode, const T neutral, const T outside) {
    // Warps take turns at each place in a stretch. Otherwise one would meet all the slow ends of rows.
    uint32 place = threadIdx.x;
    for (int64 stretch = int64(blockIdx.x) * 256; stretch < geometry.size; stretch += threads_in_grid(), place += 32) {
        const int64 voxel = stretch + place % 256;
        if (voxel >= geometry.size) break;
        // Only the axes along which the footprint sticks out need a second look.
        int edge_axis[Geometry::MOST_AXES], edges = 0;
        int64 edge_position[Geometry::MOST_AXES], edge_stride[Geometry::MOST_AXES];
        int64 rest = voxel, stride = 1;
        for (int axis = geometry.axes - 1; axis > 0; --axis) {
            const int64 length = geometry.length[axis], position = rest % length;
            if (position < geometry.before[axis] || position + geometry.after[axis] >= length)
                edge_axis[edges] = axis, edge_position[edges] = position, edge_stride[edges++] = stride;
            rest /= length, stride *= length;
        }

        T best = neutral;
        if (!edges) {
            // Without a branch between them, the reads overlap.
#pragma unroll 9
            for (int cell = 0; cell < geometry.cells; ++cell) {
                const T value = in[voxel + flat_offsets[cell]], lifted = heights[has_heights ? cell : 0].lift(value);
                best = pick<Op::MAXIMUM>(best, has_heights ? lifted : value);
            }
            out[voxel] = best;
            continue;
        }
        for (int cell = 0; cell < geometry.cells; ++cell) {
            int64 at = voxel + flat_offsets[cell];
            bool inside = true;
#pragma unroll 1
            for (int edge = 0; edge < edges; ++edge) {
                const int64 wanted = edge_position[edge] + offsets[cell * geometry.axes + edge_axis[edge]];
                const int64 index = source_index(wanted, geometry.length[edge_axis[edge]], mode);
                inside &= index >= 0;
                at += (index - wanted) * edge_stride[edge];
            }
            if (!inside && mode == IGNORE) continue;
            const T value = inside ? in[at] : outside;
            best = pick<Op::MAXIMUM>(best, has_heights ? heights[cell].lift(value) : value);
        }
        out[voxel] = best;
    }
}
