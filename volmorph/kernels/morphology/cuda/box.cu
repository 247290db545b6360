// The extremum over a box.
//
// `box` does all three axes in one pass over memory. Along a row, a thread doubles the window's length
// in registers, in log2(width) steps; along the planes it keeps the last DEPTH values in registers; across
// rows it reads its neighbours' from shared memory.
//
// `long_box` does one axis for a window of any length. A thread makes RUN neighbouring results from their
// common middle, a suffix and a prefix (van Herk, "A fast algorithm for local minimum and maximum filters on
// rectangular and octagonal kernels", 1992), at (length + RUN - 1) / RUN reads each, most from the cache.
#include "extremum.cuh"
#include "march.cuh"

// The vectors of a row that a window of BEFORE + 1 + AFTER voxels touches.
template <class Op, int BEFORE, int AFTER>
struct Neighbourhood {
    using Words = typename Op::Words;
    static constexpr int LEFT = (BEFORE * Op::VOXEL_BITS + 127) / 128;
    static constexpr int RIGHT = (AFTER * Op::VOXEL_BITS + 127) / 128;
    static constexpr int LENGTH = (LEFT + 1 + RIGHT) * Words::LENGTH;
    typename Op::Word word[LENGTH];

    __device__ __forceinline__ Neighbourhood(const Marcher<Words>& marcher, int plane) {
#pragma unroll
        for (int aside = -LEFT; aside <= RIGHT; ++aside) {
            const Words vector = marcher.read(plane, aside);
#pragma unroll
            for (int k = 0; k < Words::LENGTH; ++k) word[(aside + LEFT) * Words::LENGTH + k] = vector.item[k];
        }
    }

    // Words that would need more than was read are wrong, but unused, and the compiler drops them.
    __device__ __forceinline__ typename Op::Word from_bit(int bit) const {
        const int k = min(bit / Op::WORD_BITS, LENGTH - 1), rest = bit % Op::WORD_BITS;
        return rest ? Op::straddle(word[k], word[min(k + 1, LENGTH - 1)], rest) : word[k];
    }

    // Each voxel holds the extremum of the HAVE voxels from it on.
    template <int HAVE = 1>
    __device__ __forceinline__ Words extremum() {
        constexpr int MISSING = BEFORE + 1 + AFTER - HAVE, STEP = HAVE < MISSING ? HAVE : MISSING;
        if constexpr (MISSING > 0) {
#pragma unroll
            for (int k = 0; k < LENGTH; ++k)
                word[k] = Op::of(word[k], from_bit(k * Op::WORD_BITS + STEP * Op::VOXEL_BITS));
            return extremum<HAVE + STEP>();
        } else {
            Words result;
#pragma unroll
            for (int k = 0; k < Words::LENGTH; ++k)
                result.item[k] = from_bit(LEFT * 128 - BEFORE * Op::VOXEL_BITS + k * Op::WORD_BITS);
            return result;
        }
    }
};

template <class Op, int DEPTH, int HEIGHT, int BEFORE, int AFTER>
__global__ void __launch_bounds__(256) box(const typename Op::Words* __restrict__ in,
                                           typename Op::Words* __restrict__ out,
                                           const __grid_constant__ March march,
                                           const typename Op::Words outside) {
    using Words = typename Op::Words;
    const Marcher<Words> marcher(march, in, out, outside);
    Words* const shared = dynamic_shared<Words>() + threadIdx.y * blockDim.x + threadIdx.x;

    Words recent[DEPTH];  // recent[k] is the extremum of the last k + 1 planes
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) recent[k] = outside;
    const int ahead = march.first_plane + DEPTH - 1;
    Neighbourhood<Op, BEFORE, AFTER> next(marcher, marcher.begin + march.first_plane);

    for (int plane = marcher.begin - (DEPTH - 1); plane < marcher.end; ++plane) {
        const Words line = next.extremum();
        next = {marcher, plane + 1 < marcher.end ? plane + 1 + ahead : -1};
#pragma unroll
        for (int k = DEPTH - 1; k > 0; --k) recent[k] = Op::of(recent[k - 1], line);
        recent[0] = line;
        if (plane < marcher.begin) continue;

        Words best = recent[DEPTH - 1];
        if constexpr (HEIGHT > 1) {
            // Two buffers take turns, so one barrier a plane is enough.
            Words* const mine = shared + (plane & 1) * blockDim.x * blockDim.y;
            *mine = best;
            __syncthreads();
            if (marcher.writes) {
#pragma unroll
                for (int row = 1; row < HEIGHT; ++row) best = Op::of(best, mine[row * blockDim.x]);
            }
        }
        if (marcher.writes) marcher.result(plane) = best;
    }
}

// The block is (outer, length, inner), with `inner` in vectors. The window must be at least RUN long.
template <class Op, int RUN>
__global__ void __launch_bounds__(256) long_box(const typename Op::Words* __restrict__ in,
                                                typename Op::Words* __restrict__ out, const int length,
                                                const int64 inner, const int before, const int after,
                                                const typename Op::Words outside) {
    using Words = typename Op::Words;
    // Thread blocks that follow each other share most of their reads, which are then still in the cache.
    const uint32 groups = (length + RUN * blockDim.y - 1) / (RUN * blockDim.y);
    const uint32 columns = (inner + blockDim.x - 1) / blockDim.x;
    const int first = (blockIdx.x % groups * blockDim.y + threadIdx.y) * RUN;
    const int64 column = int64(blockIdx.x / groups % columns) * blockDim.x + threadIdx.x;
    if (first >= length || column >= inner) return;
    const int64 line = int64(blockIdx.x / groups / columns) * length * inner + column;
    const auto read = [&](int at) {
        Words value = outside;
        if (uint32(at) < uint32(length)) value = in[line + at * inner];
        return value;
    };

    Words result[RUN];
#pragma unroll
    for (int k = 0; k < RUN; ++k) result[k] = read(first - before + k);
    const int last = min(first + after, length);
#pragma unroll 8
    for (int at = max(first - before + RUN, -1); at <= last; ++at)
        result[RUN - 1] = Op::of(result[RUN - 1], read(at));
#pragma unroll
    for (int k = RUN - 2; k >= 0; --k) result[k] = Op::of(result[k], result[k + 1]);

    Words prefix = result[RUN - 1];
#pragma unroll
    for (int k = 1; k < RUN; ++k) {
        prefix = Op::of(prefix, read(first + after + k));
        result[k] = Op::of(result[k], prefix);
    }
#pragma unroll
    for (int k = 0; k < RUN; ++k)
        if (first + k < length) out[line + (first + k) * inner] = result[k];
}
