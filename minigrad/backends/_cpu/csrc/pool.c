// One pool of threads for all kernels. The caller works too, and waits only for tasks that have begun, so a busy
// machine costs little. Idle workers give way to any other thread, and soon sleep.
#include <stdatomic.h>

#include "common.h"
#include "runtime.h"
#include "system.h"

enum { MOST_THREADS = 512, KEPT_SCRATCH = 1 << 23 };  // the second in floats
static const double SECONDS_AWAKE = 1e-3, SECONDS_BLAS_SPINS = 0.1;

Long mg_threads = 1;

static struct {
    atomic_flag in_use;  // by one calling thread; any other runs its tasks alone
    Task *task;
    const void *job;
    float *scratch;
    Long scratch_each, scratch_size, workers;
    _Atomic Long threads, sleepers, numbered;
    _Alignas(64) _Atomic Long unfinished;
    // Each thread's tasks not yet begun: the first in the high half, and one past the last in the low. A thread takes
    // its own from the front, so that kernel after kernel it finds its data in its cache, then others' from the back.
    struct { _Alignas(64) _Atomic uint64_t range; } unclaimed[MOST_THREADS];
} pool;

// After a large product, the threads of NumPy's BLAS spin for a while and give way to nobody. A worker that yields to
// one loses its whole turn, whereas one that wakes from sleep gets the core. So for that while workers do not spin.
static _Atomic double blas_spins_until;

INLINE int any_left(uint64_t range) { return range >> 32 < (uint32_t)range; }

INLINE void relax(Long spins) {
    if (spins % 1024 == 0) yield_core();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");  // `yield` takes no time on most Arm cores
#endif
}

// A job cannot end while a claimed task is counted as unfinished, so the job is read only after a claim.
static void run_tasks(Long thread) {
    Long done = 0, threads = pool.threads;
    for (Long i = 0; i < threads; i++) {
        _Atomic uint64_t *tasks = &pool.unclaimed[(thread + i) % threads].range;
        for (uint64_t range = *tasks; any_left(range) && thread < pool.threads; range = *tasks) {
            if (!atomic_compare_exchange_weak(tasks, &range, i ? range - 1 : range + (1ull << 32))) continue;
            pool.task(pool.job, i ? (uint32_t)range - 1 : range >> 32, pool.scratch + thread * pool.scratch_each);
            done++;
        }
    }
    if (done) pool.unfinished -= done;
}

static void work(void) {
    Long thread = ++pool.numbered;
    _Atomic uint64_t *own = &pool.unclaimed[thread].range;
    for (;;) {
        run_tasks(thread);
        double start = now();
        int wanted = thread < mg_threads && start >= blas_spins_until;
        for (Long spins = 1; wanted && !any_left(*own) && (spins % 1024 || now() < start + SECONDS_AWAKE); spins++)
            relax(spins);
        if (wanted && any_left(*own)) continue;
        lock(POOL_LOCK);
        pool.sleepers++;
        if (!wanted || !any_left(*own)) wait_for_work();
        pool.sleepers--;
        unlock(POOL_LOCK);
    }
}

static void start_workers(Long threads) {
    while (pool.workers + 1 < threads && start_thread(work)) pool.workers++;
}

void forget_workers(void) { memset(&pool, 0, sizeof pool); }

static float *floats(Long count) { return new_aligned((count + 1) * sizeof(float)); }

static int run_alone(Task *task, const void *job, Long count, float *scratch) {
    for (Long i = 0; scratch && i < count; i++) task(job, i, scratch);
    return scratch ? OK : NO_MEMORY;
}

static int run_apart(Task *task, const void *job, Long count, Long scratch) {
    float *own = floats(scratch);
    int status = run_alone(task, job, count, own);
    free_aligned(own);
    return status;
}

static void share(Task *task, const void *job, Long count, Long threads) {
    start_workers(threads);
    pool.task = task, pool.job = job;
    pool.threads = threads;
    pool.unfinished = count;
    for (Long t = threads - 1; t >= 0; t--)  // last: this publishes the job
        pool.unclaimed[t].range = (uint64_t)(count * t / threads) << 32 | count * (t + 1) / threads;
    if (pool.sleepers > pool.workers + 1 - threads) lock(POOL_LOCK), announce_work(), unlock(POOL_LOCK);
    run_tasks(0);
    for (Long spins = 1; pool.unfinished; spins++) relax(spins);
}

int mg_run_tasks(Task *task, const void *job, Long count, Long scratch, double work) {
    int status = OK;
    if (atomic_flag_test_and_set(&pool.in_use)) return run_apart(task, job, count, scratch);
    Long threads = work < WORTH_SHARING || count > INT32_MAX ? 1 : MIN(mg_threads, MAX(count, 1));
    pool.scratch_each = round_up(scratch, 16);
    // A worker that is late from an earlier job may still claim a task.
    Long workspaces = threads > 1 ? MAX(threads, pool.workers + 1) : 1;
    Long size = pool.scratch_each * workspaces;
    if (!pool.scratch || pool.scratch_size < size) {
        free_aligned(pool.scratch);
        pool.scratch = floats(pool.scratch_size = size);
    }
    if (pool.scratch && threads > 1)
        share(task, job, count, threads);
    else if (pool.scratch)
        status = run_alone(task, job, count, pool.scratch);
    else  // there may still be room for one thread's scratch
        status = run_apart(task, job, count, scratch);
    if (size > KEPT_SCRATCH || SANITIZED) free_aligned(pool.scratch), pool.scratch = NULL;
    atomic_flag_clear(&pool.in_use);
    return status;
}

void use_threads(Long count) { mg_threads = MAX(MIN(count, MOST_THREADS), 1); }

void expect_blas_to_spin(void) { blas_spins_until = now() + SECONDS_BLAS_SPINS; }
