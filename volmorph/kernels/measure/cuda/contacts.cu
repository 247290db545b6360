// The records of the pairs of labels in a tile, in a hash table with linear probing.
//
// A thread block takes a brick of 8 x 16 x 32 cells, and each thread walks through the planes, keeping half of
// its cell in registers. The corners of a label are a byte, which a table turns into the steps that start or
// end there; two such sets, intersected, are all transitions between two labels. They are summed in a small hash
// table in shared memory, so global atomics number a few for each pair in a brick.
//
// A slot is claimed by one compare-and-swap, although a key has three words: the slot holds a *witness*, the
// places of a voxel of either label, from which the ids and the entry can be read. All atomics are on
// integers, so the order in which threads run cannot show.
#include "corner_pairs.cuh"
#include "records.cuh"

// The words of a record; see measure/contacts.py. The first holds the witness until `name_pairs` has run.
enum Word { ENTRY, LOW, HIGH, RADIUS, PLACES, FIRST_COUNT = 16, WORDS = 24 };
// In shared memory, the nine sums of places follow the counts.
constexpr int COUNTS = 16, SUMS = COUNTS + 9;
constexpr int PLANES = 8, ROWS = 16, COLUMNS = 32, THREADS = ROWS * COLUMNS, NEAR_SLOTS = 128, NEAR_PROBES = 8;
constexpr int64 NO_RADIUS = ~MOST_KEY;

// Mirrors `contacts.py`. Lengths include the halo, and `start` is where the first voxel lies in the volume.
struct Tile {
    int64 start[3];
    int length[3], halo[3], bricks[3];
    int with_distances, with_objects, last_slot, probes, unused;
};

template <class Label>
struct Pair {
    Label low, high;
    uint64 witness;  // never 0
    uint32 first, size;  // of the voxels of its entry

    // Where its search starts. Only the highest bits of a product depend on all bits of the ids.
    __device__ __forceinline__ uint32 first_of(const uint32 slots) const {
        const uint64 mixed = (low + first * MIXER) * MIXER;
        return uint32((((mixed << 32 | mixed >> 32) + high) * MIXER >> 32) * slots >> 32);
    }

    // Whether a slot is this pair's, which claims it if it is free. An owner never changes, so a stale read can only be 0.
    __device__ __forceinline__ bool owns(uint64* slot, const Label* __restrict__ labels) const {
        uint64 owner = *slot;
        if (!owner && !(owner = atomicCAS(slot, uint64(0), witness))) return true;
        return uint32(owner) - first < size && labels[uint32(owner)] == high && labels[~owner >> 32] == low;
    }

    // Returns its record, or null if the table is too full.
    __device__ __forceinline__ int64* record(int64* records, const Label* __restrict__ labels, const Tile& tile) const {
#pragma unroll 1
        for (uint32 probe = 0, slot = first_of(tile.last_slot + 1); probe < uint32(tile.probes); ++probe, ++slot) {
            int64* const found = records + int64(slot & tile.last_slot) * WORDS;
            if (owns(reinterpret_cast<uint64*>(found), labels)) return found;
        }
        return nullptr;
    }
};

__device__ __forceinline__ uint64 witness_of(const uint32 low, const uint32 high) { return uint64(~low) << 32 | high; }

__device__ __forceinline__ uint32* counts_of(int64* record) { return reinterpret_cast<uint32*>(record + FIRST_COUNT); }

// Radii are held with their sign bit flipped, so that a table of zeros is empty.
__device__ __forceinline__ void widen(uint64* word, const uint64 radius) {
    if (radius > *word) atomicMax(word, radius);
}

// The sort key of the lesser of two floats, from their bits. If one is NaN, it is the greatest key.
__device__ __forceinline__ int64 lesser(const int64 a, const int64 b) {
    if (max(a & MOST_KEY, b & MOST_KEY) > int64(0x7ff) << 52) return MOST_KEY;
    return min(a ^ (a >> 63 & MOST_KEY), b ^ (b >> 63 & MOST_KEY));
}

template <class Label>
__device__ __forceinline__ int holding(const Label (&corners)[8], const Label label) {
    int bits = 0;
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) bits |= (corners[corner] == label) << corner;
    return bits;
}

// `records` starts as zeros. Sets `full` and gives up if some pair finds no slot.
template <class Label>
__global__ void __launch_bounds__(THREADS) add_contacts(const Label* __restrict__ labels, const int64* __restrict__ distances,
                                                        const Tile tile, int64* records, volatile int* full) {
    __shared__ uint64 owners[NEAR_SLOTS], radii[NEAR_SLOTS];
    __shared__ uint32 sums[NEAR_SLOTS][SUMS];
    // For a set of corners: in the lower half a bit for each step that starts there, in the upper for each that ends there.
    __shared__ uint32 steps_at[256];

    const int thread = threadIdx.x;
    if (thread < NEAR_SLOTS) owners[thread] = radii[thread] = 0;
    for (int word = thread; word < NEAR_SLOTS * SUMS; word += THREADS) sums[word / SUMS][word % SUMS] = 0;
    if (thread < 256) {
        uint32 bits = 0;
#pragma unroll
        for (int step = 0; step < STEPS; ++step)
            bits |= ((thread >> corner_from(step) & 1) | (thread >> corner_to(step) & 1) << 16) << step;
        steps_at[thread] = bits;
    }
    if (__syncthreads_or(*full)) return;

    const int row = tile.length[2], plane = row * tile.length[1], size = plane * tile.length[0];
    const int across = blockIdx.x / tile.bricks[2], down = across / tile.bricks[1], first = down / tile.bricks[0] * size;
    const int z0 = tile.halo[0] + down % tile.bricks[0] * PLANES, y0 = tile.halo[1] + across % tile.bricks[1] * ROWS;
    const int x0 = tile.halo[2] + blockIdx.x % tile.bricks[2] * COLUMNS, y = y0 + thread / COLUMNS, x = x0 + thread % COLUMNS;
    const auto offset = [&](const int corner) { return (corner >> 2) * plane + (corner >> 1 & 1) * row + (corner & 1); };
    const auto origin = [&](const int axis) { return axis == 0 ? tile.start[0] + z0 : axis == 1 ? tile.start[1] + y0 : tile.start[2] + x0; };

    // `counts` has a bit for each count. A pair that finds no slot in shared memory goes straight to its record.
    const auto add = [&](const Pair<Label> pair, const uint32 counts, const uint64 radius, const int z) {
        uint32 slot = pair.first_of(NEAR_SLOTS);
        int probe = 0;
        while (probe < NEAR_PROBES && !pair.owns(owners + slot, labels)) ++probe, slot = (slot + 1) % NEAR_SLOTS;
        int64* const record = probe < NEAR_PROBES ? nullptr : pair.record(records, labels, tile);
        if (probe == NEAR_PROBES && !record) {
            *full = 1;
            return;
        }
        for (uint32 left = counts; left; left &= left - 1) {
            const int count = __ffs(left) - 1;
            if (record) atomicAdd(counts_of(record) + count, 1u);
            else atomicAdd(&sums[slot][count], 1u);
            if (count >= 3) continue;
#pragma unroll
            for (int axis = 0; axis < 3; ++axis) {
                const uint32 index = axis == 0 ? z - z0 : axis == 1 ? y - y0 : x - x0;
                if (record) increase(record + PLACES + 4 * count + axis, origin(axis) + index);
                else atomicAdd(&sums[slot][COUNTS + 3 * count + axis], index);
            }
        }
        widen(record ? reinterpret_cast<uint64*>(record + RADIUS) : radii + slot, radius);
    };

    if (y < tile.length[1] && x < row) {
        Label corners[8] = {};
#pragma unroll 1
        for (int z = max(z0 - 1, 0); z < min(z0 + PLANES, tile.length[0]); ++z) {
            const int at = first + z * plane + y * row + x;
#pragma unroll
            for (int corner = 0; corner < 4; ++corner) {
                corners[corner + 4] = corners[corner];
                corners[corner] = (y || corner < 2) && (x || corner % 2 == 0) ? labels[at - offset(corner)] : Label(0);
            }
            const int of_own = holding(corners, corners[0]);
            if (z < z0 || of_own == 255) continue;
            // The first voxel of an object has none of its own across a face before it.
            if (tile.with_objects && corners[0] && !(of_own & 0b10110))
                add({corners[0], corners[0], witness_of(at, at), uint32(first), uint32(size)}, 0, 0, z);
#pragma unroll 1
            for (int left = 255 ^ holding(corners, Label(0)); left;) {
                const int at_a = at - offset(__ffs(left) - 1);
                const Label a = labels[at_a];
                const int of_a = holding(corners, a);
                left ^= of_a;
#pragma unroll 1
                for (int others = left; others;) {
                    const int at_b = at - offset(__ffs(others) - 1);
                    const Label b = labels[at_b];
                    const int of_b = holding(corners, b);
                    others ^= of_b;
                    const uint32 onward = steps_at[of_a] & steps_at[of_b] >> 16, back = steps_at[of_b] & steps_at[of_a] >> 16;
                    if (!(onward | back)) continue;
                    int64 radius = NO_RADIUS;
#pragma unroll
                    for (int axis = 0; axis < 3; ++axis)
                        if (tile.with_distances && (onward | back) >> axis & 1)
                            radius = max(radius, lesser(distances[at], distances[at - offset(4 >> axis)]));
                    const uint64 witness = a < b ? witness_of(at_a, at_b) : witness_of(at_b, at_a);
                    add({a < b ? a : b, a < b ? b : a, witness, uint32(first), uint32(size)},
                        onward | back | ((a < b ? onward : back) & 7) << STEPS, uint64(radius ^ NO_RADIUS), z);
                }
            }
        }
    }
    __syncthreads();

    // Four threads share the sums of each slot.
    const int slot = thread / 4;
    const uint64 witness = owners[slot];
    if (!witness) return;
    const Pair<Label> pair = {labels[~witness >> 32], labels[uint32(witness)], witness, uint32(first), uint32(size)};
    int64* const record = pair.record(records, labels, tile);
    if (!record) {
        *full = 1;
        return;
    }
    if (thread % 4 == 0) widen(reinterpret_cast<uint64*>(record + RADIUS), radii[slot]);
    for (int word = thread % 4; word < SUMS; word += 4) {
        const uint32 sum = sums[slot][word];
        const int face = (word - COUNTS) / 3, axis = (word - COUNTS) % 3;
        if (word < COUNTS && sum) atomicAdd(counts_of(record) + word, sum);
        if (word >= COUNTS && sums[slot][face]) increase(record + PLACES + 4 * face + axis, sum + sums[slot][face] * origin(axis));
    }
}

// Replaces each record's witness by its ids and the number of its entry in the tile.
template <class Label>
__global__ void __launch_bounds__(256) name_pairs(const Label* __restrict__ labels, int64* records, const int64 count,
                                                  const int64 size) {
    for (int64 number = thread_in_grid(); number < count; number += threads_in_grid()) {
        int64* const record = records + number * WORDS;
        const uint64 witness = record[ENTRY];
        record[ENTRY] = uint32(witness) / size;
        record[LOW] = labels[~witness >> 32], record[HIGH] = labels[uint32(witness)];
        record[RADIUS] ^= NO_RADIUS;
    }
}
