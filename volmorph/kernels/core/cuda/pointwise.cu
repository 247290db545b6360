// The float32 ufuncs and casts that CuPy's own would get wrong for subnormal values (see arithmetic.cuh), and
// the minimum and maximum of floats, where CuPy's differ from NumPy's in zeros and NaN.
#include "arithmetic.cuh"

// Named after NumPy's ufuncs.
enum class Ufunc { add, subtract, multiply, divide, minimum, maximum, less, less_equal, greater, greater_equal, equal, not_equal };

// An array with step 1, one value in device memory with step 0, or with a null pointer the value itself.
template <class T>
__device__ __forceinline__ T operand(const T* array, const int step, const T value, const int64 at) {
    return array ? array[at * step] : value;
}

// As in NumPy, the first NaN wins. Which of two zeros does depends on the host's processor, so `ties` tells:
// `a` wins by bit 0 if it is 0.0, and by bit 1 if it is -0.0.
template <bool MAXIMUM, class T>
__device__ __forceinline__ T extreme(const T a, const T b, const int ties) {
    int negative;
    if constexpr (sizeof(T) == 4) negative = bit_cast<int32>(a) < 0;
    else negative = bit_cast<int64>(a) < 0;
    const bool a_wins = (MAXIMUM ? less(b, a) : less(a, b)) | (a != a) | (equal(a, b) & (ties >> negative & 1));
    return a_wins ? a : b;
}

template <Ufunc UFUNC, class Result, class T>
__global__ void __launch_bounds__(256) apply_ufunc(const T* __restrict__ left, const int left_step, const T left_value,
                                                   const T* __restrict__ right, const int right_step, const T right_value,
                                                   const int ties, Result* __restrict__ out, const int64 size) {
#pragma unroll 4
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) {
        const T a = operand(left, left_step, left_value, at), b = operand(right, right_step, right_value, at);
        if constexpr (UFUNC == Ufunc::add) out[at] = add(a, b);
        if constexpr (UFUNC == Ufunc::subtract) out[at] = subtract(a, b);
        if constexpr (UFUNC == Ufunc::multiply) out[at] = multiply(a, b);
        if constexpr (UFUNC == Ufunc::divide) out[at] = divide(a, b);
        if constexpr (UFUNC == Ufunc::minimum) out[at] = extreme<false>(a, b, ties);
        if constexpr (UFUNC == Ufunc::maximum) out[at] = extreme<true>(a, b, ties);
        if constexpr (UFUNC == Ufunc::less) out[at] = less(a, b);
        if constexpr (UFUNC == Ufunc::less_equal) out[at] = less_equal(a, b);
        if constexpr (UFUNC == Ufunc::greater) out[at] = less(b, a);
        if constexpr (UFUNC == Ufunc::greater_equal) out[at] = less_equal(b, a);
        if constexpr (UFUNC == Ufunc::equal) out[at] = equal(a, b);
        if constexpr (UFUNC == Ufunc::not_equal) out[at] = !equal(a, b);
    }
}

template <class From, class To>
__global__ void __launch_bounds__(256) convert_all(const From* __restrict__ in, To* __restrict__ out, const int64 size) {
#pragma unroll 4
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) out[at] = convert<To>(in[at]);
}
