// The records of a tile's objects, in a hash table with linear probing.
//
// A warp walks down a patch of 32 rows by 32 columns. Each lane sums up in registers the object that it
// last met, and background does not interrupt that. When a lane meets another object, it and its
// neighbours with the same one pool their sums by shuffles, and one of them adds the result to the record.
// So atomic operations number a few for each object in a patch, not for each voxel or run.
//
// A second launch sums intensities and their squares, digit by digit, at the level that the extremes from the
// first one give, and a third sums intensities times coordinates if they are wanted. All atomics are on
// integers, so the order in which warps run cannot show.
#include "digits.cuh"
#include "records.cuh"

constexpr uint32 ALL_LANES = ~0u;
constexpr int SIDE = 32, ROWS_IN_FLIGHT = 8;

// The words of a record; see measure/backend.py. Those of intensity count from the end of the coordinates.
enum Word { ID, VOXELS, STARTS };
enum IntensityWord { LOW, HIGH, SUMS };

// Mirrors `objects.py`.
struct Tile {
    int rank, rows, columns, patches, words, last_slot, probes;
    int shape[64];
};

// Where a patch starts. Planes are numbered through all axes but the last two.
struct Patch { int plane, row, column; };

// The label's record, which is claimed if need be; or null, if the table is too full.
__device__ __forceinline__ int64* record_of(const uint64 label, int64* records, const Tile& tile) {
    const uint64 mixed = label * MIXER;
    const uint32 first = uint32((mixed ^ mixed >> 32) * MIXER >> 32);
#pragma unroll 1
    for (int probe = 0; probe < tile.probes; ++probe) {
        int64* const record = records + int64((first + probe) & tile.last_slot) * tile.words;
        // An id never changes, so a stale read can only be zero.
        uint64 owner = record[ID];
        if (!owner) owner = atomicCAS(reinterpret_cast<uint64*>(record + ID), uint64(0), label);
        if (!owner || owner == label) return record;
    }
    return nullptr;
}

// Bounds only move outward, so even a stale read shows when nothing is to be done.
__device__ __forceinline__ void extend(int64* low, int64* high, const int64 least, const int64 most) {
    if (least < *low) atomicMin(low, least);
    if (most > *high) atomicMax(high, most);
}

// A *summary* is what a lane knows of the object that it holds. `begin` starts an object, `take` adds a voxel,
// `merge_lane` adds the summary of the lane `step` further on, and `flush` adds the result to the record.

// The summary of an object's voxels, its box and the sums of its coordinates.
struct Geometry {
    using Value = uint8;
    static constexpr bool READS_VALUES = false;

    uint32 rows = 0;  // a bit for each that the object is in
    uint64 sums = 0;  // 16 bits each for the voxels, their rows and their columns

    __device__ __forceinline__ void begin(uint64, int64*, const Tile&) {}

    __device__ __forceinline__ void take(const int row, const int lane, Value) {
        rows |= 1u << row;
        sums += uint64(lane) << 32 | uint32(row << 16 | 1);
    }

    __device__ __forceinline__ void merge_lane(const int step, const bool wanted) {
        const uint32 other_rows = __shfl_down_sync(ALL_LANES, rows, step);
        const uint64 other_sums = __shfl_down_sync(ALL_LANES, sums, step);
        if (wanted) rows |= other_rows, sums += other_sums;
    }

    __device__ __forceinline__ void flush(int64* record, const Tile& tile, const Patch patch, const int first,
                                          const int end) const {
        const int64 voxels = sums & 0xffff;
        const auto along = [&](const int axis, const int origin, const int start, const int stop, const int sum) {
            int64* const word = record + STARTS + axis;
            extend(word, word + tile.rank, origin + start, origin + stop);
            increase(word + 2 * tile.rank, voxels * origin + sum);
        };
        increase(record + VOXELS, voxels);
        along(tile.rank - 1, patch.column, first, end, int(sums >> 32));
        if (tile.rank > 1) along(tile.rank - 2, patch.row, __ffs(rows) - 1, SIDE - __clz(rows), uint32(sums) >> 16);
#pragma unroll 1
        for (int axis = tile.rank - 3, plane = patch.plane; axis >= 0; plane /= tile.shape[axis--])
            along(axis, plane % tile.shape[axis], 0, 1, 0);
    }
};

// Intensities as the keys of their 64-bit dtype; see core/sort_keys.py.
template <class T>
struct Keys {
    static __device__ __forceinline__ int64 flipped(const int64 bits) { return bits ^ (bits >> 63 & MOST_KEY); }

    static __device__ __forceinline__ int64 of(const T value) {
        if constexpr (is_float<T>) return flipped(bit_cast<int64>(convert<double>(value)));
        else return int64(value) ^ (same_type<T, uint64> ? ~MOST_KEY : 0);
    }

    static __device__ __forceinline__ int level(const int64 key) { return level_of(bit_cast<double>(flipped(key))); }
};

// The geometry, and the extremes of intensity.
template <class T>
struct Range : Geometry {
    using Value = T;
    static constexpr bool READS_VALUES = true;

    int64 low = MOST_KEY, high = ~MOST_KEY;

    __device__ __forceinline__ void take(const int row, const int lane, const T value) {
        Geometry::take(row, lane, 0);
        const int64 key = Keys<T>::of(value);
        low = min(low, key), high = max(high, key);
    }

    __device__ __forceinline__ void merge_lane(const int step, const bool wanted) {
        Geometry::merge_lane(step, wanted);
        const int64 other_low = __shfl_down_sync(ALL_LANES, low, step);
        const int64 other_high = __shfl_down_sync(ALL_LANES, high, step);
        if (wanted) low = min(low, other_low), high = max(high, other_high);
    }

    __device__ __forceinline__ void flush(int64* record, const Tile& tile, const Patch patch, const int first,
                                          const int end) const {
        Geometry::flush(record, tile, patch, first, end);
        int64* const words = record + STARTS + 3 * tile.rank;
        extend(words + LOW, words + HIGH, low, high);
    }
};

// What sums of intensities share: floats are scaled to the level of their object. They follow `Range`.
template <class T>
struct Levelled {
    using Value = T;
    static constexpr bool READS_VALUES = true;

    double scale = 0;

    __device__ __forceinline__ void begin(const uint64 label, int64* records, const Tile& tile) {
        if constexpr (is_float<T>) {
            const int64* const record = record_of(label, records, tile);
            if (!record) return;
            const int64* const words = record + STARTS + 3 * tile.rank;
            scale = scale_at(max(Keys<T>::level(words[LOW]), Keys<T>::level(words[HIGH])));
        }
    }
};

// The sums of intensities and of their squares.
template <class T>
struct Moments : Levelled<T> {
    static constexpr int DIGITS = digit_count<T>;

    DigitSum<DIGITS> total = {};
    DigitSum<2 * DIGITS> squares = {};

    __device__ __forceinline__ void take(int, int, const T value) {
        if constexpr (is_float<T>) {
            // The first digit of a square counts 2^32.
            const double scaled = multiply(convert<double>(value), this->scale), lowered = multiply(scaled, 0x1p-32);
            const double square = multiply(lowered, scaled);
            total.add_float(scaled), squares.add_float(square);
            if constexpr (same_type<T, float64>) squares.add_float(__fma_rn(lowered, scaled, -square));
        } else {
            total.add_integer(value);
            const uint64 size = !same_type<T, uint64> && int64(value) < 0 ? 0 - uint64(value) : uint64(value);
            const uint64 upper = size >> DIGIT, lower = size & DIGIT_MASK;
            squares.add_integer(lower * lower);
            if constexpr (DIGITS == 2) {
                squares.digit[0] += upper * upper >> DIGIT;
                squares.digit[1] += (upper * upper & DIGIT_MASK) + 2 * (upper * lower >> DIGIT);
                squares.digit[2] += 2 * (upper * lower & DIGIT_MASK);
            }
        }
    }

    __device__ __forceinline__ uint64& word(const int k) { return k < DIGITS ? total.digit[k] : squares.digit[k - DIGITS]; }

    __device__ __forceinline__ void merge_lane(const int step, const bool wanted) {
#pragma unroll
        for (int k = 0; k < 3 * DIGITS; ++k) {
            const uint64 other = __shfl_down_sync(ALL_LANES, word(k), step);
            if (wanted) word(k) += other;
        }
    }

    __device__ __forceinline__ void flush(int64* record, const Tile& tile, Patch, int, int) {
#pragma unroll
        for (int k = 0; k < 3 * DIGITS; ++k)
            if (word(k)) increase(record + STARTS + 3 * tile.rank + SUMS + k, int64(word(k)));
    }
};

// The sums of intensities times each coordinate.
template <class T>
struct Weighted : Levelled<T> {
    static constexpr int DIGITS = digit_count<T>;
    enum Factor { ONE, ROW, COLUMN };

    uint64 sums[3][DIGITS] = {};  // of each digit times each factor, within the patch

    __device__ __forceinline__ void take(const int row, const int lane, const T value) {
        DigitSum<DIGITS> cut = {};
        if constexpr (is_float<T>) cut.add_float(multiply(convert<double>(value), this->scale));
        else cut.add_integer(value);
#pragma unroll
        for (int k = 0; k < DIGITS; ++k)
            sums[ONE][k] += cut.digit[k], sums[ROW][k] += cut.digit[k] * row, sums[COLUMN][k] += cut.digit[k] * lane;
    }

    __device__ __forceinline__ void merge_lane(const int step, const bool wanted) {
#pragma unroll
        for (int k = 0; k < 3 * DIGITS; ++k) {
            const uint64 other = __shfl_down_sync(ALL_LANES, sums[k / DIGITS][k % DIGITS], step);
            if (wanted) sums[k / DIGITS][k % DIGITS] += other;
        }
    }

    __device__ __forceinline__ void flush(int64* record, const Tile& tile, const Patch patch, int, int) const {
        int64* const words = record + STARTS + 3 * tile.rank + SUMS + 3 * DIGITS;
#pragma unroll 1
        for (int axis = tile.rank - 1, plane = patch.plane; axis >= 0; --axis) {
            const int from_last = tile.rank - 1 - axis;
            const uint64 origin = from_last == 0 ? patch.column : from_last == 1 ? patch.row : plane % tile.shape[axis];
            if (from_last > 1) plane /= tile.shape[axis];
#pragma unroll
            for (int k = 0; k < DIGITS; ++k) {
                const uint64 within = from_last == 0 ? sums[COLUMN][k] : from_last == 1 ? sums[ROW][k] : 0;
                const int64 lower = int64((sums[ONE][k] & DIGIT_MASK) * origin + within);
                const int64 upper = int64(uint64(int64(sums[ONE][k]) >> DIGIT) * origin) + (lower >> DIGIT);
                int64* const word = words + 2 * DIGITS * axis + k;
                if (lower & DIGIT_MASK) increase(word, lower & DIGIT_MASK);
                if (upper) increase(word + DIGITS, upper);
            }
        }
    }
};

// Sets `full` and gives up if some label finds no slot.
template <class Label, class Summary>
__global__ void __launch_bounds__(256) add_objects(const Label* __restrict__ labels,
                                                   const typename Summary::Value* __restrict__ values,
                                                   const Tile tile, int64* records, volatile int* full) {
    const int lane = threadIdx.x % SIDE, number = int(thread_in_grid() / SIDE);
    if (__any_sync(ALL_LANES, number >= tile.patches || *full)) return;
    const int across = (tile.columns + SIDE - 1) / SIDE, down = (tile.rows + SIDE - 1) / SIDE;
    const Patch patch = {number / across / down, number / across % down * SIDE, number % across * SIDE};
    const int height = min(SIDE, tile.rows - patch.row);
    const bool inside = patch.column + lane < tile.columns;
    const int64 top = (int64(patch.plane) * tile.rows + patch.row) * tile.columns + patch.column + (inside ? lane : 0);

    Label held = 0;
    Summary summary;
    // Empties each stretch of lanes that hold one label, if one of them is `due`.
    const auto release = [&](const uint32 due) {
        const Label left = Label(__shfl_up_sync(ALL_LANES, held + 0u, 1));
        const uint32 heads = __ballot_sync(ALL_LANES, lane == 0 || left != held), later = ~1u << lane;
        const int first = SIDE - 1 - __clz(heads & ~later), end = heads & later ? __ffs(heads & later) - 1 : SIDE;
        const bool leaving = held && (due & ALL_LANES << first & ALL_LANES >> (SIDE - end));
        for (int step = 1; __any_sync(ALL_LANES, leaving && step < end - first); step *= 2)
            summary.merge_lane(step, leaving && lane + step < end);
        if (leaving && lane == first) {
            if (int64* const record = record_of(held, records, tile)) summary.flush(record, tile, patch, first, end);
            else *full = 1;
        }
        if (leaving) held = 0, summary = Summary();
    };

#pragma unroll 1
    for (int row = 0; row < height; row += ROWS_IN_FLIGHT) {
        Label ids[ROWS_IN_FLIGHT];
        typename Summary::Value intensities[ROWS_IN_FLIGHT] = {};
#pragma unroll
        for (int k = 0; k < ROWS_IN_FLIGHT; ++k) {
            const int64 at = top + int64(min(row + k, height - 1)) * tile.columns;
            ids[k] = labels[at];
            if constexpr (Summary::READS_VALUES) intensities[k] = values[at];
        }
        // Rows move up through the registers, since a copy of `release` for each would crowd the instruction cache.
#pragma unroll 1
        for (int current = row; current < min(row + ROWS_IN_FLIGHT, height); ++current) {
            const Label label = inside ? ids[0] : Label(0);
            if (const uint32 due = __ballot_sync(ALL_LANES, label && held && label != held)) release(due);
            if (label && !held) held = label, summary.begin(label, records, tile);
            if (label) summary.take(current, lane, intensities[0]);
#pragma unroll
            for (int k = 1; k < ROWS_IN_FLIGHT; ++k) ids[k - 1] = ids[k], intensities[k - 1] = intensities[k];
        }
    }
    release(ALL_LANES);
}
