// The mean or the mode of each cell, as resample/cells.py defines them. A thread takes one cell at a time.
//
// A warp's cells lie side by side, so together its loads use every byte of the sectors that they fetch. With
// SMALL, no cell is longer than two voxels: its loops are unrolled, and all its loads are in flight at once.
#include "result_rows.cuh"

template <class T, bool SMALL>
struct Cell {
    const T* corner;
    int64 plane, line;  // strides
    int depth, height, width;

    __device__ __forceinline__ int size() const { return depth * height * width; }

    // Calls `each` on the voxels in C order, and the others at the end of a line and of a plane.
    template <class Each, class Line, class Plane>
    __device__ __forceinline__ void visit(Each each, Line after_line, Plane after_plane) const {
        if constexpr (SMALL) {
            T values[8];
#pragma unroll
            for (int k = 0; k < 8; ++k)
                values[k] = corner[min(k / 4, depth - 1) * plane + min(k / 2 % 2, height - 1) * line + min(k % 2, width - 1)];
#pragma unroll
            for (int k = 0; k < 8; ++k) {
                if (k / 4 < depth && k / 2 % 2 < height && k % 2 < width) each(values[k]);
                if (k % 2 == 1) after_line();
                if (k % 4 == 3) after_plane();
            }
        } else {
            for (int z = 0; z < depth; ++z, after_plane())
                for (int y = 0; y < height; ++y, after_line()) {
                    const T* const run = corner + z * plane + y * line;
#pragma unroll 4
                    for (int x = 0; x < width; ++x) each(run[x]);
                }
        }
    }

    template <class Each>
    __device__ __forceinline__ void visit(Each each) const {
        visit(each, [] {}, [] {});
    }
};

template <bool SMALL, class T, class Value>
__device__ __forceinline__ void for_each_cell(const T* __restrict__ block, T* __restrict__ out, const Grids& grids,
                                              const int depth, const int height, const int width, Value value) {
    const ResultRow row(grids);
    const int64 line = grids.source[2], plane = grids.source[1] * line, z = row.z * depth, y = row.y * height;
    const int planes = int(min(int64(depth), grids.source[0] - z)), lines = int(min(int64(height), grids.source[1] - y));
    for (int64 x = row.first; x < row.stop; x += blockDim.x) {
        const T* const corner = block + (row.entry * grids.source[0] + z) * plane + y * line + x * width;
        const int columns = int(min(int64(width), line - x * width));
        out[row.number * grids.result[2] + x] = value(Cell<T, SMALL>{corner, plane, line, planes, lines, columns});
    }
}

// NaN is left out. The sums of a line or a plane that is not there are -0.0, which adds nothing.
template <class T, bool SMALL>
__device__ __forceinline__ double mean_of_known(const Cell<T, SMALL>& cell, const double scale, const double unscale) {
    double run = -0.0, plane = -0.0, total = -0.0;
    int count = 0;
    cell.visit(
        [&](const T read) {
            const double value = convert<double>(read);
            run = add(run, value == value ? multiply(value, scale) : 0.0), count += value == value;
        },
        [&] { plane = add(plane, run), run = -0.0; }, [&] { total = add(total, plane), plane = -0.0; });
    return count ? multiply(__ddiv_rn(total, double(count)), unscale) : bit_cast<double>(int64(0x7ff8) << 48);
}

template <class T, bool SMALL>
__device__ __forceinline__ T integer_mean(const Cell<T, SMALL>& cell) {
    const int count = cell.size();
    if constexpr (sizeof(T) <= 2 && SMALL) {
        int sum = 0;
        cell.visit([&](const T value) { sum += value; });
        const int shift = __popc(count - 1), floor = sum >> shift;
        return T(floor + (2 * (sum & (count - 1)) + (floor & 1) > count));
    } else if constexpr (sizeof(T) <= 4) {
        int64 sum = 0;
        cell.visit([&](const T value) { sum += value; });
        return T(nearest_integer(__ddiv_rn(double(sum), double(count))));
    } else {
        int64 high = 0, low = 0;
        cell.visit([&](const T value) { high += int64(value >> 32), low += uint32(value); });
        const int64 upper = high / count - (high % count < 0);
        low += (high - upper * count) << 32;
        const uint64 floor = (uint64(upper) << 32) + uint64(low / count);
        return T(floor + (2 * (low % count) + int64(floor & 1) > count));
    }
}

template <class T, bool SMALL>
__global__ void __launch_bounds__(256) cell_means(const T* __restrict__ block, T* __restrict__ out, const Grids grids,
                                                  const int depth, const int height, const int width) {
    for_each_cell<SMALL>(block, out, grids, depth, height, width, [](const Cell<T, SMALL>& cell) {
        if constexpr (is_float<T>) {
            double mean = mean_of_known(cell, 1.0, 1.0);
            // Only a sum of float64 can overflow.
            if (sizeof(T) == 8 && subtract(mean, mean) != 0) mean = mean_of_known(cell, 1.0 / (1 << 20), 1 << 20);
            return convert<T>(mean);
        } else {
            return integer_mean(cell);
        }
    });
}

template <class T, bool SMALL>
__global__ void __launch_bounds__(256) cell_modes(const T* __restrict__ block, T* __restrict__ out, const Grids grids,
                                                  const int depth, const int height, const int width) {
    for_each_cell<SMALL>(block, out, grids, depth, height, width, [](const Cell<T, SMALL>& cell) {
        T least = *cell.corner, value = least;
        cell.visit([&](const T other) { least = pick<false>(least, other), value = pick<true>(value, other); });
        T best = value;
        for (int most = 0, left = least == value ? 0 : cell.size(); left > most;) {
            int count = 0;
            T below = least;
            cell.visit([&](const T other) { count += other == value, below = pick<true>(below, other < value ? other : least); });
            if (count > most) best = value, most = count;
            value = below, left -= count;
        }
        return best;
    });
}
