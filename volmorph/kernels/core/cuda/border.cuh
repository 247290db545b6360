// What lies beyond the edge of a block. The twin of `core/border.py`.
#include "common.cuh"

enum Mode : int { IGNORE, CONSTANT, NEAREST, REFLECT, MIRROR, WRAP };

// Which voxel of an axis stands at `position`; -1 for none.
__device__ __forceinline__ int64 source_index(int64 position, int64 length, Mode mode) {
    if (uint64(position) < uint64(length)) return position;
    if (mode <= CONSTANT) return -1;
    if (mode == NEAREST || length == 1) return position < 0 ? 0 : length - 1;
    const int64 period = mode == WRAP ? length : mode == REFLECT ? 2 * length : 2 * length - 2;
    if (position < 0) position += period;
    else if (position >= period) position -= period;
    if (uint64(position) >= uint64(period)) position = (position % period + period) % period;
    return position < length ? position : period - position - (mode == REFLECT);
}
