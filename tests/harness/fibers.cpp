// Runs a grid on the host. Each thread of a block is a fiber that runs until its next barrier.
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

enum class State { AT_BARRIER, DONE };
struct Fiber {
    ucontext_t context;
    State state;
    char stack[STACK];
};

Fiber fibers[1024];
Fiber* current;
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

// False if some threads finished while others wait at a barrier.
bool run_block(unsigned threads, bool backwards) {
    for (unsigned thread = 0; thread < threads; ++thread) {
        Fiber& fiber = fibers[thread];
        getcontext(&fiber.context);
        fiber.context.uc_stack.ss_sp = fiber.stack;
        fiber.context.uc_stack.ss_size = STACK;
        fiber.context.uc_link = &scheduler;
        makecontext(&fiber.context, start, 0);
    }
    for (;;) {
        unsigned done = 0;
        for (unsigned k = 0; k < threads; ++k) {
            select_thread(backwards ? threads - 1 - k : k);
            swapcontext(&scheduler, &current->context);
            done += current->state == State::DONE;
        }
        if (done) return done == threads;
    }
}

}  // namespace

extern "C" void __syncthreads() {
    current->state = State::AT_BARRIER;
    swapcontext(&current->context, &scheduler);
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
            if (!run_block(threads, backwards)) return "some threads skipped a barrier";
        } else {
            for (unsigned t = 0; t < threads; ++t) select_thread(backwards ? threads - 1 - t : t), entry(arguments);
        }
        for (size_t at = shared; at < memory.size(); ++at)
            if (memory[at] != POISON) return "a write beyond the end of shared memory";
    }
    return nullptr;
}
