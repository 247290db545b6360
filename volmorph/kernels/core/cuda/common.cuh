// Types and helpers for every kernel. NVRTC has no standard library, so nothing else is included.

using int8 = signed char;
using uint8 = unsigned char;
using int16 = short;
using uint16 = unsigned short;
using int32 = int;
using uint32 = unsigned int;
using int64 = long long;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;
template <class T> constexpr bool is_float = same_type<T, float32> || same_type<T, float64>;

template <class Index> struct Unsigned { using Type = uint32; };
template <> struct Unsigned<int64> { using Type = uint64; };

template <class To, class From>
__device__ __forceinline__ To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

// What one 16-byte load or store moves.
template <class T>
struct alignas(16) Vector {
    static constexpr int LENGTH = 16 / sizeof(T);
    T item[LENGTH];
};

__device__ __forceinline__ int64 thread_in_grid() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ __forceinline__ int64 threads_in_grid() { return int64(gridDim.x) * blockDim.x; }

// A grid-stride loop, in which the threads of a launch share the indices below `count`.
#define EACH(index, count) for (int64 index = thread_in_grid(); index < (count); index += threads_in_grid())

#ifdef __CUDACC__
// The shared memory whose size is given at launch.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
    extern __shared__ __align__(16) unsigned char memory[];
    return reinterpret_cast<T*>(memory);
}
#endif
