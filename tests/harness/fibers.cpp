// Runs a grid on the host. Each thread of a block is a fiber that runs until its next barrier or
// operation on a warp. `ucontext` only puts a fiber on its stack, once: it makes a system call at each switch,
// which the compiler's own jumps do not.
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

constexpr size_t STACK = 64 * 1024 + 192, GUARD = 4096;  // the odd stack keeps their tops apart in the cache
constexpr unsigned char POISON = 0xa5;

enum class State { AT_BARRIER, AT_WARP, DONE };
using Place = void* [5];
struct Fiber {
    Place place;
    bool begun;
    State state;
    unsigned long long offered;
};

Fiber fibers[1024];
alignas(64) char stacks[1024][STACK];
Fiber* current;
unsigned long long exchanged[32];
Place scheduler;
Entry entry;
void** arguments;

// A function may not both set and take such a jump.
[[gnu::noinline]] void jump(Place to) { __builtin_longjmp(to, 1); }

void pause_at(State state) {
    current->state = state;
    if (!__builtin_setjmp(current->place)) jump(scheduler);
}

void serve() {
    for (;;) entry(arguments), pause_at(State::DONE);
}

[[gnu::noinline]] void begin() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[current - fibers], context.uc_stack.ss_size = STACK;
    makecontext(&context, serve, 0);
    current->begun = true;
    setcontext(&context);
}

void resume() {
    if (!__builtin_setjmp(scheduler)) current->begun ? jump(current->place) : begin();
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
            resume();
            waiting += current->state == State::AT_WARP;
        }
        if (waiting != lanes) return waiting == 0;
        for (unsigned k = 0; k < 32; ++k) exchanged[k] = k < lanes ? fibers[first + k].offered : 0;
    }
}

// What went wrong, or null.
const char* run_block(unsigned threads, bool backwards) {
    // A failure leaves fibers in the middle of their kernel.
    for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].begun &= fibers[thread].state == State::DONE;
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

extern "C" void __syncthreads() { pause_at(State::AT_BARRIER); }

// The value of each lane of the warp. They stand until this lane next waits.
extern "C" const unsigned long long* warp_exchange(unsigned long long value) {
    current->offered = value;
    pause_at(State::AT_WARP);
    return exchanged;
}

// Returns what went wrong, or null.
extern "C" const char* run_grid(Entry kernel, void** bytes, unsigned blocks, unsigned columns, unsigned rows,
                                size_t shared, bool cooperative, bool backwards) {
    entry = kernel, arguments = bytes;
    gridDim = {blocks, 1, 1}, blockDim = {columns, rows, 1};
    const unsigned threads = columns * rows;
    const std::vector<unsigned char> guard(GUARD, POISON);
    std::vector<unsigned char> memory(shared + GUARD, POISON);
    shared_memory = memory.data();
    for (unsigned k = 0; k < blocks; ++k) {
        blockIdx = {backwards ? blocks - 1 - k : k, 0, 0};
        std::memset(shared_memory, POISON, shared);
        if (cooperative) {
            if (const char* failure = run_block(threads, backwards)) return failure;
        } else {
            for (unsigned t = 0; t < threads; ++t) select_thread(backwards ? threads - 1 - t : t), entry(arguments);
        }
        if (std::memcmp(shared_memory + shared, guard.data(), GUARD)) return "a write beyond the end of shared memory";
    }
    return nullptr;
}
