// Minimum and maximum on words of several voxels, which is what the box and chord kernels work on.
#include "arithmetic.cuh"

struct Bit {};  // a voxel of a packed mask

template <class T> struct WordFor { using Type = uint32; };
template <> struct WordFor<int64> { using Type = uint64; };
template <> struct WordFor<uint64> { using Type = uint64; };
template <> struct WordFor<float64> { using Type = uint64; };

template <class T, bool IS_MAXIMUM>
struct Extremum {
    using Value = T;
    using Word = typename WordFor<T>::Type;
    using Words = Vector<Word>;
    static constexpr bool MAXIMUM = IS_MAXIMUM;
    static constexpr int VOXEL_BITS = same_type<T, Bit> ? 1 : 8 * sizeof(T);
    static constexpr int WORD_BITS = 8 * sizeof(Word);

    static __device__ __forceinline__ Word of(Word a, Word b) {
        if constexpr (same_type<T, Bit>) return MAXIMUM ? a | b : a & b;
        else if constexpr (same_type<T, uint8>) return MAXIMUM ? __vmaxu4(a, b) : __vminu4(a, b);
        else if constexpr (same_type<T, int8>) return MAXIMUM ? __vmaxs4(a, b) : __vmins4(a, b);
        else if constexpr (same_type<T, uint16>) return MAXIMUM ? __vmaxu2(a, b) : __vminu2(a, b);
        else if constexpr (same_type<T, int16>) return MAXIMUM ? __vmaxs2(a, b) : __vmins2(a, b);
        else return bit_cast<Word>(pick<MAXIMUM>(bit_cast<T>(a), bit_cast<T>(b)));
    }

    static __device__ __forceinline__ Words of(Words a, const Words b) {
#pragma unroll
        for (int k = 0; k < Words::LENGTH; ++k) a.item[k] = of(a.item[k], b.item[k]);
        return a;
    }

    // The word that starts `bits` into `low` and goes on in `high`.
    static __device__ __forceinline__ Word straddle(Word low, Word high, int bits) {
        if constexpr (VOXEL_BITS == WORD_BITS) return low;
        else return __funnelshift_r(low, high, bits);
    }
};

template <class T> using Minimum = Extremum<T, false>;
template <class T> using Maximum = Extremum<T, true>;
