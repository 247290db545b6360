// Fills all boxes of a batch in one launch, and touches no other voxel.
// A thread block takes a tile, a stretch of one box in C order. It first lists the later boxes that meet its
// tile, and leaves their voxels to them, so no voxel is written twice and the order of blocks does not matter.
// A thread divides once, to find its first voxel, and then counts on with carries.
#include "common.cuh"

// Both mirror `erase.py`.
template <int RANK>
struct Box {
    int64 first_tile;
    int64 image_end;   // the boxes from the next one up to this one are in the same image
    uint64 address;    // of its first voxel
    int64 number;
    int64 start[RANK], length[RANK], stride[RANK], step[RANK];
};

// SplitMix64, as in `erase/boxes.py`. With `digits` 0, boxes are filled with values instead.
struct Noise {
    uint64 state, digits, rebias;

    __device__ __forceinline__ uint64 at(int64 number) const {
        uint64 bits = state + uint64(number + 1) * 0x9E3779B97F4A7C15;
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
        bits = (bits ^ bits >> 31) >> (64 - digits);
        return rebias && bits ? (bit_cast<uint64>(double(bits)) >> (53 - digits)) - rebias : bits;
    }
};

// A voxel's indices within a box. Past the box's end, the first axis goes on counting.
template <int RANK>
struct Position {
    int64 along[RANK];

    __device__ __forceinline__ Position(uint64 index, const int64* length) {
#pragma unroll
        for (int axis = RANK - 1; axis > 0; --axis) along[axis] = index % length[axis], index /= length[axis];
        along[0] = index;
    }

    __device__ __forceinline__ void advance(const Position& by, const int64* length) {
        bool carry = false;
#pragma unroll
        for (int axis = RANK - 1; axis >= 0; --axis) {
            along[axis] += by.along[axis] + carry;
            carry = axis && along[axis] >= length[axis];
            if (carry) along[axis] -= length[axis];
        }
    }

    __device__ __forceinline__ int64 channel(const int channel_axis, const int64* start) const {
        // A condition would be turned into an index, which moves the whole box from registers to local memory.
        int64 found = 0;
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) found |= (start[axis] + along[axis]) & -int64(axis == channel_axis);
        return found;
    }
};

// Whether `other` meets the least box around the tile from `first` to `last`.
template <int RANK>
__device__ __forceinline__ bool meets(const Box<RANK>& other, const Box<RANK>& box, const Position<RANK>& first,
                                      const Position<RANK>& last) {
    bool met = true, whole = false;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) {
        const int64 low = whole ? 0 : first.along[axis], high = whole ? box.length[axis] - 1 : last.along[axis];
        const int64 from = other.start[axis] - box.start[axis];
        met &= from <= high && low < from + other.length[axis];
        whole |= low != high;
    }
    return met;
}

template <class T, int RANK, int VOXELS>
__global__ void __launch_bounds__(256) erase(const Box<RANK>* __restrict__ boxes, const int count,
                                             const T* __restrict__ values, const uint8* __restrict__ chosen,
                                             const int64 channels, const int channel_axis, const Noise noise) {
    static_assert(VOXELS <= 32);
    __shared__ int overlapping[256], overlap_count;
    int own = 0;
    for (int end = count; end - own > 1;) {
        const int middle = own + (end - own) / 2;
        if (boxes[middle].first_tile <= blockIdx.x) own = middle;
        else end = middle;
    }
    const Box<RANK> box = boxes[own];
    const int64 tile = (blockIdx.x - box.first_tile) * 256 * VOXELS;
    const Position<RANK> start(tile + threadIdx.x, box.length), stride(256, box.length);

    uint32 hidden = 0;
    // Noise depends only on the voxel, so whichever box writes it last is right.
    if (!noise.digits && own + 1 < box.image_end) {
        const Position<RANK> first(tile, box.length), last(tile + 256 * VOXELS - 1, box.length);
        for (int64 batch = own + 1; batch < box.image_end; batch += 256) {
            if (!threadIdx.x) overlap_count = 0;
            __syncthreads();
            const int64 candidate = batch + threadIdx.x;
            if (candidate < box.image_end && meets(boxes[candidate], box, first, last))
                overlapping[atomicAdd(&overlap_count, 1)] = candidate;
            __syncthreads();
            for (int k = 0; k < overlap_count; ++k) {
                const Box<RANK>& later = boxes[overlapping[k]];
                Position<RANK> at = start;
#pragma unroll 4
                for (int turn = 0; turn < VOXELS; ++turn, at.advance(stride, box.length)) {
                    bool inside = true;
#pragma unroll
                    for (int axis = 0; axis < RANK; ++axis)
                        inside &= uint64(box.start[axis] + at.along[axis] - later.start[axis]) < uint64(later.length[axis]);
                    if (inside && chosen[overlapping[k] * channels + at.channel(channel_axis, box.start)]) hidden |= 1u << turn;
                }
            }
            __syncthreads();
        }
    }

    Position<RANK> at = start;
#pragma unroll 4
    for (int turn = 0; turn < VOXELS; ++turn, at.advance(stride, box.length)) {
        if (at.along[0] >= box.length[0]) break;
        const int64 entry = own * channels + at.channel(channel_axis, box.start);
        if ((hidden >> turn & 1) || !chosen[entry]) continue;
        int64 offset = 0, number = box.number;
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis)
            offset += at.along[axis] * box.stride[axis], number += at.along[axis] * box.step[axis];
        reinterpret_cast<T*>(box.address)[offset] = noise.digits ? T(noise.at(number)) : values[entry];
    }
}
