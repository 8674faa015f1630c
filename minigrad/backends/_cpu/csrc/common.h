// What every kernel shares: arrays as C sees them, vectors, and the runtime's functions.
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef ptrdiff_t Long;  // C's own `long` has 32 bits on Windows
_Static_assert(sizeof(Long) == 8, "the kernels need a 64-bit system");

// Each kernel's file is compiled once for every instruction set, which the build names in SET. A file that uses the
// type `Real` is compiled once more for each, with WIDE defined. A call's first array of floats picks between the two.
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
enum { MOST_AXES = 64, CONTIGUOUS = 1, WRITABLE = 2, NUMBER = 4 };  // a Python number comes as a 0-d float64
enum { F16 = 'e', BF16 = 'E', F32 = 'f', F64 = 'd', I8 = 'b', I16 = 'h', I32 = 'i', I64 = 'q', U8 = 'B', BOOL = '?' };
enum { NONE = 'n', UNFIT = 0 };

// REAL is the code of a Real, and RealBits is an integer of its size. `LIBM(sqrt)` is sqrtf or sqrt.
#ifdef WIDE
typedef double Real;
typedef int64_t RealBits;
#define BY_REAL(single, wide) wide
#else
typedef float Real;
typedef int32_t RealBits;
#define BY_REAL(single, wide) single
#endif
#define REAL BY_REAL(F32, F64)
#define LIBM(function) BY_REAL(__builtin_##function##f, __builtin_##function)

// One elementwise formula or cast, over contiguous elements. `out` may be an operand too. The build writes these.
typedef void Primitive(Long n, void *out, const void *a, const void *b, const void *c, const void *d);

// No kernel touches an array's data before it has passed one of these checks.
INLINE int is_array(const Array *a, char code) { return a->code == code; }
INLINE int is_half(Long code) { return code == F16 || code == BF16; }
INLINE int is_float(Long code) { return code == F32 || code == F64 || is_half(code); }
INLINE int item_size(Long code) {  // 0 if it is no array of ours
    if (code == I8 || code == U8 || code == BOOL) return 1;
    return code == F32 || code == I32 ? 4 : code == F64 || code == I64 ? 8 : is_half(code) || code == I16 ? 2 : 0;
}
INLINE int is_none(const Array *a) { return a->code == NONE; }
INLINE Long size_of(const Array *a) {
    Long size = 1;
    for (int i = 0; i < a->ndim; i++) size *= a->shape[i];
    return size;
}
INLINE int strided(const Array *a, int ndim) { return is_array(a, REAL) && a->ndim == ndim; }
INLINE int dense(const Array *a, char code) { return is_array(a, code) && a->flags & CONTIGUOUS; }
INLINE int input(const Array *a, char code, Long size) { return dense(a, code) && size_of(a) == size; }
INLINE int output(const Array *a, char code, Long size) { return input(a, code, size) && a->flags & WRITABLE; }
INLINE void *data_or_null(const Array *a) { return is_none(a) ? NULL : a->data; }
INLINE Long step(const Array *a, int axis) { return a->strides[axis] / (Long)sizeof(Real); }

#if defined(__AVX512F__)
#define LANES BY_REAL(16, 8)
#elif defined(__AVX__)
#define LANES BY_REAL(8, 4)
#else
#define LANES BY_REAL(4, 2)
#endif
#define VECTOR_OF(count) __attribute__((vector_size((count) * sizeof(Real)), aligned(sizeof(Real)), may_alias))
typedef Real Vector VECTOR_OF(LANES), Quad VECTOR_OF(4);
typedef RealBits Mask VECTOR_OF(LANES), QuadOrder VECTOR_OF(4);
#define AT(pointer) (*(Vector *)(pointer))
INLINE Vector splat(Real x) { return x - (Vector){0}; }
INLINE Vector choose(Mask mask, Vector a, Vector b) { return (Vector)((mask & (Mask)a) | (~mask & (Mask)b)); }
INLINE Mask first_lanes(Long n) {
    static const RealBits lane[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(Mask *)lane < (RealBits)MIN(n, LANES);
}
INLINE Real sum_of_lanes(Vector v) {
#if LANES == 2
    return v[0] + v[1];
#else
    union { Vector whole; Quad quads[LANES / 4]; } parts = {v};
    Quad sum = parts.quads[0];
    for (int i = 1; i < LANES / 4; i++) sum += parts.quads[i];
    return sum[0] + sum[2] + (sum[1] + sum[3]);
#endif
}
// Exactly n floats, without the call that memcpy would cost for a short row.
INLINE void copy_row(Real *out, const Real *in, Long n) {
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
// that. `scratch` is the running thread's own Reals. A result must not depend on which thread runs which task.
typedef void Task(const void *job, Long index, Real *scratch);
int mg_run_tasks(Task *task, const void *job, Long count, Long floats, double work);
INLINE int mg_parallel(Task *task, const void *job, Long count, Long scratch, double work) {
    return mg_run_tasks(task, job, count, scratch * BY_REAL(1, 2), work * BY_REAL(1, 2));
}
extern Long mg_threads;
#define MEMORY_COST 16.  // reading and writing one element, in multiply-adds
#define WORTH_SHARING 1000000

// memory.c: workspace that all threads of a kernel share, or NULL.
void *mg_borrow_bytes(Long bytes), mg_give_back(void *buffer);
INLINE Real *mg_borrow(Long count) { return mg_borrow_bytes(count * sizeof(Real)); }

// sums.c: the sums of up to SUM_COLUMNS columns, whose rows are `pitch` apart.
#define SUM_COLUMNS 256
#define mg_sum_columns IN_SET(mg_sum_columns)
void mg_sum_columns(const Real *x, Long rows, Long n, Long pitch, Real *out);

// gemm.c: products on the calling thread.
#define mg_pack IN_SET(mg_pack)
#define mg_multiply IN_SET(mg_multiply)
#define mg_gemm IN_SET(mg_gemm)
#define PANEL (2 * LANES)
typedef struct { const Real *data; Long row, column; } Matrix;  // the steps between rows and between columns
typedef struct { const Real *data; Long row, panel; } Panels;   // a right operand, readable PANEL columns at a time
INLINE Matrix turned(Matrix m) { return (Matrix){m.data, m.column, m.row}; }
INLINE Matrix from(Matrix m, Long i, Long j) { return (Matrix){m.data + i * m.row + j * m.column, m.row, m.column}; }
INLINE Long packed_size(Long k, Long n) { return k * round_up(n, PANEL); }
Panels mg_pack(Real *buffer, Matrix b, Long k, Long n);
// C = A B + start, where the rows of `start` are `start_row` apart. It may be NULL, one row (0 apart), or C itself.
void mg_multiply(Long m, Long n, Long k, Matrix a, Panels b, Real *c, Long c_row, const Real *start, Long start_row);
#define GEMM_DEPTH 256
#define GEMM_WIDTH BY_REAL(256, 128)
void mg_gemm(Long m, Long n, Long k, Matrix a, Matrix b, Real *c, Long c_row, const Real *start, Long start_row,
             Real *scratch);
#define GEMM_SCRATCH (GEMM_DEPTH * GEMM_WIDTH)
