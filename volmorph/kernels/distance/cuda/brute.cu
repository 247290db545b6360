// Tries every site from every voxel, in O(voxels x sites). A thread takes a voxel, and a thread block stages
// the sites in shared memory.
#include "metric.cuh"

template <int NDIM>
struct Grid {
    int64 shape[NDIM];
    float64 spacing[NDIM];
};

template <Kind KIND, int NDIM>
__global__ void __launch_bounds__(256) nearest(const uint8* __restrict__ mask, const int64 size,
                                               const int64* __restrict__ sites, const float64* __restrict__ columns,
                                               const int64 count, const Grid<NDIM> grid,
                                               float64* __restrict__ distances, int64* __restrict__ found) {
    __shared__ float64 staged[NDIM][256];
    const int64 voxel = thread_in_grid();
    const bool searching = voxel < size && mask[voxel];
    float64 own[NDIM], best = bit_cast<float64>(0x7ffull << 52);
    int64 rest = voxel, winner = -1;
#pragma unroll
    for (int axis = NDIM - 1; axis >= 0; --axis) own[axis] = rest % grid.shape[axis], rest /= grid.shape[axis];
    for (int64 start = 0; start < count; start += 256) {
        const int batch = min(count - start, int64(256));
        __syncthreads();
#pragma unroll
        for (int axis = 0; axis < NDIM; ++axis)
            if (threadIdx.x < batch) staged[axis][threadIdx.x] = columns[axis * count + start + threadIdx.x];
        __syncthreads();
        for (int k = 0; searching && k < batch; ++k) {
            float64 total = 0;
#pragma unroll
            for (int axis = 0; axis < NDIM; ++axis) {
                const float64 offset = staged[axis][k] - own[axis];
                const float64 way = multiply(max(offset, -offset), grid.spacing[axis]);
                if constexpr (KIND == Kind::CHESSBOARD) total = max(total, way);
                else total = add(total, KIND == Kind::EUCLIDEAN ? multiply(way, way) : way);
            }
            if (total <= best) best = total, winner = start + k;
        }
    }
    if (voxel >= size) return;
    distances[voxel] = !searching ? 0 : KIND == Kind::EUCLIDEAN ? __dsqrt_rn(best) : best;
    found[voxel] = !searching ? voxel : winner < 0 ? -1 : sites[winner];
}
