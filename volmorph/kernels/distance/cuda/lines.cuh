// How the passes of a distance field share out the lines along the middle one of three axes.
#include "common.cuh"

// The voxels of a line, which lie `inner` apart. An unsigned index makes for the shortest product.
template <class T>
struct Column {
    T* start;
    uint64 inner;

    __device__ __forceinline__ Column(T* const start, const int64 inner) : start(start), inner(inner) {}

    __device__ __forceinline__ T& operator[](const uint32 i) const { return start[i * inner]; }
};

// The voxels of a line from `first` to before `stop`. The line's voxel 0 lies at `origin` in the block.
struct Segment {
    int64 line, origin;
    int32 index, first, stop;
};

// Each line is cut into `segments`. Neighbouring items are the same segment of neighbouring lines.
struct Lines {
    int64 count, inner;
    int32 length, segment, segments, unused;

    __device__ __forceinline__ int64 items() const { return count * segments; }

    __device__ __forceinline__ Segment operator[](const int64 item) const {
        const int64 row = item / inner, column = item - row * inner, outer = row / segments;
        const int index = row - outer * segments, first = index * segment;
        return {outer * inner + column, outer * length * inner + column, index, first,
                first + min(segment, length - first)};
    }
};

// A pass may note each voxel's offset along the line to its nearest site. If not, this is the offsets' type.
struct NoOffset {};

template <class Offset> constexpr bool has_offsets = !same_type<Offset, NoOffset>;

// The offset of a voxel that has no site nearer than `far`: the least of its type.
template <class Offset> constexpr int32 NO_SITE = int32(~0u << (8 * sizeof(Offset) - 1));
