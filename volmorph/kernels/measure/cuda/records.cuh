// What the hash tables of records share, in objects.cu and contacts.cu.
#include "common.cuh"

// The greatest sort key; see core/sort_keys.py.
constexpr int64 MOST_KEY = int64(~uint64(0) >> 1);
// 2^64 over the golden ratio, for multiplicative hashing.
constexpr uint64 MIXER = 0x9E3779B97F4A7C15ull;

// CUDA has no atomic addition of signed 64-bit words, but the unsigned one gives the same bits.
__device__ __forceinline__ void increase(int64* word, const int64 step) {
    atomicAdd(reinterpret_cast<uint64*>(word), uint64(step));
}
