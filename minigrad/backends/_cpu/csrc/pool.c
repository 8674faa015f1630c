// One pool of threads for all kernels. The caller works too, and waits only for tasks that have begun, so a busy
// machine costs little. Idle workers give way to any other thread, and soon sleep.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "common.h"

enum { MOST_THREADS = 512, KEPT_SCRATCH = 1 << 23 };  // the second in floats
static const double SECONDS_AWAKE = 1e-3, SECONDS_BLAS_SPINS = 0.1;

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
    _Alignas(64) atomic_long unfinished;
    // Each thread's tasks not yet begun: the first in the high half, and one past the last in the low. A thread takes
    // its own from the front, so that kernel after kernel it finds its data in its cache, then others' from the back.
    struct { _Alignas(64) _Atomic uint64_t range; } unclaimed[MOST_THREADS];
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

// After a large product, the threads of NumPy's OpenBLAS spin for a while and give way to nobody. For that while they
// take our tasks, and our workers sleep.
static struct {
    pthread_mutex_t lock;  // held for a job: OpenBLAS hangs if it stops busy threads at a fork or at exit
    int (*run)(int threads, void (*function)(char *), char *argument, int stride);
    const int *threads;
    _Atomic double awake_until;
    char seats[MOST_THREADS];  // each thread is handed one, and so learns its number
} blas = {PTHREAD_MUTEX_INITIALIZER};

static void lock_blas(void) { blas.awake_until = 0, pthread_mutex_lock(&blas.lock); }
static void unlock_blas(void) { pthread_mutex_unlock(&blas.lock); }
static void leave_blas(void) { lock_blas(), blas.run = NULL, unlock_blas(); }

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

// A job cannot end while a claimed task is counted as unfinished, so the job is read only after a claim.
static void run_tasks(long thread, long workspace) {
    long done = 0, threads = pool.threads;
    for (long i = 0; i < threads; i++) {
        _Atomic uint64_t *tasks = &pool.unclaimed[(thread + i) % threads].range;
        for (uint64_t range = *tasks; any_left(range) && thread < pool.threads; range = *tasks) {
            if (!atomic_compare_exchange_weak(tasks, &range, i ? range - 1 : range + (1ull << 32))) continue;
            pool.task(pool.job, i ? (uint32_t)range - 1 : range >> 32, pool.scratch + workspace * pool.scratch_each);
            done++;
        }
    }
    if (done) pool.unfinished -= done;
}

static void *work(void *argument) {
    long thread = (long)argument;
    _Atomic uint64_t *own = &pool.unclaimed[thread].range;
    for (;;) {
        run_tasks(thread, thread);
        double start = now();
        int wanted = thread < mg_threads && start >= blas.awake_until;
        for (long spins = 1; wanted && !any_left(*own) && (spins % 1024 || now() < start + SECONDS_AWAKE); spins++)
            relax(spins);
        if (wanted && any_left(*own)) continue;
        pthread_mutex_lock(&pool.lock);
        pool.sleepers++;
        if (!wanted || !any_left(*own)) pthread_cond_wait(&pool.wake, &pool.lock);
        pool.sleepers--;
        pthread_mutex_unlock(&pool.lock);
    }
    return NULL;
}

// Says whether it could.
static int start_thread(void *(*function)(void *), void *argument) {
    sigset_t all, before;  // signals, Ctrl-C among them, are for Python's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t id;
    int failed = pthread_create(&id, &attributes, function, argument);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !failed;
}

static void start_workers(long threads) {
    while (pool.workers + 1 < threads && start_thread(work, (void *)(pool.workers + 1))) pool.workers++;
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

// Says whether it took the lock.
static int borrow_blas(long threads) {
    if (now() >= blas.awake_until || pthread_mutex_trylock(&blas.lock)) return 0;
    if (blas.run && *blas.threads >= threads) return 1;
    unlock_blas();
    return 0;
}

static double caller_finished;

static void work_on_blas_thread(char *seat) {
    long thread = seat - blas.seats;
    run_tasks(thread, thread ? pool.workers + thread : 0);  // a worker of ours may still be about
    if (!thread) caller_finished = now();
}

static void work_with_blas(long threads) {
    double start = now();
    blas.run(threads, work_on_blas_thread, blas.seats, 1);
    // OpenBLAS waits for threads that have not begun, which on a busy machine is worse than doing without them.
    if (now() - caller_finished > SECONDS_AWAKE + caller_finished - start) blas.awake_until = 0;
}

static void work_with_own(long threads) {
    if (pool.sleepers > pool.workers + 1 - threads) {
        pthread_mutex_lock(&pool.lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.lock);
    }
    run_tasks(0, 0);
}

static void share(Task *task, const void *job, long count, long threads, int with_blas) {
    if (!with_blas && pool.workers + 1 < threads) start_workers(threads);
    pool.task = task, pool.job = job;
    pool.threads = threads;
    pool.unfinished = count;
    for (long t = threads - 1; t >= 0; t--)  // last: this publishes the job
        pool.unclaimed[t].range = (uint64_t)(count * t / threads) << 32 | count * (t + 1) / threads;
    (with_blas ? work_with_blas : work_with_own)(threads);
    for (long spins = 1; pool.unfinished; spins++) relax(spins);
}

int mg_parallel(Task *task, const void *job, long count, long scratch, double work) {
    int status = OK;
    if (atomic_flag_test_and_set(&pool.in_use)) return run_apart(task, job, count, scratch);
    long threads = work < WORTH_SHARING || count > INT32_MAX ? 1 : MIN(mg_threads, MAX(count, 1));
    int with_blas = threads > 1 && borrow_blas(threads);
    pool.scratch_each = round_up(scratch, 16);
    // A worker that is late from an earlier job may still claim a task.
    long workspaces = with_blas ? pool.workers + threads : threads > 1 ? MAX(threads, pool.workers + 1) : 1;
    long size = pool.scratch_each * workspaces;
    if (!pool.scratch || pool.scratch_size < size) {
        free(pool.scratch);
        pool.scratch = floats(pool.scratch_size = size);
    }
    if (pool.scratch && threads > 1)
        share(task, job, count, threads, with_blas);
    else if (pool.scratch)
        status = run_alone(task, job, count, pool.scratch);
    else  // there may still be room for one thread's scratch
        status = run_apart(task, job, count, scratch);
#ifndef __SANITIZE_ADDRESS__  // which should see each kernel's scratch at its own size
    if (size > KEPT_SCRATCH)
#endif
        free(pool.scratch), pool.scratch = NULL;
    if (with_blas) unlock_blas();
    atomic_flag_clear(&pool.in_use);
    return status;
}

KERNEL set_threads(long count) {
    REQUIRE(count > 0);
    mg_threads = MIN(count, MOST_THREADS);
    return OK;
}

// The addresses of OpenBLAS's `gotoblas_pthread` and `blas_cpu_number`.
KERNEL meet_blas(uint64_t run, uint64_t threads) {
    blas.threads = (void *)threads, blas.run = (void *)run;
    return OK;
}

KERNEL blas_has_woken(void) {
    if (blas.run && *blas.threads >= mg_threads) blas.awake_until = now() + SECONDS_BLAS_SPINS;
    return OK;
}
