// What module.c needs of the pool, the allocator and the instruction sets.
#pragma once
#include "map.h"

#if defined(__SANITIZE_ADDRESS__)
enum { SANITIZED = 1 };  // AddressSanitizer must see each buffer at its own size, so none is kept for reuse
#else
enum { SANITIZED = 0 };
#endif

// pool.c
void use_threads(Long count);
void expect_blas_to_spin(void);
void forget_workers(void);  // in a forked child, which has none of them

// memory.c. The first four are an allocator for NumPy.
void *lend_any(void *context, size_t size);
void *lend_zeros(void *context, size_t count, size_t each);
void *exchange(void *context, void *old, size_t size);
void take_back(void *context, void *data, size_t asked);
void release_idle(void);    // gives all idle memory back to the system
void forget_sweeper(void);  // in a forked child

// The build writes these tables, each of which ends with an empty row. A kernel's `parameters` have a letter each:
// a for Array *, l for List *, q for Long, Q for uint64_t and d for double. Its `slots` point to those values.
typedef int Caller(void *const *slots);
typedef struct { const char *name, *parameters; Caller *call, *wide_call; } Kernel;  // the last may be NULL
typedef struct { const char *name; Primitive *function; } NamedPrimitive;
typedef struct {
    const Kernel *kernels;
    const NamedPrimitive *const *primitives;  // several tables, and then NULL
    int (*run_map)(Map *map, Primitive *loop, double cost);
    Primitive *(*cast)(Long from, Long to);
} InstructionSet;
