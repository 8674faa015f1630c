// All that differs between operating systems and processors.
#pragma once
#include <stddef.h>

enum { POOL_LOCK, BUFFERS_LOCK, LOCKS };
void lock(int which), unlock(int which);
void wait_for_work(void), announce_work(void);  // a condition, under POOL_LOCK

int start_thread(void (*function)(void));  // says whether it could
void after_fork(void (*in_child)(void));
void yield_core(void), sleep_for(int milliseconds);
double now(void);  // in seconds

void *new_aligned(size_t size), free_aligned(void *data);  // at a cache line
void *new_pages(size_t size), free_pages(void *pages, size_t size);  // zeroed

// Finds the highest level up to `most` that can be used: 0 for the baseline, 1 for AVX2, 2 for AVX-512, and 3 for that
// with AMX. It notes which other units go with that level.
int choose_level(int most);
extern struct Units { int dots, tiles; } mg_units;  // dot products of four bytes, and AMX
#if __GNUC__ >= 11 || __clang_major__ >= 12
#define KNOWS_TILES 1  // as do the assemblers that come with these
#else
#define KNOWS_TILES 0
#endif
