// Runs a kernel's threads on the CPU: blocks in turn, and a fibre for each thread where the kernel has barriers.
// Each warp runs as far as it can before the next starts, so a missing barrier tends to give a wrong answer.

#undef _FORTIFY_SOURCE  // it forbids jumps between stacks
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

struct Dim { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

enum State { READY, AT_BARRIER, AT_SHUFFLE, DONE };
static struct { jmp_buf place; State state; bool started; char stack[1 << 15]; } fibres[1024];
static jmp_buf scheduler;
static void (*kernel)(void**);
static void** arguments;
static char slots[1024][8];

static void stop(State state) {
    fibres[threadIdx.x].state = state;
    if (!_setjmp(fibres[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void live() {
    for (;;) kernel(arguments), stop(DONE);
}

static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    auto& fibre = fibres[threadIdx.x];
    if (fibre.started) _longjmp(fibre.place, 1);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fibre.stack, context.uc_stack.ss_size = sizeof fibre.stack, fibre.started = true;
    makecontext(&context, live, 0);
    setcontext(&context);
}

void __syncthreads() { stop(AT_BARRIER); }

void shuffle(void* value, int size, int lanes) {
    memcpy(slots[threadIdx.x], value, size);
    stop(AT_SHUFFLE);
    memcpy(value, slots[threadIdx.x ^ lanes], size);
    stop(AT_SHUFFLE);
}

static bool all_at(State state, unsigned first, unsigned count) {
    for (unsigned thread = first; thread < first + count; ++thread)
        if (fibres[thread].state != state) return false;
    return true;
}

static bool run_block(bool backwards) {
    do {
        for (unsigned step = 0; step < blockDim.x; step += 32) {
            unsigned warp = backwards ? blockDim.x - 32 - step : step;
            do {
                for (unsigned lane = 0; lane < 32; ++lane) resume(warp + (backwards ? 31 - lane : lane));
            } while (all_at(AT_SHUFFLE, warp, 32));
        }
    } while (all_at(AT_BARRIER, 0, blockDim.x));
    if (all_at(DONE, 0, blockDim.x)) return true;
    for (auto& fibre : fibres) fibre.started = false;
    return false;
}

// False if the threads of a block part ways at a barrier or a shuffle. A GPU keeps no order, so we try two.
extern "C" bool launch(void (*call)(void**), void** values, unsigned blocks, unsigned threads, bool waits, bool backwards) {
    kernel = call, arguments = values, gridDim.x = blocks, blockDim.x = threads;
    for (unsigned block = 0; block < blocks; ++block) {
        blockIdx.x = backwards ? blocks - 1 - block : block;
        if (waits && !run_block(backwards)) return false;
        for (unsigned thread = 0; thread < threads && !waits; ++thread)
            threadIdx.x = backwards ? threads - 1 - thread : thread, call(values);
    }
    return true;
}

float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
unsigned short to_half(double x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
