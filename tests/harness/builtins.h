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
}

template <class T> T* dynamic_shared() { return reinterpret_cast<T*>(shared_memory); }
template <class T> constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> constexpr T max(T a, T b) { return a < b ? b : a; }

inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }

// Fibers switch only at barriers.
template <class T>
T atomicAdd(T* address, T step) {
    const T old = *address;
    *address += step;
    return old;
}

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
