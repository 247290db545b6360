// The arithmetic of distance fields. It gives the bits of cpu/field.py; distance/metric.py explains it.
#include "arithmetic.cuh"

enum class Kind { EUCLIDEAN, TAXICAB, CHESSBOARD };

[[maybe_unused]] constexpr int32 NARROW = 1 << 30;
[[maybe_unused]] constexpr int64 NEVER = 1ll << 40;

// A value as seen from `steps` away. Integers that are beyond any `far` are cut short.
template <Kind KIND, class T>
__device__ __forceinline__ T extended(const T value, const int steps, const T weight) {
    if constexpr (KIND == Kind::CHESSBOARD) return max(value, T(steps));
    else if constexpr (KIND == Kind::TAXICAB) return value + (is_float<T> ? T(steps) : T(min(steps, NARROW)));
    else if constexpr (is_float<T>) return __fma_rn(weight, multiply(float64(steps), float64(steps)), value);
    else {
        const int few = min(steps, 1 << 15);
        return value + int32(min(int64(weight) * (few * few), int64(NARROW)));
    }
}

// `extended`, where the caller knows that nothing overflows.
template <Kind KIND, class T>
__device__ __forceinline__ T nearby(const T value, const int steps, const T weight) {
    if constexpr (is_float<T> || KIND == Kind::CHESSBOARD) return extended<KIND>(value, steps, weight);
    else return value + (KIND == Kind::TAXICAB ? steps : weight * (steps * steps));
}

// Whether `young - old < weight * saved`, exactly: if the two round alike, their errors decide.
__device__ __forceinline__ bool is_nearer(const float64 old, const float64 young, const float64 saved,
                                          const float64 weight) {
    const float64 left = subtract(young, old), right = multiply(weight, saved);
    if (left != right) return left < right;
    const float64 back = subtract(left, young);
    return subtract(subtract(young, subtract(left, back)), add(old, back)) < __fma_rn(weight, saved, -right);
}

// How many steps after the old site the young one, which lies `apart` after it, is first the nearer.
template <Kind KIND, class T>
__device__ __forceinline__ int64 first_win(const T old, const T young, const int64 apart, const T weight) {
    if constexpr (KIND == Kind::TAXICAB) {
        const int64 lead = int64(young - old);
        return lead < -apart ? -NEVER : lead >= apart ? NEVER : (lead + apart) / 2 + 1;
    } else if constexpr (KIND == Kind::CHESSBOARD) {
        return max(young < old ? -NEVER : int64(young) + 1, min(apart - int64(old), apart / 2) + 1);
    } else if constexpr (is_float<T>) {
        const float64 gap = float64(apart), crossing = (young - old + weight * gap * gap) / (2 * weight * gap);
        const float64 bounded = min(max(crossing, float64(-NEVER)), float64(NEVER));
        const int64 whole = int64(bounded), steps = whole + (whole <= bounded);
        if (is_nearer(old, young, multiply(gap, float64(2 * steps - 2 - apart)), weight)) return steps - 1;
        return steps + !is_nearer(old, young, multiply(gap, float64(2 * steps - apart)), weight);
    } else {
        if (apart > 1 << 16) return apart / 2;  // the field saturates between them
        const int64 slope = weight * apart, above = young - old + slope * apart, below = 2 * slope;
        // Operands that fit 32 bits take the short division.
        return above >= 0 ? int64(uint64(above) / uint64(below)) + 1 : -int64(uint64(-above - 1) / uint64(below));
    }
}

// How a field becomes a result.
struct Ending {
    float64 scale, saturated;
    int32 root, plain;  // `plain`: the root of an integer below 2^24, which float32 takes exactly
};

struct Unended {};

template <class Out, class T>
__device__ __forceinline__ auto ended(const T value, const T far, const Ending ending) {
    if constexpr (same_type<Out, Unended>) {
        return value;
    } else {
        if constexpr (same_type<Out, float32> && !is_float<T>)
            if (ending.plain && value < far) return __fsqrt_rn(float32(value));
        const float64 squared = multiply(float64(value), ending.scale);
        const float64 length = ending.root ? __dsqrt_rn(squared) : squared;
        return convert<Out>(value >= far || length > ending.saturated ? ending.saturated : length);
    }
}

template <class Out, class T> using Result = decltype(ended<Out>(T(), T(), Ending()));
