// What every kernel shares: arrays as C sees them, vectors, and the runtime's functions.
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef ptrdiff_t Long;  // C's own `long` has 32 bits on Windows
_Static_assert(sizeof(Long) == 8, "the kernels need a 64-bit system");

// Each kernel's file is compiled once for every instruction set, which the build names in SET.
#define JOINED(name, set) name##_##set
#define SUFFIXED(name, set) JOINED(name, set)
#define IN_SET(name) SUFFIXED(name, SET)

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
INLINE Long pieces(Long n, Long size) { return (n + size - 1) / size; }
INLINE Long round_up(Long n, Long size) { return pieces(n, size) * size; }

// Python calls the functions marked KERNEL. The build reads their parameters' types from the source.
#define KERNEL static int
enum { OK, NO_MEMORY = -1, BAD_INDEX = -2, DECLINED = -3 };  // any other result is the line of a failed REQUIRE
#define REQUIRE(condition) do { if (!(condition)) return __LINE__; } while (0)

// An argument, as module.c describes it for a call and executor/tables.py for a replay. Strides are in bytes.
typedef struct { void *data; Long ndim; const Long *shape, *strides; Long code, flags; } Array;
typedef struct { Long length; Array **items; } List;
enum { MOST_AXES = 64, CONTIGUOUS = 1, WRITABLE = 2 };
enum { F32 = 'f', F64 = 'd', I32 = 'i', I64 = 'q', U8 = 'B', BOOL = '?', NONE = 'n', UNFIT = 0 };

// One elementwise formula or cast, over contiguous elements. `out` may be an operand too. The build writes these.
typedef void Primitive(Long n, void *out, const void *a, const void *b, const void *c, const void *d);

// No kernel touches an array's data before it has passed one of these checks.
INLINE int is_array(const Array *a, char code) { return a->code == code; }
INLINE int is_none(const Array *a) { return a->code == NONE; }
INLINE Long size_of(const Array *a) {
    Long size = 1;
    for (int i = 0; i < a->ndim; i++) size *= a->shape[i];
    return size;
}
INLINE int strided(const Array *a, int ndim) { return is_array(a, F32) && a->ndim == ndim; }
INLINE int dense(const Array *a, char code) { return is_array(a, code) && a->flags & CONTIGUOUS; }
INLINE int input(const Array *a, char code, Long size) { return dense(a, code) && size_of(a) == size; }
INLINE int output(const Array *a, char code, Long size) { return input(a, code, size) && a->flags & WRITABLE; }
INLINE void *data_or_null(const Array *a) { return is_none(a) ? NULL : a->data; }
INLINE Long step(const Array *a, int axis) { return a->strides[axis] / (Long)sizeof(float); }

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Mask __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define AT(pointer) (*(Vector *)(pointer))
INLINE Vector splat(float x) { return x - (Vector){0}; }
INLINE Vector choose(Mask mask, Vector a, Vector b) { return (Vector)((mask & (Mask)a) | (~mask & (Mask)b)); }
INLINE Mask first_lanes(Long n) {
    static const int32_t lane[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(Mask *)lane < (int32_t)MIN(n, LANES);
}
typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));
INLINE float sum_of_lanes(Vector v) {
    union { Vector whole; Quad quads[LANES / 4]; } parts = {v};
    Quad sum = parts.quads[0];
    for (int i = 1; i < LANES / 4; i++) sum += parts.quads[i];
    return sum[0] + sum[2] + (sum[1] + sum[3]);
}
// Exactly n floats, without the call that memcpy would cost for a short row.
INLINE void copy_row(float *out, const float *in, Long n) {
    if (n >= LANES) {
        for (Long i = 0; i < n - LANES; i += LANES) {
            AT(out + i) = AT(in + i);
            __asm__("");  // or the compiler puts the call back
        }
        AT(out + n - LANES) = AT(in + n - LANES);
    } else if (n >= 4) {
        for (Long i = 0; i < LANES - 4; i += 4)
            if (i < n - 4) *(Quad *)(out + i) = *(Quad *)(in + i);
        *(Quad *)(out + n - 4) = *(Quad *)(in + n - 4);
    } else {
        for (Long i = 0; i < 3; i++)
            if (i < n) out[i] = in[i];
    }
}
#ifdef __clang__
#define SHUFFLE(Indices, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(Indices, a, b, ...) __builtin_shuffle(a, b, (Indices){__VA_ARGS__})
#endif

// pool.c: run `task(job, i, scratch)` for each i below `count`, on all threads if `work`, in multiply-adds, pays for
// that. `scratch` is the running thread's own floats. A result must not depend on which thread runs which task.
typedef void Task(const void *job, Long index, float *scratch);
int mg_parallel(Task *task, const void *job, Long count, Long scratch, double work);
extern Long mg_threads;
#define MEMORY_COST 16.  // reading and writing one element, in multiply-adds
#define WORTH_SHARING 1000000

// memory.c: workspace that all threads of a kernel share, or NULL.
float *mg_borrow(Long floats);
void mg_give_back(float *buffer);

// sums.c: the sums of up to SUM_COLUMNS columns, whose rows are `pitch` apart.
#define SUM_COLUMNS 256
#define mg_sum_columns IN_SET(mg_sum_columns)
void mg_sum_columns(const float *x, Long rows, Long n, Long pitch, float *out);

// gemm.c: products on the calling thread.
#define mg_pack IN_SET(mg_pack)
#define mg_multiply IN_SET(mg_multiply)
#define mg_gemm IN_SET(mg_gemm)
#define PANEL (2 * LANES)
typedef struct { const float *data; Long row, column; } Matrix;  // the steps between rows and between columns
typedef struct { const float *data; Long row, panel; } Panels;   // a right operand, readable PANEL columns at a time
INLINE Matrix turned(Matrix m) { return (Matrix){m.data, m.column, m.row}; }
INLINE Matrix from(Matrix m, Long i, Long j) { return (Matrix){m.data + i * m.row + j * m.column, m.row, m.column}; }
INLINE Long packed_size(Long k, Long n) { return k * round_up(n, PANEL); }
Panels mg_pack(float *buffer, Matrix b, Long k, Long n);
// C = A B + start, where the rows of `start` are `start_row` apart. It may be NULL, one row (0 apart), or C itself.
void mg_multiply(Long m, Long n, Long k, Matrix a, Panels b, float *c, Long c_row, const float *start, Long start_row);
#define GEMM_DEPTH 256
#define GEMM_WIDTH 256
void mg_gemm(Long m, Long n, Long k, Matrix a, Matrix b, float *c, Long c_row, const float *start, Long start_row,
             float *scratch);
#define GEMM_SCRATCH (GEMM_DEPTH * GEMM_WIDTH)
