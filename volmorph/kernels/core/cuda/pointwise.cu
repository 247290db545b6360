// The float32 ufuncs and casts that CuPy's own would get wrong for subnormal values (see arithmetic.cuh).
#include "arithmetic.cuh"

// Named after NumPy's ufuncs.
enum class Ufunc { add, subtract, multiply, divide, minimum, maximum, less, less_equal, greater, greater_equal, equal, not_equal };

// An operand is an array with step 1, or one value with step 0.
template <Ufunc UFUNC, class Result>
__global__ void __launch_bounds__(256) apply_ufunc(const float* __restrict__ left, const int left_step,
                                                   const float* __restrict__ right, const int right_step,
                                                   Result* __restrict__ out, const int64 size) {
#pragma unroll 4
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) {
        const float a = left[at * left_step], b = right[at * right_step];
        switch (UFUNC) {
            case Ufunc::add: out[at] = add(a, b); break;
            case Ufunc::subtract: out[at] = subtract(a, b); break;
            case Ufunc::multiply: out[at] = multiply(a, b); break;
            case Ufunc::divide: out[at] = divide(a, b); break;
            case Ufunc::minimum: out[at] = pick<false>(a, b); break;
            case Ufunc::maximum: out[at] = pick<true>(a, b); break;
            case Ufunc::less: out[at] = less(a, b); break;
            case Ufunc::less_equal: out[at] = less_equal(a, b); break;
            case Ufunc::greater: out[at] = less(b, a); break;
            case Ufunc::greater_equal: out[at] = less_equal(b, a); break;
            case Ufunc::equal: out[at] = equal(a, b); break;
            case Ufunc::not_equal: out[at] = !equal(a, b); break;
        }
    }
}

template <class From, class To>
__global__ void __launch_bounds__(256) convert_all(const From* __restrict__ in, To* __restrict__ out, const int64 size) {
#pragma unroll 4
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) out[at] = convert<To>(in[at]);
}
