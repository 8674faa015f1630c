// What every kernel shares: NumPy arrays as C sees them, vectors, and the runtime's functions.
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
INLINE long pieces(long n, long size) { return (n + size - 1) / size; }
INLINE long round_up(long n, long size) { return pieces(n, size) * size; }

// Python calls the functions marked KERNEL, and reads their argument types from the source.
#define KERNEL int
enum { OK, NO_MEMORY = -1, BAD_INDEX = -2, DECLINED = -3 };  // any other result is the line of a failed REQUIRE
#define REQUIRE(condition) do { if (!(condition)) return __LINE__; } while (0)

// Kernels take the ndarray objects themselves, because fetching a pointer in Python costs more than a small kernel.
// These are the leading fields of NumPy 2's PyArrayObject and PyArray_Descr, which its ABI fixes.
typedef struct { char head[OBJECT_HEAD]; void *scalar_type; char kind, code, byte_order; } Dtype;
typedef struct {
    char head[OBJECT_HEAD - sizeof(void *)];
    void *type;
    void *data;
    int ndim;
    long *shape, *strides;
    void *base;
    Dtype *dtype;
    int flags;
} Array;
enum { MOST_AXES = 64, CONTIGUOUS = 0x1, ALIGNED = 0x100, WRITABLE = 0x400 };
enum { F32 = 'f', F64 = 'd', I32 = 'i', I64 = 'l', U8 = 'B', BOOL = '?' };
typedef struct { char head[OBJECT_HEAD]; double value; } PythonFloat;
typedef struct { char head[OBJECT_HEAD - sizeof(void *)]; void *type; long length; Array **items; } List;
extern void *mg_ndarray, *mg_float, *mg_int, *mg_list, *mg_none;

// No kernel touches an array's data before it has passed one of these checks.
INLINE int is_array(const Array *a, char code) {
    return a->type == mg_ndarray && (a->dtype->code == 'q' ? I64 : a->dtype->code) == code
        && a->dtype->byte_order != '>' && a->flags & ALIGNED;
}
INLINE long size_of(const Array *a) {
    long size = 1;
    for (int i = 0; i < a->ndim; i++) size *= a->shape[i];
    return size;
}
INLINE int strided(const Array *a, int ndim) { return is_array(a, F32) && a->ndim == ndim; }
INLINE int dense(const Array *a, char code) { return is_array(a, code) && a->flags & CONTIGUOUS; }
INLINE int input(const Array *a, char code, long size) { return dense(a, code) && size_of(a) == size; }
INLINE int output(const Array *a, char code, long size) { return input(a, code, size) && a->flags & WRITABLE; }
INLINE void *data_or_null(const Array *a) { return a == mg_none ? NULL : a->data; }
INLINE long step(const Array *a, int axis) { return a->strides[axis] / (long)sizeof(float); }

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
INLINE Mask first_lanes(long n) {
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
INLINE void copy_row(float *out, const float *in, long n) {
    if (n >= LANES) {
        for (long i = 0; i < n - LANES; i += LANES) {
            AT(out + i) = AT(in + i);
            __asm__("");  // or the compiler puts the call back
        }
        AT(out + n - LANES) = AT(in + n - LANES);
    } else if (n >= 4) {
        for (long i = 0; i < LANES - 4; i += 4)
            if (i < n - 4) *(Quad *)(out + i) = *(Quad *)(in + i);
        *(Quad *)(out + n - 4) = *(Quad *)(in + n - 4);
    } else {
        for (long i = 0; i < 3; i++)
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
typedef void Task(const void *job, long index, float *scratch);
int mg_parallel(Task *task, const void *job, long count, long scratch, double work);
extern long mg_threads;
#define MEMORY_COST 16.  // reading and writing one element, in multiply-adds
#define WORTH_SHARING 1000000

// memory.c: workspace that all threads of a kernel share, or NULL.
float *mg_borrow(long floats);
void mg_give_back(float *buffer);

// sums.c: the sums of up to SUM_COLUMNS columns, whose rows are `pitch` apart.
#define SUM_COLUMNS 256
void mg_sum_columns(const float *x, long rows, long n, long pitch, float *out);

// gemm.c: products on the calling thread.
#define PANEL (2 * LANES)
typedef struct { const float *data; long row, column; } Matrix;  // the steps between rows and between columns
typedef struct { const float *data; long row, panel; } Panels;   // a right operand, readable PANEL columns at a time
INLINE Matrix turned(Matrix m) { return (Matrix){m.data, m.column, m.row}; }
INLINE Matrix from(Matrix m, long i, long j) { return (Matrix){m.data + i * m.row + j * m.column, m.row, m.column}; }
INLINE long packed_size(long k, long n) { return k * round_up(n, PANEL); }
Panels mg_pack(float *buffer, Matrix b, long k, long n);
// C = A B + start, where the rows of `start` are `start_row` apart. It may be NULL, one row (0 apart), or C itself.
void mg_multiply(long m, long n, long k, Matrix a, Panels b, float *c, long c_row, const float *start, long start_row);
#define GEMM_DEPTH 256
#define GEMM_WIDTH 256
void mg_gemm(long m, long n, long k, Matrix a, Matrix b, float *c, long c_row, const float *start, long start_row,
             float *scratch);
#define GEMM_SCRATCH (GEMM_DEPTH * GEMM_WIDTH)
