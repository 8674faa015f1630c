// Softmax, and the losses of class labels.
#include "common.h"
#include "functions.h"

enum { STRETCH = 2048 };  // float32 sums run this far before they join a float64 one
static const double SHRINK = BY_REAL(1, 0x1p-32);  // keeps a sum of huge losses finite

INLINE Real largest(const Real *x, Long n) {
    Vector tops = splat(-INFINITY);
    Long i = 0;
    for (; i + LANES <= n; i += LANES) tops = choose(AT(x + i) > tops, AT(x + i), tops);
    Real top = -INFINITY;
    for (int lane = 0; lane < LANES; lane++) top = MAX(tops[lane], top);
    for (; i < n; i++) top = MAX(x[i], top);
    return top;
}

// out = exp(x - top), and its sum. A NaN, which `largest` passes over, spoils the sum and so the row.
INLINE Real exponentials(const Real *x, Real *out, Long n, Real top) {
    double total = 0;
    for (Long start = 0; start < n; start += STRETCH) {
        Real part = 0;
        Long stop = MIN(n, start + STRETCH);
#pragma omp simd reduction(+ : part)
        for (Long i = start; i < stop; i++) part += out[i] = vector_exp(x[i] - top);
        total += part;
    }
    return total;
}

// The sum of `a * b`, or of `a` if `b` is NULL.
INLINE Real dot(const Real *a, const Real *b, Long n) {
    double total = 0;
    for (Long start = 0; start < n; start += STRETCH) {
        Real part = 0;
        Long stop = MIN(n, start + STRETCH);
#pragma omp simd reduction(+ : part)
        for (Long i = start; i < stop; i++) part += b ? a[i] * b[i] : a[i];
        total += part;
    }
    return total;
}

typedef struct Rows {
    void (*row)(const struct Rows *, Long row, const Real *x, Real *out);
    const Real *x, *grad;
    Real *out, *losses;
    const int64_t *target;
    Long ignored, of_mean, kept, rows, n, each;
} Rows;

static void some_rows(const void *job, Long index, Real *scratch) {
    const Rows *r = job;
    for (Long row = index * r->each; row < MIN(r->rows, (index + 1) * r->each); row++)
        r->row(r, row, r->x + row * r->n, r->out + row * r->n);
}

static int read_labels(Rows *r, Array *target) {
    REQUIRE(input(target, I64, r->rows));
    r->target = target->data;
    for (Long i = 0; i < r->rows; i++) {
        if (r->target[i] == r->ignored) continue;
        if (r->target[i] < 0 || r->target[i] >= r->n) return BAD_INDEX;
        r->kept++;
    }
    return OK;
}

static int all_rows(Rows *r, Array *x, Array *out, Array *target) {
    REQUIRE(dense(x, REAL) && x->ndim && size_of(x) && output(out, REAL, size_of(x)));
    r->x = x->data, r->out = out->data, r->n = x->shape[x->ndim - 1], r->rows = size_of(x) / r->n;
    int status = target ? read_labels(r, target) : OK;
    if (status != OK) return status;
    r->each = pieces(4096, r->n);
    return mg_parallel(some_rows, r, pieces(r->rows, r->each), 0, 2 * MEMORY_COST * size_of(x));
}

static void plain(const Rows *r, Long row, const Real *x, Real *out) {
    Real inverse = 1 / exponentials(x, out, r->n, largest(x, r->n));
    for (Long i = 0; i < r->n; i++) out[i] *= inverse;
}

static void logarithm(const Rows *r, Long row, const Real *x, Real *out) {
    Real top = largest(x, r->n), log_total = LIBM(log)(exponentials(x, out, r->n, top));
    for (Long i = 0; i < r->n; i++) out[i] = x[i] - top - log_total;
    if (r->target) r->losses[row] = r->target[row] == r->ignored ? 0 : 0 - out[r->target[row]];
}

static void plain_backward(const Rows *r, Long row, const Real *out, Real *grad_x) {
    const Real *grad = r->grad + row * r->n;
    Real mean = dot(grad, out, r->n);
    for (Long i = 0; i < r->n; i++) grad_x[i] = out[i] * (grad[i] - mean);
}

static void logarithm_backward(const Rows *r, Long row, const Real *out, Real *grad_x) {
    const Real *grad = r->grad + row * r->n;
    Real total = dot(grad, NULL, r->n);
    for (Long i = 0; i < r->n; i++) grad_x[i] = grad[i] - vector_exp(out[i]) * total;
}

static void loss_backward(const Rows *r, Long row, const Real *log_probs, Real *grad_x) {
    int counts = r->target[row] != r->ignored;
    Real grad = !counts ? 0 : r->of_mean ? r->grad[0] / r->kept : r->grad[row];
    for (Long i = 0; i < r->n; i++) grad_x[i] = vector_exp(log_probs[i]) * grad;
    if (counts) grad_x[r->target[row]] -= grad;
}

static void pick_backward(const Rows *r, Long row, const Real *unused, Real *grad_x) {
    memset(grad_x, 0, r->n * sizeof(Real));
    if (r->target[row] != r->ignored) grad_x[r->target[row]] -= r->of_mean ? r->grad[0] / r->kept : r->grad[row];
}

KERNEL softmax(Array *x, Array *out, Long log) { return all_rows(&(Rows){log ? logarithm : plain}, x, out, NULL); }

KERNEL softmax_backward(Array *grad, Array *out, Array *grad_x, Long log) {
    REQUIRE(dense(out, REAL) && input(grad, REAL, size_of(out)));
    return all_rows(&(Rows){log ? logarithm_backward : plain_backward, .grad = grad->data}, out, grad_x, NULL);
}

enum { STRIP = 64 };
typedef struct { const Real *x, *grad; Real *out; Long outer, length, inner, log, each; } Columns;

#define EACH_COLUMN _Pragma("omp simd") for (Long j = 0; j < n; j++)
#define EACH_ELEMENT for (Long at = first; at < end; at += c.inner) EACH_COLUMN

static void some_columns(const void *job, Long index, Real *scratch) {
    const Columns c = *(const Columns *)job;
    Long across = pieces(c.inner, STRIP);
    for (Long strip = index * c.each; strip < MIN(c.outer * across, (index + 1) * c.each); strip++) {
        Long left = strip % across * STRIP, n = MIN(STRIP, c.inner - left);
        Long first = strip / across * c.length * c.inner + left, end = first + c.length * c.inner;
        Real top[STRIP], sum[STRIP];
        double total[STRIP];
        EACH_COLUMN top[j] = -INFINITY, total[j] = 0;
        if (c.grad) {
            if (c.log) EACH_ELEMENT total[j] += c.grad[at + j];
            else EACH_ELEMENT total[j] += c.grad[at + j] * c.x[at + j];
            EACH_COLUMN sum[j] = total[j];
            if (c.log) EACH_ELEMENT c.out[at + j] = c.grad[at + j] - vector_exp(c.x[at + j]) * sum[j];
            else EACH_ELEMENT c.out[at + j] = c.x[at + j] * (c.grad[at + j] - sum[j]);
            continue;
        }
        EACH_ELEMENT top[j] = MAX(c.x[at + j], top[j]);
        EACH_ELEMENT total[j] += c.out[at + j] = vector_exp(c.x[at + j] - top[j]);
        EACH_COLUMN sum[j] = c.log ? vector_log1p(total[j] - 1) : 1 / (Real)total[j];
        if (c.log) EACH_ELEMENT c.out[at + j] = c.x[at + j] - top[j] - sum[j];
        else EACH_ELEMENT c.out[at + j] *= sum[j];
    }
}

// Softmax down the middle axis of three. Given a `grad`, it takes `x` for the result and gives the input's gradient.
KERNEL softmax_down(Array *x, Array *grad, Array *out, Long log) {
    REQUIRE(dense(x, REAL) && x->ndim == 3 && size_of(x) && output(out, REAL, size_of(x)));
    REQUIRE(is_none(grad) || input(grad, REAL, size_of(x)));
    Columns c = {x->data, data_or_null(grad), out->data, x->shape[0], x->shape[1], x->shape[2], log};
    c.each = pieces(4096, c.length * MIN(STRIP, c.inner));
    return mg_parallel(some_columns, &c, pieces(c.outer * pieces(c.inner, STRIP), c.each), 0,
                       2 * MEMORY_COST * size_of(x));
}

// `mean` may be None.
KERNEL cross_entropy(Array *logits, Array *target, Array *losses, Array *log_probs, Array *mean, Long ignored) {
    REQUIRE(dense(target, I64) && output(losses, REAL, size_of(target)) && (is_none(mean) || output(mean, REAL, 1)));
    Rows r = {logarithm, .losses = losses->data, .ignored = ignored};
    int status = all_rows(&r, logits, log_probs, target);
    if (status != OK || is_none(mean)) return status;
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t row = 0; row < r.rows; row++) total += r.losses[row] * SHRINK;
    *(Real *)mean->data = total / r.kept / SHRINK;
    return OK;
}

// `grad` is that of each row's loss or, if it is 0-d, of their mean.
KERNEL cross_entropy_backward(Array *grad, Array *log_probs, Array *target, Array *grad_x, Long ignored) {
    REQUIRE(dense(target, I64) && dense(grad, REAL) && (!grad->ndim || size_of(grad) == size_of(target)));
    Rows r = {loss_backward, .grad = grad->data, .ignored = ignored, .of_mean = !grad->ndim};
    return all_rows(&r, log_probs, grad_x, target);
}

// `out` is each row's loss or, if it is 0-d, their mean.
KERNEL nll(Array *log_probs, Array *target, Array *out, Long ignored) {
    REQUIRE(strided(log_probs, 2) && dense(out, REAL) && output(out, REAL, out->ndim ? log_probs->shape[0] : 1));
    Rows r = {.ignored = ignored, .rows = log_probs->shape[0], .n = log_probs->shape[1]};
    Matrix x = {log_probs->data, step(log_probs, 0), step(log_probs, 1)};
    int status = read_labels(&r, target);
    double total = 0;
    for (Long row = 0; row < r.rows && status == OK; row++) {
        Real loss = r.target[row] == ignored ? 0 : 0 - *from(x, row, r.target[row]).data;
        if (out->ndim) ((Real *)out->data)[row] = loss;
        total += loss * SHRINK;
    }
    if (!out->ndim) *(Real *)out->data = total / r.kept / SHRINK;
    return status;
}

KERNEL nll_backward(Array *grad, Array *target, Array *grad_x, Long ignored) {
    REQUIRE(dense(target, I64) && dense(grad, REAL) && (!grad->ndim || size_of(grad) == size_of(target)));
    Rows r = {pick_backward, .grad = grad->data, .ignored = ignored, .of_mean = !grad->ndim};
    return all_rows(&r, grad_x, grad_x, target);
}
