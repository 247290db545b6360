// The extremum over a footprint that does not factorise: one with heights, or of more than three axes.
//
// `by_strips` takes heights on up to three axes. A thread keeps ROWS results of one column in registers, and the
// footprint is cut into strips of up to SPAN cells below each other. A strip is placed once for all of those
// results, and its ROWS + SPAN - 1 reads serve ROWS x SPAN cells.
//
// `by_cells` takes any rank: one thread a voxel, one read a cell. Voxels whose whole footprint lies inside
// the block use flat offsets and check no bounds.
#include "border.cuh"
#include "extremum.cuh"

// Mirrors `heights.py`.
struct Geometry {
    static constexpr int MOST_AXES = 65;
    int64 size;
    int axes, cells;
    int64 length[MOST_AXES];
    int before[MOST_AXES], after[MOST_AXES];
};

// A row of `height_table` in morphology/heights.py.
template <class T>
struct Height {
    T low, high, step;

    __device__ __forceinline__ T lift(T value) const {
        if constexpr (is_float<T>) return add(value, step);
        else return T(uint64(pick<false>(pick<true>(value, low), high)) + uint64(step));
    }
};

// Mirrors `heights.py`.
template <class T, int SPAN>
struct alignas(16) Strip {
    int plane, row, column, cells;  // the offset of its first cell, and how many it has
    Height<T> height[SPAN];
};

// `source_index` without a branch or a division, so that reads overlap. It is right for positions that lie less
// than a length outside, and harmless for others.
__device__ __forceinline__ int folded(const int position, const int length, const Mode mode) {
    const int turned = position < 0 ? -position - (mode == REFLECT) : 2 * length - 2 - position + (mode == REFLECT);
    const int wrapped = position < 0 ? position + length : position - length;
    const int index = min(max(mode == NEAREST ? position : mode == WRAP ? wrapped : turned, 0), length - 1);
    return uint32(position) < uint32(length) ? position : mode <= CONSTANT ? -1 : index;
}

template <class Op, int ROWS, int SPAN, class T = typename Op::Value>
__global__ void __launch_bounds__(256) by_strips(const T* __restrict__ in, T* __restrict__ out, const int planes,
                                                 const int rows, const int columns,
                                                 const Strip<T, SPAN>* __restrict__ strips, const int count,
                                                 const Mode mode, const T neutral, const T outside) {
    constexpr int READS = ROWS + SPAN - 1;
    const uint32 across = (columns + blockDim.x - 1) / blockDim.x;
    const uint32 down = (rows + ROWS * blockDim.y - 1) / (ROWS * blockDim.y);
    const uint32 band = blockIdx.x / across, slice = band / down;  // slices count the planes of all images
    const int x = blockIdx.x % across * blockDim.x + threadIdx.x;
    const int y = (band % down * blockDim.y + threadIdx.y) * ROWS, z = slice % planes;
    if (x >= columns || y >= rows) return;
    const int64 area = int64(rows) * columns;
    const T* const image = in + (slice - z) * area;

    T best[ROWS];
#pragma unroll
    for (int k = 0; k < ROWS; ++k) best[k] = neutral;

#pragma unroll 1
    for (int turn = 0; turn < count; ++turn) {
        const Strip<T, SPAN> strip = strips[turn];
        T values[READS];
        // Bit k of `present` tells whether `values[k]` takes part.
        const auto meet = [&](const int cells, const uint32 present) {
#pragma unroll
            for (int cell = 0; cell < SPAN; ++cell) {
                if (cell && cell >= cells) break;
#pragma unroll
                for (int k = 0; k < ROWS; ++k)
                    if (present >> (cell + k) & 1)
                        best[k] = pick<Op::MAXIMUM>(best[k], strip.height[cell].lift(values[cell + k]));
            }
        };
        // The ends of rows and the outer planes stay on the short path if they stand for voxels.
        int at_z = z + strip.plane, at_x = x + strip.column;
        if (uint32(at_z) >= uint32(planes) || uint32(at_x) >= uint32(columns))
            at_z = folded(at_z, planes, mode), at_x = folded(at_x, columns, mode);
        const int top = y + strip.row;
        const T* const column = image + at_z * area + at_x;
        const auto meet_inside = [&](const int cells) {
#pragma unroll
            for (int k = 0; k < READS; ++k) values[k] = column[int64(top + k) * columns];
            meet(cells, ~0u);
        };
        if ((at_z | at_x | top) >= 0 && top + READS <= rows) {
            // With a constant count, no read is put off until after a branch.
            if (strip.cells == SPAN) meet_inside(SPAN);
            else meet_inside(min(strip.cells, SPAN - 1));
        } else {
            uint32 present = mode == IGNORE ? 0 : ~0u;
#pragma unroll
            for (int k = 0; k < READS; ++k) {
                const int at_y = (at_z | at_x) < 0 ? -1 : folded(top + k, rows, mode);
                values[k] = at_y < 0 ? outside : column[int64(at_y) * columns];
                present |= uint32(at_y >= 0) << k;
            }
            meet(strip.cells, present);
        }
    }
    T* const results = out + slice * area + int64(y) * columns + x;
#pragma unroll
    for (int k = 0; k < ROWS; ++k)
        if (y + k < rows) results[int64(k) * columns] = best[k];
}

template <class Op, class T = typename Op::Value>
__global__ void __launch_bounds__(256) by_cells(const T* __restrict__ in, T* __restrict__ out,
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
