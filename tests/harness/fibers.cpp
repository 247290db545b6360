// Runs a grid on the host. Each thread of a block is a fiber that runs until its next barrier or
// operation on a warp.
#include <ucontext.h>

#include <cstring>
#include <vector>

struct Dim3 { unsigned x, y, z; };
using Entry = void (*)(void**);

extern "C" {
Dim3 threadIdx, blockIdx, blockDim, gridDim;
unsigned char* shared_memory;
}

namespace {

constexpr size_t STACK = 64 * 1024, GUARD = 4096;
constexpr unsigned char POISON = 0xa5;

enum class State { AT_BARRIER, AT_WARP, DONE };
struct Fiber {
    ucontext_t context;
    State state;
    unsigned long long offered;
    char stack[STACK];
};

Fiber fibers[1024];
Fiber* current;
unsigned long long exchanged[32];
ucontext_t scheduler;
Entry entry;
void** arguments;

void start() {
    entry(arguments);
    current->state = State::DONE;
}

void select_thread(unsigned thread) {
    threadIdx = {thread % blockDim.x, thread / blockDim.x, 0};
    current = &fibers[thread];
}

// Runs a warp until all its lanes are at a barrier or done. False if only some come to a warp operation.
bool run_warp(unsigned first, unsigned lanes, bool backwards) {
    for (;;) {
        unsigned waiting = 0;
        for (unsigned k = 0; k < lanes; ++k) {
            select_thread(first + (backwards ? lanes - 1 - k : k));
            swapcontext(&scheduler, &current->context);
            waiting += current->state == State::AT_WARP;
        }
        if (waiting != lanes) return waiting == 0;
        for (unsigned k = 0; k < 32; ++k) exchanged[k] = k < lanes ? fibers[first + k].offered : 0;
    }
}

// What went wrong, or null.
const char* run_block(unsigned threads, bool backwards) {
    for (unsigned thread = 0; thread < threads; ++thread) {
        Fiber& fiber = fibers[thread];
        getcontext(&fiber.context);
        fiber.context.uc_stack.ss_sp = fiber.stack;
        fiber.context.uc_stack.ss_size = STACK;
        fiber.context.uc_link = &scheduler;
        makecontext(&fiber.context, start, 0);
    }
    const unsigned warps = (threads + 31) / 32;
    for (;;) {
        for (unsigned k = 0; k < warps; ++k) {
            const unsigned first = 32 * (backwards ? warps - 1 - k : k);
            if (!run_warp(first, threads - first < 32 ? threads - first : 32, backwards))
                return "some lanes skipped an operation on their warp";
        }
        unsigned done = 0;
        for (unsigned thread = 0; thread < threads; ++thread) done += fibers[thread].state == State::DONE;
        if (done) return done == threads ? nullptr : "some threads skipped a barrier";
    }
}

}  // namespace

extern "C" void __syncthreads() {
    current->state = State::AT_BARRIER;
    swapcontext(&current->context, &scheduler);
}

// The value of each lane of the warp. They stand until this lane next waits.
extern "C" const unsigned long long* warp_exchange(unsigned long long value) {
    current->state = State::AT_WARP, current->offered = value;
    swapcontext(&current->context, &scheduler);
    return exchanged;
}

// Returns what went wrong, or null.
extern "C" const char* run_grid(Entry kernel, void** bytes, unsigned blocks, unsigned columns, unsigned rows,
                                size_t shared, bool cooperative, bool backwards) {
    entry = kernel, arguments = bytes;
    gridDim = {blocks, 1, 1}, blockDim = {columns, rows, 1};
    const unsigned threads = columns * rows;
    std::vector<unsigned char> memory(shared + GUARD);
    shared_memory = memory.data();
    for (unsigned k = 0; k < blocks; ++k) {
        blockIdx = {backwards ? blocks - 1 - k : k, 0, 0};
        std::memset(shared_memory, POISON, memory.size());
        if (cooperative) {
            if (const char* failure = run_block(threads, backwards)) return failure;
        } else {
            for (unsigned t = 0; t < threads; ++t) select_thread(backwards ? threads - 1 - t : t), entry(arguments);
        }
        for (size_t at = shared; at < memory.size(); ++at)
            if (memory[at] != POISON) return "a write beyond the end of shared memory";
    }
    return nullptr;
}
