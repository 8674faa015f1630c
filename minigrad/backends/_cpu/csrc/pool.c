// One pool of threads for all kernels. The caller works too, and waits only for tasks that have begun, so a busy
// machine costs little. Idle workers give way to any other thread, and soon sleep.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "common.h"

enum { WORTH_SHARING = 200000, KEPT_SCRATCH = 1 << 23 };  // in multiply-adds, and in floats
static const double SECONDS_AWAKE = 1e-3;

void *mg_ndarray, *mg_float, *mg_list, *mg_none;
long mg_threads = 1;

static struct {
    atomic_flag in_use;  // by one calling thread; any other runs its tasks alone
    Task *task;
    const void *job;
    float *scratch;
    long scratch_each, scratch_size, workers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    atomic_long threads, sleepers;
    // The tasks not yet begun: the first in the high half, and one past the last in the low. The caller takes from
    // the front and the workers from the back, so that kernel after kernel each finds its data in its own cache.
    _Alignas(64) _Atomic uint64_t unclaimed;
    _Alignas(64) atomic_long unfinished;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

INLINE int any_left(uint64_t range) { return range >> 32 < (uint32_t)range; }

INLINE void relax(long spins) {
    if (spins % 1024 == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

// A job cannot end while a claimed task is unfinished, so the job is read only after the claim.
static void run_tasks(long thread) {
    for (uint64_t range = pool.unclaimed; any_left(range) && thread < pool.threads; range = pool.unclaimed) {
        if (!atomic_compare_exchange_weak(&pool.unclaimed, &range, thread ? range - 1 : range + (1ull << 32))) continue;
        pool.task(pool.job, thread ? (uint32_t)range - 1 : range >> 32, pool.scratch + thread * pool.scratch_each);
        pool.unfinished--;
    }
}

static void *work(void *argument) {
    long thread = (long)argument;
    for (;;) {
        run_tasks(thread);
        double bedtime = now() + SECONDS_AWAKE;
        for (long spins = 1; !any_left(pool.unclaimed) && (spins % 1024 || now() < bedtime); spins++) relax(spins);
        if (any_left(pool.unclaimed) && thread < pool.threads) continue;
        pthread_mutex_lock(&pool.lock);
        pool.sleepers++;
        if (!any_left(pool.unclaimed) || thread >= pool.threads) pthread_cond_wait(&pool.wake, &pool.lock);
        pool.sleepers--;
        pthread_mutex_unlock(&pool.lock);
    }
    return NULL;
}

static void start_workers(long threads) {
    sigset_t all, before;  // signals, Ctrl-C among them, are for Python's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t id;
    while (pool.workers + 1 < threads && !pthread_create(&id, &attributes, work, (void *)(pool.workers + 1)))
        pool.workers++;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void forget_workers(void) {  // a forked child has none of them
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

static float *floats(long count) { return aligned_alloc(64, round_up(count + 1, 16) * sizeof(float)); }

static int run_alone(Task *task, const void *job, long count, float *scratch) {
    for (long i = 0; scratch && i < count; i++) task(job, i, scratch);
    return scratch ? OK : NO_MEMORY;
}

static int run_apart(Task *task, const void *job, long count, long scratch) {
    float *own = floats(scratch);
    int status = run_alone(task, job, count, own);
    free(own);
    return status;
}

static void share(Task *task, const void *job, long count, long threads) {
    if (pool.workers + 1 < threads) start_workers(threads);
    pool.task = task, pool.job = job;
    pool.threads = threads;
    pool.unfinished = count;
    pool.unclaimed = count;  // last: this publishes the job
    if (pool.sleepers > pool.workers + 1 - threads) {
        pthread_mutex_lock(&pool.lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.lock);
    }
    run_tasks(0);
    for (long spins = 1; pool.unfinished; spins++) relax(spins);
}

int mg_parallel(Task *task, const void *job, long count, long scratch, double work) {
    int status = OK;
    if (atomic_flag_test_and_set(&pool.in_use)) return run_apart(task, job, count, scratch);
    long threads = mg_threads;
    pool.scratch_each = round_up(scratch, 16);
    long size = pool.scratch_each * MAX(threads, pool.workers + 1);  // a worker that is late may still claim a task
    if (!pool.scratch || pool.scratch_size < size) {
        free(pool.scratch);
        pool.scratch = floats(pool.scratch_size = size);
    }
    if (pool.scratch && threads > 1 && count > 1 && count <= INT32_MAX && work >= WORTH_SHARING)
        share(task, job, count, threads);
    else if (pool.scratch)
        status = run_alone(task, job, count, pool.scratch);
    else  // there may still be room for one thread's scratch
        status = run_apart(task, job, count, scratch);
#ifndef __SANITIZE_ADDRESS__  // which should see each kernel's scratch at its own size
    if (size > KEPT_SCRATCH)
#endif
        free(pool.scratch), pool.scratch = NULL;
    atomic_flag_clear(&pool.in_use);
    return status;
}

// `sample` is a (2, 3) float32 array of 0 to 5, and `list` is [0.5]: they show that objects are laid out as we expect.
KERNEL start(Array *sample, List *list, Array *none) {
    REQUIRE(list->length == 1);
    Array *half = list->items[0];
    mg_ndarray = sample->type, mg_float = half->type, mg_list = list->type, mg_none = none;
    REQUIRE(output(sample, F32, 6) && sample->ndim == 2 && step(sample, 0) == 3 && ((float *)sample->data)[5] == 5);
    REQUIRE(((PythonFloat *)half)->value == 0.5);
    return pthread_atfork(NULL, NULL, forget_workers) ? NO_MEMORY : OK;
}

KERNEL set_threads(long count) {
    REQUIRE(count > 0);
    mg_threads = count;
    return OK;
}
