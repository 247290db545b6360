// CUDA's built-ins for a host compiler. No standard header is included, which keeps compiling quick.
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define memcpy __builtin_memcpy

struct Dim3 { unsigned x, y, z; };

// Defined in fibers.cpp.
extern "C" {
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;
extern unsigned char* shared_memory;
void __syncthreads();
const unsigned long long* warp_exchange(unsigned long long value);
}

template <class T> T* dynamic_shared() { return reinterpret_cast<T*>(shared_memory); }
template <class T> constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> constexpr T max(T a, T b) { return a < b ? b : a; }

inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __fma_rn(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline double __dsqrt_rn(double a) { return __builtin_sqrt(a); }
inline float __fsqrt_rn(float a) { return __builtin_sqrtf(a); }
inline double fabs(double a) { return __builtin_fabs(a); }
extern "C" { double exp(double), log(double); float expf(float), logf(float); }
#define __expf expf

// Fibers switch only at barriers and at operations on a warp.
template <class T>
T atomicAdd(T* address, T step) {
    const T old = *address;
    *address += step;
    return old;
}

template <class T>
T atomicMin(T* address, T value) {
    const T old = *address;
    *address = min(old, value);
    return old;
}

template <class T>
T atomicMax(T* address, T value) {
    const T old = *address;
    *address = max(old, value);
    return old;
}

template <class T>
T atomicOr(T* address, T value) {
    const T old = *address;
    *address |= value;
    return old;
}

template <class T>
T atomicCAS(T* address, T expected, T value) {
    const T old = *address;
    if (old == expected) *address = value;
    return old;
}

inline void __threadfence() {}
inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline int __popcll(unsigned long long word) { return __builtin_popcountll(word); }
inline int __clz(unsigned word) { return word ? __builtin_clz(word) : 32; }
inline int __clzll(unsigned long long word) { return word ? __builtin_clzll(word) : 64; }
inline int __ffs(unsigned word) { return __builtin_ffs(word); }
inline int __ffsll(unsigned long long word) { return __builtin_ffsll(word); }

inline int __syncthreads_or(int flag) {
    static int any;
    any = 0;
    __syncthreads();
    any |= flag != 0;
    __syncthreads();
    const int result = any;
    __syncthreads();
    return result;
}

// Every lane of the warp takes part, whatever the mask says.
inline unsigned long long from_lane(unsigned long long bits, int lane) { return warp_exchange(bits)[lane]; }
inline int own_lane() { return (threadIdx.y * blockDim.x + threadIdx.x) % 32; }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof(T));
    bits = from_lane(bits, lane % 32);
    memcpy(&value, &bits, sizeof(T));
    return value;
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int step) {
    return __shfl_sync(mask, value, own_lane() - (own_lane() >= step ? step : 0));
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int step) {
    return __shfl_sync(mask, value, own_lane() + (own_lane() + step < 32 ? step : 0));
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits) { return __shfl_sync(mask, value, own_lane() ^ bits); }

inline unsigned __ballot_sync(unsigned, int flag) {
    const unsigned long long* const flags = warp_exchange(flag != 0);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; ++lane) bits |= unsigned(flags[lane]) << lane;
    return bits;
}

inline int __any_sync(unsigned mask, int flag) { return __ballot_sync(mask, flag) != 0; }
inline int __all_sync(unsigned mask, int flag) { return __ballot_sync(mask, !flag) == 0; }
inline void __syncwarp() { warp_exchange(0); }

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned bits) {
    return (static_cast<unsigned long long>(high) << 32 | low) >> (bits & 31);
}

template <class Lane, bool MAXIMUM>
unsigned each_lane(unsigned a, unsigned b) {
    Lane left[4 / sizeof(Lane)], right[4 / sizeof(Lane)];
    memcpy(left, &a, 4), memcpy(right, &b, 4);
    for (unsigned k = 0; k < 4 / sizeof(Lane); ++k) left[k] = MAXIMUM ? max(left[k], right[k]) : min(left[k], right[k]);
    memcpy(&a, left, 4);
    return a;
}
#define __vminu4 each_lane<unsigned char, false>
#define __vmaxu4 each_lane<unsigned char, true>
#define __vmins4 each_lane<signed char, false>
#define __vmaxs4 each_lane<signed char, true>
#define __vminu2 each_lane<unsigned short, false>
#define __vmaxu2 each_lane<unsigned short, true>
#define __vmins2 each_lane<short, false>
#define __vmaxs2 each_lane<short, true>

// Calls a kernel with arguments given as pointers to their bytes, and reports the sizes that it expects.
template <class Function> struct Signature;
template <class... Parameters>
struct Signature<void (*)(Parameters...)> {
    static constexpr int sizes[] = {sizeof(Parameters)..., 0};

    template <class T>
    static T read(void* bytes) {
        T value;
        memcpy(&value, bytes, sizeof(T));
        return value;
    }

    template <class... Taken>
    static void call(void (*kernel)(Parameters...), void** bytes, Taken... taken) {
        if constexpr (sizeof...(Taken) == sizeof...(Parameters)) kernel(read<Parameters>(taken)...);
        else call(kernel, bytes + 1, taken..., *bytes);
    }
};

#define EXPORT_KERNEL(...)                                                                       \
    constexpr auto exported = &__VA_ARGS__;                                                      \
    using Exported = Signature<decltype(+exported)>;                                             \
    extern "C" __attribute__((visibility("default"))) void entry(void** bytes) { Exported::call(exported, bytes); } \
    extern "C" __attribute__((visibility("default"))) const int* argument_sizes() { return Exported::sizes; }
