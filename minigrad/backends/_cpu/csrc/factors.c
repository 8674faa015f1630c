// Triangular systems and LU factors, which NumPy lacks. Both halve a matrix until it is small, so that most of the work
// is products. Those can only add, so solutions are negated until they are complete.
#include "common.h"

enum { SMALL = 8, COLUMNS = 4 * LANES };
typedef struct { Long upper, unit; Real *scratch; } Form;

static void negate(Real *x, Long rows, Long columns, Long pitch) {
    for (Long i = 0; i < rows; i++)
        for (Long j = 0; j < columns; j++) x[i * pitch + j] = -x[i * pitch + j];
}

// Overwrites the n x k matrix `x` with the negated solution.
static void substitute(Matrix a, Real *x, Long n, Long k, Long pitch, Form form) {
    if (n > SMALL) {
        Long half = round_up(n / 2, SMALL), known = form.upper ? n - half : 0, rest = form.upper ? 0 : half;
        Real *solved = x + known * pitch, *open = x + rest * pitch;
        substitute(from(a, known, known), solved, half, k, pitch, form);
        mg_gemm(n - half, k, half, from(a, rest, known), (Matrix){solved, pitch, 1}, open, pitch, open, pitch,
                form.scratch);
        substitute(from(a, rest, rest), open, n - half, k, pitch, form);
        return;
    }
    for (Long turn = 0; turn < n; turn++) {
        Long i = form.upper ? n - 1 - turn : turn, first = form.upper ? i + 1 : 0, column = 0;
        Real pivot = form.unit ? -1 : -*from(a, i, i).data, *row = x + i * pitch;
        for (; column + LANES <= k; column += LANES) {
            Vector sum = AT(row + column);
            for (Long j = first; j < first + turn; j++) sum += *from(a, i, j).data * AT(x + j * pitch + column);
            AT(row + column) = sum / pivot;
        }
        for (; column < k; column++) {
            Real sum = row[column];
            for (Long j = first; j < first + turn; j++) sum += *from(a, i, j).data * x[j * pitch + column];
            row[column] = sum / pivot;
        }
    }
}

typedef struct { const Array *a; Real *x; Long n, k, upper, unit; } System;

static void solve_columns(const void *job, Long index, Real *scratch) {
    const System s = *(const System *)job;
    Long sample = index / pieces(s.k, COLUMNS), first = index % pieces(s.k, COLUMNS) * COLUMNS, last = s.a->ndim - 1;
    Matrix a = {s.a->data, step(s.a, last - 1), step(s.a, last)};
    for (Long axis = last - 2, rest = sample; axis >= 0; rest /= s.a->shape[axis--])
        a.data += rest % s.a->shape[axis] * step(s.a, axis);
    Real *x = s.x + sample * s.n * s.k + first;
    substitute(a, x, s.n, MIN(COLUMNS, s.k - first), s.k, (Form){s.upper, s.unit, scratch});
    negate(x, s.n, MIN(COLUMNS, s.k - first), s.k);
}

// `x` holds the right sides, and then the solutions.
KERNEL solve_triangular(Array *a, Array *x, Long upper, Long unit) {
    REQUIRE(a->ndim >= 2 && strided(a, x->ndim) && size_of(x) && output(x, REAL, size_of(x)));
    Long n = a->shape[a->ndim - 1], k = x->shape[x->ndim - 1];
    REQUIRE(a->shape[a->ndim - 2] == n && !memcmp(a->shape, x->shape, (a->ndim - 1) * sizeof(Long)));
    System s = {a, x->data, n, k, upper, unit};
    return mg_parallel(solve_columns, &s, size_of(x) / (n * k) * pieces(k, COLUMNS), GEMM_SCRATCH,
                       size_of(x) * (n + 4 * MEMORY_COST));
}

INLINE void swap(Real *restrict a, Real *restrict b, Long n) {
    for (Long j = 0; j < n; j++) {
        Real held = a[j];
        a[j] = b[j], b[j] = held;
    }
}

typedef struct { Real *a; int32_t *pivots; Long m, n; Real *scratch; } Elimination;

// Carries the elimination of columns `first` to `middle` on to those from there to `end`.
static void carry(Elimination e, Long first, Long middle, Long end) {
    Matrix a = {e.a, e.n, 1};
    Real *top = e.a + first * e.n + middle, *below = e.a + middle * e.n + middle;
    substitute(from(a, first, first), top, middle - first, end - middle, e.n, (Form){0, 1, e.scratch});
    if (middle < e.m)
        mg_gemm(e.m - middle, end - middle, middle - first, from(a, middle, first), from(a, first, middle), below, e.n,
                below, e.n, e.scratch);
    negate(top, middle - first, end - middle, e.n);
}

static void eliminate(Elimination e, Long first, Long end) {
    if (end - first > SMALL) {
        Long middle = first + round_up((end - first) / 2, SMALL);
        eliminate(e, first, middle);
        carry(e, first, middle, end);
        eliminate(e, middle, end);
        return;
    }
    // The columns are worked on as rows of a copy, where they are contiguous.
    Long height = e.m - first, width = end - first;
    Real *corner = e.a + first * e.n + first, *columns = e.scratch;
    for (Long i = 0; i < height; i++)
        for (Long j = 0; j < width; j++) columns[j * height + i] = corner[i * e.n + j];
    for (Long j = 0; j < width; j++) {
        Real *column = columns + j * height, largest = LIBM(fabs)(column[j]);
        Long best = j;
        for (Long i = j + 1; i < height; i++)
            if (LIBM(fabs)(column[i]) > largest) best = i, largest = LIBM(fabs)(column[i]);
        e.pivots[first + j] = first + best + 1;
        if (best != j) {
            swap(e.a + (first + j) * e.n, e.a + (first + best) * e.n, e.n);
            for (Long c = 0; c < width; c++) swap(columns + c * height + j, columns + c * height + best, 1);
        }
        Real pivot = column[j] ? column[j] : 1;
        for (Long i = j + 1; i < height; i++) column[i] /= pivot;
        for (Long c = j + 1; c < width; c++) {
            Real *other = columns + c * height, top = other[j];
            for (Long i = j + 1; i < height; i++) other[i] -= column[i] * top;
        }
    }
    for (Long i = 0; i < height; i++)
        for (Long j = 0; j < width; j++) corner[i * e.n + j] = columns[j * height + i];
}

static void factor_one(const void *job, Long index, Real *scratch) {
    Elimination e = *(const Elimination *)job;
    Long side = MIN(e.m, e.n);
    e.a += index * e.m * e.n, e.pivots += index * side, e.scratch = scratch;
    eliminate(e, 0, side);
    if (side < e.n) carry(e, 0, side, e.n);
}

// In place.
KERNEL lu_factor(Array *a, Array *pivots) {
    REQUIRE(a->ndim >= 2 && size_of(a) && output(a, REAL, size_of(a)));
    Long m = a->shape[a->ndim - 2], n = a->shape[a->ndim - 1], count = size_of(a) / (m * n);
    REQUIRE(m <= INT32_MAX && output(pivots, I32, count * MIN(m, n)));
    Elimination e = {a->data, pivots->data, m, n};
    return mg_parallel(factor_one, &e, count, MAX(GEMM_SCRATCH, SMALL * m), size_of(a) * (MIN(m, n) + 4 * MEMORY_COST));
}

// In place.
KERNEL swap_rows(Array *x, Array *pivots, Long undo) {
    REQUIRE(x->ndim >= 2 && size_of(x) && output(x, REAL, size_of(x)) && pivots->ndim);
    Long m = x->shape[x->ndim - 2], k = x->shape[x->ndim - 1], count = size_of(x) / (m * k);
    Long steps = pivots->shape[pivots->ndim - 1];
    REQUIRE(steps <= m && input(pivots, I32, count * steps));
    for (Long sample = 0; sample < count; sample++)
        for (Long turn = 0; turn < steps; turn++) {
            Long i = undo ? steps - 1 - turn : turn, other = ((int32_t *)pivots->data)[sample * steps + i] - (Long)1;
            if (other < 0 || other >= m) return BAD_INDEX;
            Real *rows = (Real *)x->data + sample * m * k;
            if (other != i) swap(rows + i * k, rows + other * k, k);
        }
    return OK;
}
