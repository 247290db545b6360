// Arithmetic that gives the CPU's bits.
//
// CuPy compiles everything with -ftz=true, which would turn subnormal float32 values into zero. Inline
// PTX is not subject to that flag.
#include "common.cuh"

#ifdef __CUDA_ARCH__
#define EXACT(type, constraint, instruction, plain)                                   \
    type result;                                                                      \
    asm(instruction " %0, %1, %2;" : "=" constraint(result) : "f"(a), "f"(b));        \
    return result
#else
#define EXACT(type, constraint, instruction, plain) return plain
#endif

__device__ __forceinline__ float add(float a, float b) { EXACT(float, "f", "add.rn.f32", a + b); }
__device__ __forceinline__ float subtract(float a, float b) { EXACT(float, "f", "sub.rn.f32", a - b); }
__device__ __forceinline__ float multiply(float a, float b) { EXACT(float, "f", "mul.rn.f32", a * b); }
__device__ __forceinline__ float divide(float a, float b) { EXACT(float, "f", "div.rn.f32", a / b); }
__device__ __forceinline__ bool less(float a, float b) { EXACT(uint32, "r", "set.lt.u32.f32", a < b); }
__device__ __forceinline__ bool less_equal(float a, float b) { EXACT(uint32, "r", "set.le.u32.f32", a <= b); }
__device__ __forceinline__ bool equal(float a, float b) { EXACT(uint32, "r", "set.eq.u32.f32", a == b); }
#undef EXACT

// These are never fused into a multiply-add, which would round differently.
__device__ __forceinline__ double add(double a, double b) { return __dadd_rn(a, b); }
__device__ __forceinline__ double subtract(double a, double b) { return __dsub_rn(a, b); }
__device__ __forceinline__ double multiply(double a, double b) { return __dmul_rn(a, b); }
__device__ __forceinline__ double divide(double a, double b) { return __ddiv_rn(a, b); }

// Rounds half to even.
__device__ __forceinline__ double nearest_integer(const double value) {
#ifdef __CUDACC__
    return rint(value);
#else
    return __builtin_rint(value);
#endif
}
template <class T> __device__ __forceinline__ bool less(T a, T b) { return a < b; }
template <class T> __device__ __forceinline__ bool less_equal(T a, T b) { return a <= b; }
template <class T> __device__ __forceinline__ bool equal(T a, T b) { return a == b; }

// A C cast.
template <class To, class From>
__device__ __forceinline__ To convert(From from) {
    To to;
    if constexpr (same_type<From, float32> && same_type<To, bool>) to = !equal(from, 0.0f);
#ifdef __CUDA_ARCH__
    else if constexpr (same_type<From, float32> && same_type<To, float64>) asm("cvt.f64.f32 %0, %1;" : "=d"(to) : "f"(from));
    else if constexpr (same_type<From, float64> && same_type<To, float32>) asm("cvt.rn.f32.f64 %0, %1;" : "=f"(to) : "d"(from));
#endif
    else to = To(from);
    return to;
}

// The greater or lesser value. NaN wins, and -0.0 is less than 0.0.
template <bool MAXIMUM, class T>
__device__ __forceinline__ T pick(T a, T b) {
    if constexpr (!is_float<T>) {
        return (a < b) == MAXIMUM ? b : a;
#if __CUDA_ARCH__ >= 800
    } else if constexpr (same_type<T, float32>) {
        float result;
        if constexpr (MAXIMUM) asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
        else asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
        return result;
#endif
    } else {
        bool b_negative;
        if constexpr (sizeof(T) == 4) b_negative = bit_cast<int32>(b) < 0;
        else b_negative = bit_cast<int64>(b) < 0;
        const bool b_wins = (MAXIMUM ? less(a, b) : less(b, a)) | (b != b) | (equal(a, b) & (b_negative != MAXIMUM));
        return b_wins ? b : a;
    }
}
