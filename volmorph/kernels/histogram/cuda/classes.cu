// Sorting voxels into classes by thresholds. `starts` holds the least value of each class but the lowest.
// `classify` compares each voxel with every threshold. `class_sums` takes a binary search, and one pass over the
// voxels for each GROUP of classes.
#include "digits.cuh"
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

// The number and the sum of some voxels.
struct ClassSum {
    int voxels, level;
    DigitSum<FLOAT_DIGITS> sum;

    __device__ __forceinline__ void include(ClassSum other) {
        sum.raise(other.level - level), other.sum.raise(level - other.level);
        voxels += other.voxels, level = max(level, other.level);
#pragma unroll
        for (int k = 0; k < FLOAT_DIGITS; ++k) sum.digit[k] += other.sum.digit[k];
    }
};

// The count and sum of the GROUP classes from `first` on, for each block. They are kept in registers,
// because atomic additions to so few addresses would queue up.
template <class T, int GROUP>
__global__ void __launch_bounds__(256) class_sums(const T* __restrict__ values, const uint8* __restrict__ valid,
                                                  const int masked, const int size, const T* __restrict__ starts,
                                                  const int count, const int first, int64* __restrict__ found) {
    ClassSum sums[GROUP] = {};
    for_each_voxel(values, valid, masked, size, thread_in_grid(), threads_in_grid(), [&](T value) {
        ClassSum voxel = {1, 0, {}};
        if constexpr (is_float<T>) {
            const double real = convert<double>(value);
            if (real - real != 0) return;
            voxel.level = level_of(real);
            voxel.sum.add_float(multiply(real, scale_at(voxel.level)));
        } else {
            voxel.sum.add_integer(value);
        }
        const int member = reached(starts, count, value) - first;
#pragma unroll
        for (int k = 0; k < GROUP; ++k)
            if (member == k) sums[k].include(voxel);
    });
#pragma unroll
    for (int k = 0; k < GROUP; ++k) {
        const ClassSum all = block_reduce(sums[k], [](ClassSum a, const ClassSum b) { return a.include(b), a; });
        if (threadIdx.x) continue;
        int64* const record = found + (2 + FLOAT_DIGITS) * (blockIdx.x * GROUP + k);
        record[0] = all.voxels, record[1] = all.level;
#pragma unroll
        for (int digit = 0; digit < FLOAT_DIGITS; ++digit) record[2 + digit] = int64(all.sum.digit[digit]);
    }
}
