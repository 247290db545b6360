// Sorting voxels into classes by thresholds. `starts` holds the least value of each class but the lowest.
#include "reduce.cuh"

template <class T>
__global__ void __launch_bounds__(256) classify(const T* __restrict__ values, const T* __restrict__ starts,
                                                const int count, const int64 size, uint8* __restrict__ out) {
    constexpr int LENGTH = Vector<T>::LENGTH;
    struct alignas(LENGTH) Classes { uint8 item[LENGTH]; };
    for (int64 at = thread_in_grid(); at < size / LENGTH; at += threads_in_grid()) {
        const Vector<T> vector = reinterpret_cast<const Vector<T>*>(values)[at];
        Classes classes = {};
        for (int threshold = 0; threshold < count; ++threshold) {
            const T start = starts[threshold];
#pragma unroll
            for (int k = 0; k < LENGTH; ++k) classes.item[k] += less_equal(start, vector.item[k]);
        }
        reinterpret_cast<Classes*>(out)[at] = classes;
    }
    const int64 rest = size / LENGTH * LENGTH + thread_in_grid();
    if (rest < size) out[rest] = reached(starts, count, values[rest]);
}

// The count and sum of the GROUP classes from `first` on, for each block. They are kept in registers,
// because atomic additions to so few addresses would queue up.
template <class T, int GROUP>
__global__ void __launch_bounds__(256) class_sums(const T* __restrict__ values, const uint8* __restrict__ valid,
                                                  const int masked, const int size, const T* __restrict__ starts,
                                                  const int count, const int first, double* __restrict__ found) {
    int counts[GROUP] = {};
    double sums[GROUP] = {};
    for_each_voxel(values, valid, masked, size, thread_in_grid(), threads_in_grid(), [&](T value) {
        const double real = convert<double>(value);
        if (real - real != 0) return;
        const int member = reached(starts, count, value) - first;
#pragma unroll
        for (int k = 0; k < GROUP; ++k)
            if (member == k) ++counts[k], sums[k] += real;
    });
    const auto plus = [](double a, double b) { return a + b; };
#pragma unroll
    for (int k = 0; k < GROUP; ++k) {
        const double voxels = block_reduce(double(counts[k]), plus), sum = block_reduce(sums[k], plus);
        double* const pair = found + 2 * (blockIdx.x * GROUP + k);
        if (threadIdx.x == 0) pair[0] = voxels, pair[1] = sum;
    }
}
