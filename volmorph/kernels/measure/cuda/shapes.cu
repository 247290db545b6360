// The sums of measure/shapes.py: pairs of neighbours, the Euler number, moments and extreme projections.
//
// A warp walks down a patch of 32 rows by 32 columns, with the neighbours of each lane's voxel in registers.
// Thirteen ballots turn a row's comparisons into words of bits. The warp then takes the row's runs of equal
// labels one by one, and its lanes stand for the fields of an object: lane k adds to sum k, and projects the
// run's ends onto direction k. The last few objects stay in shared memory, where each lane touches only its own
// fields. So an object costs one search and three coalesced atomic operations in a patch, all on integers.
#include "common.cuh"

constexpr uint32 ALL_LANES = ~0u;
constexpr int SIDE = 32, WARPS = 4, SLOTS = 8;
// See measure/backend.py.
constexpr int FREE = 13, PRODUCTS = 18, SHAPE_WORDS = 24, DIRECTIONS = 32;

// Mirrors `shapes.py`. Each array is by plane, row and column.
struct ShapeTile {
    uint64 sign;
    int64 patches;
    int sides[3], starts[3], lengths[3], unused;
};

struct Fields { int64 sum; int low, high; };

// The place of a key among keys[first:end].
__device__ __forceinline__ int64 number_of(const uint64 key, const uint64* __restrict__ keys, int64 first, int64 end) {
#pragma unroll 1
    while (end - first > 1) {
        const int64 middle = (first + end) >> 1;
        if (keys[middle] <= key) first = middle;
        else end = middle;
    }
    return first;
}

// A voxel with its neighbours in the row, to the west and to the east.
template <class Label>
struct Triple { Label west, middle, east; };

template <class Label>
__global__ void __launch_bounds__(WARPS * SIDE) add_shapes(const Label* __restrict__ labels, const ShapeTile tile,
                                                           const uint64* __restrict__ keys, const int64* __restrict__ firsts,
                                                           const int* __restrict__ weights, int64* sums, int* extremes) {
    __shared__ Fields held[WARPS][SLOTS][SIDE];
    const int lane = threadIdx.x % SIDE, warp = threadIdx.x / SIDE;
    if (thread_in_grid() / SIDE >= tile.patches) return;
    const int patch = int(thread_in_grid() / SIDE);
    const int across = (tile.lengths[2] + SIDE - 1) / SIDE, down = (tile.lengths[1] + SIDE - 1) / SIDE;
    const int left = patch % across * SIDE, top = patch / across % down * SIDE;
    const int z = patch / across / down % tile.lengths[0], entry = patch / across / down / tile.lengths[0];

    const auto triple = [&](const int plane, const int y) {
        const int layer = tile.starts[0] + plane, row = tile.starts[1] + y, column = tile.starts[2] + left + lane;
        const bool present = layer >= 0 && row >= 0 && row < tile.sides[1];
        const int64 at = ((int64(entry) * tile.sides[0] + layer) * tile.sides[1] + row) * tile.sides[2] + column;
        const auto read = [&](const int step) {
            return present && column + step >= 0 && column + step < tile.sides[2] ? labels[at + step] : Label(0);
        };
        return Triple<Label>{read(-1), read(0), read(1)};
    };
    // Adds the fields in a slot to the sums and extremes of its object.
    const auto flush = [&](const int slot, const Label label) {
        const int64 number = number_of(uint64(label) ^ tile.sign, keys, firsts[entry], firsts[entry + 1]);
        const Fields fields = held[warp][slot][lane];
        if (lane < SHAPE_WORDS && fields.sum) atomicAdd(reinterpret_cast<uint64*>(sums + number * SHAPE_WORDS + lane), uint64(fields.sum));
        // Bounds only move outward, so even a stale read shows when nothing is to be done.
        int* const low = extremes + number * 2 * DIRECTIONS + lane;
        if (fields.low < low[0]) atomicMin(low, fields.low);
        if (fields.high > low[DIRECTIONS]) atomicMax(low + DIRECTIONS, fields.high);
    };

    const int of_plane = weights[lane] * z, per_y = weights[DIRECTIONS + lane], per_x = weights[2 * DIRECTIONS + lane];
    Label owner = 0;  // of the slot that has this lane's number
    int next_slot = 0;
    Triple<Label> north = triple(z, top - 1), below_north = triple(z - 1, top - 1), below = triple(z - 1, top);
#pragma unroll 1
    for (int y = top; y < min(top + SIDE, tile.lengths[1]); ++y) {
        const Triple<Label> here = triple(z, y), below_south = triple(z - 1, y + 1);
        const Label label = left + lane < tile.lengths[2] ? here.middle : Label(0);
        if (uint32 waiting = __ballot_sync(ALL_LANES, label != 0)) {
            uint32 mask = 0;  // the voxels that this lane's sum counts
            const auto keep = [&](const int word, const uint32 bits) { return mask = lane == word ? bits : mask, bits; };
            const auto same = [&](const int word, const Label other) { return keep(word, __ballot_sync(ALL_LANES, other == label)); };
            // The neighbours, in the order of `crofton.steps`. A name says where one lies: in the plane below,
            // and to the north (the row before), south, west (the column before) or east.
            const uint32 b = same(0, below.middle), n = same(1, north.middle), w = same(2, here.west);
            const uint32 bn = same(3, below_north.middle), bw = same(4, below.west), be = same(5, below.east);
            const uint32 bs = same(6, below_south.middle), nw = same(7, north.west), ne = same(8, north.east);
            const uint32 bnw = same(9, below_north.west), bne = same(10, below_north.east);
            const uint32 bsw = same(11, below_south.west), bse = same(12, below_south.east);
            const uint32 to_north = ~(b | bn | n), to_west = ~(b | bw | w), to_south = ~(b | bs), to_east = ~(b | be);
            keep(FREE, ~b);
            keep(FREE + 1, to_north & (~to_east | bne | ne));
            keep(FREE + 2, to_east & (~to_south | bse));
            keep(FREE + 3, to_south & (~to_west | bsw));
            keep(FREE + 4, to_west & (~to_north | bnw | nw));

            // A product's sum over a run is a multiple of its length, of the sum of x, or of that of x squared.
            const int product = lane - PRODUCTS, of_row = of_plane + per_y * y;
            const int per_voxel = product == 0 ? z * z : product == 1 ? z * y : product == 3 ? y * y : 0;
            const int per_column = product == 2 ? z : product == 4 ? y : 0;
            const uint32 continued = w & waiting;
#pragma unroll 1
            while (waiting) {
                const int start = __ffs(waiting) - 1, length = __ffs(~(continued >> start >> 1));
                const uint32 run = ALL_LANES >> (SIDE - length) << start;
                waiting ^= run;
                const Label id = Label(__shfl_sync(ALL_LANES, label + 0u, start));
                const int x = left + start, ramp = length * (length - 1) / 2, total = x * length + ramp;
                const int64 squares = int64(x) * (total + ramp) + ramp * (2 * length - 1) / 3;
                Fields fields = {
                    product == 5 ? squares : __popc(mask & run) + int64(per_voxel) * length + int64(per_column) * total,
                    of_row + per_x * x,
                    of_row + per_x * (x + length - 1),
                };
                int slot = __ffs(__ballot_sync(ALL_LANES, owner == id)) - 1;
                if (slot >= 0) {
                    const Fields before = held[warp][slot][lane];
                    fields = {fields.sum + before.sum, min(fields.low, before.low), max(fields.high, before.high)};
                } else {
                    slot = next_slot++ % SLOTS;
                    if (const Label leaving = Label(__shfl_sync(ALL_LANES, owner + 0u, slot))) flush(slot, leaving);
                    if (lane == slot) owner = id;
                }
                held[warp][slot][lane] = fields;
            }
        }
        north = here, below_north = below, below = below_south;
    }
#pragma unroll 1
    for (int slot = 0; slot < min(next_slot, SLOTS); ++slot) flush(slot, Label(__shfl_sync(ALL_LANES, owner + 0u, slot)));
}
