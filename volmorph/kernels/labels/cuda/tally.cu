// The marked voxels of each component, by one count of bits for each run in each word. Unless `COUNTING`, only
// whether there is one.
//
// One large component would queue every atomic on one address. So a thread keeps a running sum for one
// component, which it chooses by Boyer and Moore's majority vote, and lanes that end on the same one add their
// sums together first.
#include "runs.cuh"

template <class Index, bool COUNTING>
__global__ void __launch_bounds__(256) tally(const uint64* __restrict__ words, const uint64* __restrict__ starts,
                                             const Index* __restrict__ totals, const int64 size,
                                             const Index* __restrict__ numbers, const uint64* __restrict__ marks,
                                             uint64* sums) {
    Index held = 0;
    uint64 sum = 0;
    int lead = 0;
    for (int64 at = thread_in_grid(); at < size; at += threads_in_grid()) {
        for (uint64 rest = words[at] & marks[at]; rest;) {
            const uint64 later = later_starts(starts[at], rest), voxels = __popcll(rest & below(later));
            const Index number = numbers[totals[at] - 1 - __popcll(later)];
            rest &= ~below(later);
            if (!COUNTING) {
                if (!sums[number]) sums[number] = 1;
            } else if (number == held) {
                sum += voxels, ++lead;
            } else if (lead) {
                atomicAdd(sums + number, voxels), --lead;
            } else {
                if (sum) atomicAdd(sums + held, sum);
                held = number, sum = voxels, lead = 1;
            }
        }
    }
    if constexpr (COUNTING) {
        const uint32 busy = __ballot_sync(~0u, sum != 0);
        if (!busy) return;
        const int leader = __ffs(busy) - 1;
        const bool same = held == __shfl_sync(~0u, held, leader);
        uint64 common = same ? sum : 0;
        for (int bits = 16; bits; bits /= 2) common += __shfl_xor_sync(~0u, common, bits);
        if (int(threadIdx.x % 32) == leader) atomicAdd(sums + held, common);
        else if (!same && sum) atomicAdd(sums + held, sum);
    }
}
