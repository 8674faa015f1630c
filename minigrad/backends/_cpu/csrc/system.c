// See system.h.
#include "system.h"

#include <stdint.h>
#include <stdlib.h>

enum { LINE = 64, STACK = 1 << 20 };

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <malloc.h>
#include <process.h>
#include <windows.h>

static SRWLOCK locks[LOCKS] = {SRWLOCK_INIT, SRWLOCK_INIT};
static CONDITION_VARIABLE work = CONDITION_VARIABLE_INIT;

void lock(int which) { AcquireSRWLockExclusive(locks + which); }
void unlock(int which) { ReleaseSRWLockExclusive(locks + which); }
void wait_for_work(void) { SleepConditionVariableSRW(&work, locks + POOL_LOCK, INFINITE, 0); }
void announce_work(void) { WakeAllConditionVariable(&work); }

static unsigned __stdcall thread_main(void *function) { return ((void (*)(void))function)(), 0; }

int start_thread(void (*function)(void)) {
    HANDLE thread = (HANDLE)_beginthreadex(NULL, STACK, thread_main, function, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread) CloseHandle(thread);
    return thread != NULL;
}

void after_fork(void (*in_child)(void)) {}
void yield_core(void) { SwitchToThread(); }
void sleep_for(int milliseconds) { Sleep(milliseconds); }

double now(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks), QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / per_second.QuadPart;
}

void *new_aligned(size_t size) { return _aligned_malloc(size, LINE); }
void free_aligned(void *data) { _aligned_free(data); }
void *new_pages(size_t size) { return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }
void free_pages(void *pages, size_t size) { VirtualFree(pages, 0, MEM_RELEASE); }

#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

enum { HUGE_PAGES = 1 << 22 };  // from this size on

static pthread_mutex_t locks[LOCKS] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;

void lock(int which) { pthread_mutex_lock(locks + which); }
void unlock(int which) { pthread_mutex_unlock(locks + which); }
void wait_for_work(void) { pthread_cond_wait(&work, locks + POOL_LOCK); }
void announce_work(void) { pthread_cond_broadcast(&work); }

static void *thread_main(void *function) { return ((void (*)(void))function)(), NULL; }

int start_thread(void (*function)(void)) {
    sigset_t all, before;  // signals, Ctrl-C among them, are for Python's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t id;
    int failed = pthread_create(&id, &attributes, thread_main, function);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !failed;
}

// The buffers are whole in the child, since their lock is held across the fork. The pool starts anew.
static void lock_buffers(void) { lock(BUFFERS_LOCK); }
static void unlock_buffers(void) { unlock(BUFFERS_LOCK); }
static void renew_locks(void) {
    unlock_buffers();
    pthread_mutex_init(locks + POOL_LOCK, NULL), pthread_cond_init(&work, NULL);
}

void after_fork(void (*in_child)(void)) {
    pthread_atfork(lock_buffers, unlock_buffers, renew_locks);
    pthread_atfork(NULL, NULL, in_child);
}

void yield_core(void) { sched_yield(); }
void sleep_for(int milliseconds) { nanosleep(&(struct timespec){0, milliseconds * 1000000}, NULL); }

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

void *new_aligned(size_t size) {
    void *data;
    return posix_memalign(&data, LINE, size) ? NULL : data;
}
void free_aligned(void *data) { free(data); }

void *new_pages(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (pages == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    if (size >= HUGE_PAGES) madvise(pages, size, MADV_HUGEPAGE);
#endif
    return pages;
}
void free_pages(void *pages, size_t size) { munmap(pages, size); }
#endif

struct Units mg_units;

#ifdef __x86_64__
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

#define HAS_ALL(bits, wanted) (((bits) & (wanted)) == (wanted))

// Linux saves a process's tiles only once it has asked for that.
static int may_use_tiles(void) {
#ifdef __linux__
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
#else
    return 0;
#endif
}

// The operating system must save a set's registers, too. macOS says so for AVX-512 only once it has been used.
int choose_level(int most) {
    enum { AVX_STATE = 0x06, AVX512_STATE = 0xE6 };
    enum { AVX_VNNI = 1 << 4, VNNI = 1 << 11, AMX = 1 << 22 | 1 << 24 | 1 << 25 };
    unsigned a, b, c, d, saved;
    if (most < 1 || !__get_cpuid(1, &a, &b, &c, &d)) return 0;
    if (!HAS_ALL(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!HAS_ALL(saved, AVX_STATE) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
    if (!HAS_ALL(b, bit_AVX2 | bit_BMI | bit_BMI2)) return 0;
    unsigned more = 0, unused;
    if (a >= 1) __get_cpuid_count(7, 1, &more, &unused, &unused, &unused);
    mg_units.dots = HAS_ALL(more, AVX_VNNI);
    if (most < 2 || !HAS_ALL(saved, AVX512_STATE)) return 1;
    if (!HAS_ALL(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL)) return 1;
    mg_units.dots = HAS_ALL(c, VNNI);
    mg_units.tiles = most > 2 && KNOWS_TILES && HAS_ALL(d, AMX) && may_use_tiles();
    return 2 + mg_units.tiles;
}
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

int choose_level(int most) {
    enum { DOT_PRODUCTS = 1 << 20 };
    return mg_units.dots = most && getauxval(AT_HWCAP) & DOT_PRODUCTS, 0;
}
#elif defined(__ARM_FEATURE_DOTPROD)
int choose_level(int most) { return mg_units.dots = most > 0, 0; }
#else
int choose_level(int most) { return 0; }
#endif
