// Packing a mask into bits and back. A thread takes 16 voxels, by 16-byte accesses where rows are aligned.
#include "common.cuh"

// `groups` is the number of 16-bit groups in a packed row, padding included.
template <class T>
__global__ void __launch_bounds__(256) pack(const T* __restrict__ in, uint16* __restrict__ out, const int64 size,
                                            const int64 width, const int64 groups, const int aligned,
                                            const T magnitude) {
    for (int64 group = thread_in_grid(); group < size; group += threads_in_grid()) {
        const int64 row = group / groups, column = (group - row * groups) * 16;
        const T* const voxels = in + row * width + column;
        uint32 bits = 0;
        if (aligned && column + 16 <= width) {
#pragma unroll
            for (int part = 0; part < int(sizeof(T)); ++part) {
                if constexpr (sizeof(T) == 1) {
                    const auto words = *reinterpret_cast<const Vector<uint32>*>(voxels);
#pragma unroll
                    for (int k = 0; k < 4; ++k) {
                        // Set the top bit of each byte that is not zero; the product gathers those four bits.
                        const uint32 word = words.item[k] & magnitude * 0x01010101u;
                        const uint32 tops = (((word & 0x7f7f7f7fu) + 0x7f7f7f7fu) | word) & 0x80808080u;
                        bits |= tops * 0x00204081u >> 28 << 4 * k;
                    }
                } else {
                    const auto values = reinterpret_cast<const Vector<T>*>(voxels)[part];
#pragma unroll
                    for (int k = 0; k < Vector<T>::LENGTH; ++k)
                        bits |= uint32((values.item[k] & magnitude) != 0) << (part * Vector<T>::LENGTH + k);
                }
            }
        } else {
#pragma unroll
            for (int k = 0; k < 16; ++k)
                if (column + k < width) bits |= uint32((voxels[k] & magnitude) != 0) << k;
        }
        out[group] = bits;
    }
}

// A thread writes 16 voxels that are neighbours in memory, even where they lie in different rows.
template <bool WHOLE_GROUPS>
__global__ void __launch_bounds__(256) unpack(const uint16* __restrict__ in, uint8* __restrict__ out,
                                              const int64 size, const int64 width, const int64 groups) {
    for (int64 first = 16 * thread_in_grid(); first < size; first += 16 * threads_in_grid()) {
        int64 row = first / width, column = first - row * width;
        const int count = min(size - first, int64(16));
        uint32 bits = 0;
        if constexpr (WHOLE_GROUPS) {
            bits = in[row * groups + column / 16];
        } else {
            for (int have = 0; have < count;) {
                const int taken = min(width - column, 16 - column % 16);
                bits |= (in[row * groups + column / 16] >> column % 16 & (1u << taken) - 1) << have;
                have += taken, column += taken;
                if (column == width) column = 0, ++row;
            }
        }
        if (count == 16) {
            Vector<uint32> bytes;
#pragma unroll
            for (int k = 0; k < 4; ++k) bytes.item[k] = (bits >> 4 * k & 15) * 0x00204081u & 0x01010101u;
            *reinterpret_cast<Vector<uint32>*>(out + first) = bytes;
        } else {
            for (int k = 0; k < count; ++k) out[first + k] = bits >> k & 1;
        }
    }
}
