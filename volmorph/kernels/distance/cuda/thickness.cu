// Each thread walks the tree of distance/thickness.py for one voxel, without a stack. A warp takes a small box
// of voxels, so that its threads take nearly the same way and read the same cells.
#include "metric.cuh"

template <int NDIM>
struct Level {
    int64 start, axis, length[NDIM], power[NDIM];
};

template <int NDIM>
struct Voxels {
    int64 shape[NDIM], offset[NDIM], power[NDIM];  // `power`: of two, for the sides of a warp's box
    float64 weight[NDIM];
};

template <class T, int NDIM>
__global__ void __launch_bounds__(256) cover(T* __restrict__ bests, const int64 boxes, const T* __restrict__ peaks,
                                             const Level<NDIM>* __restrict__ levels, const int top,
                                             const Voxels<NDIM> voxels) {
    for (int64 item = thread_in_grid(); item < 32 * boxes; item += threads_in_grid()) {
        int position[NDIM], cell[NDIM], lane = item % 32;
        int64 rest = item / 32, own = 0, stride = 1;
        T weight[NDIM];
        bool inside = true;
#pragma unroll
        for (int axis = NDIM - 1; axis >= 0; --axis) {
            const int power = voxels.power[axis];
            const int64 count = ((voxels.shape[axis] - 1) >> power) + 1;
            const int64 at = (rest % count << power) + (lane & ((1 << power) - 1));
            rest /= count, lane >>= power;
            inside &= at < voxels.shape[axis];
            position[axis] = at + voxels.offset[axis], cell[axis] = 0, weight[axis] = T(voxels.weight[axis]);
            own += at * stride, stride *= voxels.shape[axis];
        }
        if (!inside) continue;
        T best = bests[own];
        if (best == 0) continue;

        // Arrays stay in registers only while their indices are constants, hence the loops over all axes.
        const auto peak_of = [&](const int level, const int next_along) {
            int64 at = 0;
#pragma unroll
            for (int axis = 0; axis < NDIM; ++axis) at = at * levels[level].length[axis] + cell[axis] + (axis == next_along);
            return peaks[levels[level].start + at];
        };
        int level = top;
        uint64 waiting = 0;  // bit k: the sibling of the cell on level k is still to come
        T peak = peak_of(level, -1);
        for (;;) {
            T way = 0;
#pragma unroll
            for (int axis = 0; axis < NDIM; ++axis) {
                const int power = levels[level].power[axis], low = cell[axis] << power;
                const int gap = max(max(low - position[axis], position[axis] - low - int((1u << power) - 1)), 0);
                way = nearby<Kind::EUCLIDEAN>(way, gap, weight[axis]);
            }
            const bool hit = best < peak && way < peak;
            if (hit && level) {
                const int split = levels[level--].axis;
                bool two = false;
#pragma unroll
                for (int axis = 0; axis < NDIM; ++axis)
                    if (axis == split) cell[axis] *= 2, two = cell[axis] + 1 < levels[level].length[axis];
                const T first = peak_of(level, -1), second = peak_of(level, two ? split : -1);
                waiting |= uint64(two) << level;
                peak = max(first, second);
#pragma unroll
                for (int axis = 0; axis < NDIM; ++axis) cell[axis] += axis == split && second > first;
                continue;
            }
            best = hit ? peak : best;
            if (!waiting) break;
            const int next = __ffsll(waiting) - 1, split = levels[next + 1].axis;
#pragma unroll
            for (int axis = 0; axis < NDIM; ++axis)
                cell[axis] = cell[axis] >> (levels[next].power[axis] - levels[level].power[axis]) ^ (axis == split);
            level = next, waiting &= waiting - 1;
            peak = peak_of(level, -1);
        }
        bests[own] = best;
    }
}
