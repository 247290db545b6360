// The arithmetic of distance fields. It gives the same bits as the CPU; distance/metric.py explains it.
#include "arithmetic.cuh"

enum class Kind { EUCLIDEAN, TAXICAB, CHESSBOARD };

[[maybe_unused]] constexpr int32 NARROW = 1 << 30;
[[maybe_unused]] constexpr int64 NEVER = 1ll << 40;

// No value is NaN. `min` and `max` allow for that, which for float64 doubles their instructions.
template <class T> __device__ __forceinline__ T lower(const T a, const T b) { return b < a ? b : a; }
template <class T> __device__ __forceinline__ T higher(const T a, const T b) { return a < b ? b : a; }

// A value as seen from `steps` away. Integers that are beyond any `far` are cut short.
template <Kind KIND, class T>
__device__ __forceinline__ T extended(const T value, const int steps, const T weight) {
    if constexpr (KIND == Kind::CHESSBOARD) return higher(value, T(steps));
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

// A voxel of a line, and its value before the pass.
template <class T>
struct Site {
    int32 at;
    T height;
};

// The weight times the steps between two sites. No two integer values differ by as much as the cap.
__device__ __forceinline__ int32 slope_of(const int32 weight, const int apart) {
    return min(int64(weight) * apart, int64(NARROW));
}

// Whether the young site, which lies after the old one, is strictly the nearer to voxel `i`.
template <Kind KIND, class T>
__device__ __forceinline__ bool wins(const Site<T> old, const Site<T> young, const int i, const T weight) {
    const int from_old = i - old.at, from_young = i - young.at, apart = young.at - old.at;
    if constexpr (KIND != Kind::EUCLIDEAN)
        return extended<KIND>(young.height, max(from_young, -from_young), weight) <
               extended<KIND>(old.height, max(from_old, -from_old), weight);
    else if constexpr (is_float<T>)
        return is_nearer(old.height, young.height, multiply(float64(apart), float64(from_old + from_young)), weight);
    else return young.height - old.height < int64(slope_of(weight, apart)) * (from_old + from_young);
}

// How many steps after the old site the young one, which lies `apart` after it, first `wins`.
template <Kind KIND, class T>
__device__ __forceinline__ int64 first_win(const T old, const T young, const int apart, const T weight) {
    if constexpr (KIND == Kind::TAXICAB) {
        const int64 lead = int64(young - old);
        return lead < -apart ? -NEVER : lead >= apart ? NEVER : (lead + apart) / 2 + 1;
    } else if constexpr (KIND == Kind::CHESSBOARD) {
        return max(young < old ? -NEVER : int64(young) + 1, min(apart - int64(old), int64(apart / 2)) + 1);
    } else if constexpr (is_float<T>) {
        const float64 gap = float64(apart), crossing = (young - old + weight * gap * gap) / (2 * weight * gap);
        const float64 bounded = min(max(crossing, float64(-NEVER)), float64(NEVER));
        const int64 whole = int64(bounded), steps = whole + (whole <= bounded);
        if (is_nearer(old, young, multiply(gap, float64(2 * steps - 2 - apart)), weight)) return steps - 1;
        return steps + !is_nearer(old, young, multiply(gap, float64(2 * steps - apart)), weight);
    } else {
        // The parabolas cross at (lead / slope + apart) / 2. Rounding down twice keeps the division to 32 bits.
        const int32 lead = young - old, sign = lead >> 31;
        const int32 quotient = int32(uint32(lead ^ sign) / uint32(slope_of(weight, apart))) ^ sign;
        return ((quotient + apart) >> 1) + 1;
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
