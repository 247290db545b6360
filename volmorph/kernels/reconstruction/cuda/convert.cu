// Converts a block's values to the padded keys of `seed_and_mask.py` and back, in one pass each way. A thread
// takes a place in the padded array, so that gaps are filled in the same pass.
#include "convert.cuh"

// Mirrors `convert.py`.
struct Frame {
    static constexpr int MOST_AXES = 64;
    int64 size, margin, axes;
    int64 length[MOST_AXES], padded[MOST_AXES];

    // The index in C order, counting only the axes whose bits are `counted`, of the voxel at a place; or -1 for a
    // gap. Division is several times quicker in 32 bits.
    template <class Index, class Count = typename Unsigned<Index>::Type>
    __device__ __forceinline__ int64 voxel_at(const int64 place, const uint64 counted = ~0ull) const {
        Count rest = place - margin, voxel = 0, stride = 1;
        bool inside = place >= margin;
        for (int axis = axes - 1; axis > 0; --axis) {
            const Count outer = rest / Count(padded[axis]), position = rest - outer * Count(padded[axis]);
            inside &= position < Count(length[axis]);
            if (!(~counted >> axis & 1)) voxel += position * stride, stride *= Count(length[axis]);
            rest = outer;
        }
        return inside && rest < Count(length[0]) ? int64(voxel + (counted & 1 ? rest * stride : 0)) : -1;
    }
};

template <class T> __device__ __forceinline__ uint32 folded(T key) { return uint32(key) + uint32(int64(key) >> 32); }

// `seen` starts at the lowest key. It gets the inverted least and the greatest key of the mask, then the
// same of the seed, and last a checksum in its low 32 bits.
template <class T, class Wide, class Index>
__global__ void __launch_bounds__(256) to_keys(const T* __restrict__ seed, const T* __restrict__ mask,
                                               T* __restrict__ level, T* __restrict__ ceiling,
                                               const __grid_constant__ Frame frame, const T flip, const T bias,
                                               Wide* seen) {
    T ends[4] = {LOWEST<T>, LOWEST<T>, LOWEST<T>, LOWEST<T>};
    uint32 total = 0;
#pragma unroll 4
    EACH(place, frame.size) {
        const int64 voxel = frame.voxel_at<Index>(place);
        const bool inside = voxel >= 0;
        // A gap reads the first voxel, which moves no extreme.
        T start = seed[inside ? voxel : 0], limit = mask[inside ? voxel : 0];
        start ^= bias ^ (start < 0 ? flip : 0), limit ^= bias ^ (limit < 0 ? flip : 0);
        level[place] = inside ? lower(start, limit) : LOWEST<T>;
        ceiling[place] = inside ? limit : LOWEST<T>;
        ends[0] = higher(ends[0], T(~limit)), ends[1] = higher(ends[1], limit);
        ends[2] = higher(ends[2], T(~start)), ends[3] = higher(ends[3], start);
        total += inside ? folded(start) + 3 * folded(limit) : 0;
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) lift(seen + k, Wide(ends[k]));
    atomicAdd(reinterpret_cast<uint32*>(seen + 4), total);
}

template <class T, class Index>
__global__ void __launch_bounds__(256) from_keys(const T* __restrict__ level, T* __restrict__ bits,
                                                 const __grid_constant__ Frame frame, const T flip, const T bias) {
    EACH(place, frame.size) {
        const int64 voxel = frame.voxel_at<Index>(place);
        const T key = level[place] ^ bias;
        if (voxel >= 0) bits[voxel] = key ^ (key < 0 ? flip : 0);
    }
}

// `seen` starts at the lowest key, and gets the inverted least and the greatest key of each entry along the axes
// whose bits are in `batch`. A warp takes one stretch of places, so its lanes mostly stay in one entry, and keep
// their extremes in registers until one of them leaves it.
template <class T, class Wide, class Index>
__global__ void __launch_bounds__(256) key_ranges(const T* __restrict__ ceiling, const __grid_constant__ Frame frame,
                                                  const uint64 batch, Wide* seen) {
    const int lane = threadIdx.x % 32;
    const int64 stretch = (frame.size + threads_in_grid() - 1) / threads_in_grid() * 32;
    const int64 start = thread_in_grid() / 32 * stretch, stop = min(start + stretch, frame.size);
    Index held = -1;
    Wide ends[2] = {LOWEST<T>, LOWEST<T>};
    const auto flush = [&] {
        const uint32 holding = __ballot_sync(~0u, held >= 0);
        if (!holding) return;
        const Index common = __shfl_sync(~0u, held, __ffs(holding) - 1);
        // If all lanes hold one entry, a single lane writes for them, since atomics on one address queue.
        if (__all_sync(~0u, held < 0 || held == common)) {
            for (int step = 16; step; step /= 2)
                for (int k = 0; k < 2; ++k) ends[k] = higher(ends[k], __shfl_down_sync(~0u, ends[k], step));
            held = lane ? -1 : common;
        }
        for (int k = 0; k < 2; ++k) {
            if (held >= 0) lift(seen + 2 * int64(held) + k, ends[k]);
            ends[k] = LOWEST<T>;
        }
        held = -1;
    };
    // The frame is a whole number of warps.
    for (int64 place = start + lane; place < stop; place += 32) {
        const T key = ceiling[place];
        const Index entry = frame.voxel_at<Index>(place, batch);
        if (__any_sync(~0u, entry >= 0 && held >= 0 && entry != held)) flush();
        if (entry >= 0) held = entry, ends[0] = higher(ends[0], Wide(T(~key))), ends[1] = higher(ends[1], Wide(key));
    }
    flush();
}
