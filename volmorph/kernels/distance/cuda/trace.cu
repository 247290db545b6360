// Finds each voxel's nearest site from the offsets that the passes of its field noted.
//
// The last pass's offset leads to the voxel whose value that pass took, the offset of the pass before leads on
// from there, and so on. So passes carry no loads, and the reads here lie near each other: neighbours mostly
// share their site. A thread follows VOXELS voxels at once, since each read waits for the one before.
#include "lines.cuh"

// The strides are those of the passes' axes, in the order of the passes, whose offsets lie `pitch` apart.
struct Trail {
    int64 size, pitch, passes, stride[8];
};

// Calls `visit` with each of this thread's voxels and the position of its site, or -1.
template <class Index, class Offset, class Visit>
__device__ __forceinline__ void for_each_site(const Offset* __restrict__ offsets, const Trail& trail, Visit visit) {
    constexpr int VOXELS = 4;
    const int64 step = threads_in_grid() * VOXELS;
    for (int64 first = int64(blockIdx.x) * 256 * VOXELS + threadIdx.x; first < trail.size; first += step) {
        Index at[VOXELS];
#pragma unroll
        for (int k = 0; k < VOXELS; ++k) at[k] = first + 256 * k < trail.size ? first + 256 * k : -1;
        for (int pass = int(trail.passes) - 1; pass >= 0; --pass) {
            const Offset* const plane = offsets + pass * trail.pitch;
            int found[VOXELS];
#pragma unroll
            for (int k = 0; k < VOXELS; ++k) found[k] = at[k] < 0 ? NO_SITE<Offset> : plane[at[k]];
#pragma unroll
            for (int k = 0; k < VOXELS; ++k)
                at[k] = found[k] == NO_SITE<Offset> ? -1 : at[k] + found[k] * Index(trail.stride[pass]);
        }
#pragma unroll
        for (int k = 0; k < VOXELS; ++k)
            if (first + 256 * k < trail.size) visit(first + 256 * k, at[k]);
    }
}

template <class Offset, class Index, class Load>
__global__ void __launch_bounds__(256) trace_loads(const Offset* __restrict__ offsets,
                                                   const __grid_constant__ Trail trail, const Load* __restrict__ loads,
                                                   Load* __restrict__ out, const Load missing) {
    for_each_site<Index>(offsets, trail, [&](const int64 voxel, const Index site) {
        out[voxel] = site < 0 ? missing : loads[site];
    });
}

template <int RANK>
struct Shape {
    int64 length[RANK];
};

// Writes a position as an index for each axis, `size` apart. -1 stays -1.
template <class Index, int RANK>
__device__ __forceinline__ void write_indices(const Index position, const Shape<RANK>& shape, const int64 size,
                                              int32* __restrict__ out) {
    using Whole = typename Unsigned<Index>::Type;
    Whole rest = position;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; --axis) {
        const Whole outer = axis ? rest / Whole(shape.length[axis]) : 0;
        out[axis * size] = position < 0 ? -1 : int32(rest - outer * Whole(shape.length[axis]));
        rest = outer;
    }
}

template <class Offset, class Index, int RANK>
__global__ void __launch_bounds__(256) trace_indices(const Offset* __restrict__ offsets,
                                                     const __grid_constant__ Trail trail, const Shape<RANK> shape,
                                                     int32* __restrict__ out) {
    for_each_site<Index>(offsets, trail, [&](const int64 voxel, const Index site) {
        write_indices(site, shape, trail.size, out + voxel);
    });
}

// For positions that were found in another way.
template <class Index, int RANK>
__global__ void __launch_bounds__(256) as_indices(const Index* __restrict__ positions, const int64 size,
                                                  const Shape<RANK> shape, int32* __restrict__ out) {
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid())
        write_indices(positions[at], shape, size, out + at);
}
