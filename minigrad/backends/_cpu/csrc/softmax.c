// Softmax and cross-entropy along the last axis.
#include "common.h"
#include "functions.h"

enum { STRETCH = 2048 };  // float32 sums run this far before they join a float64 one

INLINE float largest(const float *x, long n) {
    Vector tops = splat(-INFINITY);
    long i = 0;
    for (; i + LANES <= n; i += LANES) tops = choose(AT(x + i) > tops, AT(x + i), tops);
    float top = -INFINITY;
    for (int lane = 0; lane < LANES; lane++) top = MAX(tops[lane], top);
    for (; i < n; i++) top = MAX(x[i], top);
    return top;
}

// out = exp(x - top), and its sum. A NaN, which `largest` passes over, spoils the sum and so the row.
INLINE float exponentials(const float *x, float *out, long n, float top) {
    double total = 0;
    for (long start = 0; start < n; start += STRETCH) {
        float part = 0;
        long stop = MIN(n, start + STRETCH);
#pragma omp simd reduction(+ : part)
        for (long i = start; i < stop; i++) part += out[i] = vector_exp(x[i] - top);
        total += part;
    }
    return total;
}

// The sum of `a * b`, or of `a` if `b` is NULL.
INLINE float dot(const float *a, const float *b, long n) {
    double total = 0;
    for (long start = 0; start < n; start += STRETCH) {
        float part = 0;
        long stop = MIN(n, start + STRETCH);
#pragma omp simd reduction(+ : part)
        for (long i = start; i < stop; i++) part += b ? a[i] * b[i] : a[i];
        total += part;
    }
    return total;
}

typedef struct Rows {
    void (*row)(const struct Rows *, long row, const float *x, float *out);
    const float *x, *grad;
    float *out, *losses;
    const int64_t *target;
    long ignored, of_mean, kept, rows, n, each;
} Rows;

static void some_rows(const void *job, long index, float *scratch) {
    const Rows *r = job;
    for (long row = index * r->each; row < MIN(r->rows, (index + 1) * r->each); row++)
        r->row(r, row, r->x + row * r->n, r->out + row * r->n);
}

static int all_rows(Rows *r, Array *x, Array *out, Array *target) {
    REQUIRE(dense(x, F32) && x->ndim && size_of(x) && output(out, F32, size_of(x)));
    r->x = x->data, r->out = out->data, r->n = x->shape[x->ndim - 1], r->rows = size_of(x) / r->n;
    if (target) {
        REQUIRE(input(target, I64, r->rows));
        r->target = target->data;
        for (long i = 0; i < r->rows; i++) {
            if (r->target[i] == r->ignored) continue;
            if (r->target[i] < 0 || r->target[i] >= r->n) return BAD_INDEX;
            r->kept++;
        }
    }
    r->each = pieces(4096, r->n);
    return mg_parallel(some_rows, r, pieces(r->rows, r->each), 0, 2 * MEMORY_COST * size_of(x));
}

static void plain(const Rows *r, long row, const float *x, float *out) {
    float inverse = 1 / exponentials(x, out, r->n, largest(x, r->n));
    for (long i = 0; i < r->n; i++) out[i] *= inverse;
}

static void logarithm(const Rows *r, long row, const float *x, float *out) {
    float top = largest(x, r->n), log_total = logf(exponentials(x, out, r->n, top));
    for (long i = 0; i < r->n; i++) out[i] = x[i] - top - log_total;
    if (r->target) r->losses[row] = r->target[row] == r->ignored ? 0 : 0 - out[r->target[row]];
}

static void plain_backward(const Rows *r, long row, const float *out, float *grad_x) {
    const float *grad = r->grad + row * r->n;
    float mean = dot(grad, out, r->n);
    for (long i = 0; i < r->n; i++) grad_x[i] = out[i] * (grad[i] - mean);
}

static void logarithm_backward(const Rows *r, long row, const float *out, float *grad_x) {
    const float *grad = r->grad + row * r->n;
    float total = dot(grad, NULL, r->n);
    for (long i = 0; i < r->n; i++) grad_x[i] = grad[i] - vector_exp(out[i]) * total;
}

static void loss_backward(const Rows *r, long row, const float *log_probs, float *grad_x) {
    int counts = r->target[row] != r->ignored;
    float grad = !counts ? 0 : r->of_mean ? r->grad[0] / r->kept : r->grad[row];
    for (long i = 0; i < r->n; i++) grad_x[i] = vector_exp(log_probs[i]) * grad;
    if (counts) grad_x[r->target[row]] -= grad;
}

KERNEL softmax(Array *x, Array *out, long log) { return all_rows(&(Rows){log ? logarithm : plain}, x, out, NULL); }

KERNEL softmax_backward(Array *grad, Array *out, Array *grad_x, long log) {
    REQUIRE(dense(out, F32) && input(grad, F32, size_of(out)));
    return all_rows(&(Rows){log ? logarithm_backward : plain_backward, .grad = grad->data}, out, grad_x, NULL);
}

// `mean` may be None.
KERNEL cross_entropy(Array *logits, Array *target, Array *losses, Array *log_probs, Array *mean, long ignored) {
    REQUIRE(dense(target, I64) && output(losses, F32, size_of(target)) && (mean == mg_none || output(mean, F32, 1)));
    Rows r = {logarithm, .losses = losses->data, .ignored = ignored};
    int status = all_rows(&r, logits, log_probs, target);
    if (status == OK && mean != mg_none) *(float *)mean->data = dot(r.losses, NULL, r.rows) / r.kept;
    return status;
}

// `grad` is that of each row's loss or, if it is 0-d, of their mean.
KERNEL cross_entropy_backward(Array *grad, Array *log_probs, Array *target, Array *grad_x, long ignored) {
    REQUIRE(dense(target, I64) && dense(grad, F32) && (!grad->ndim || size_of(grad) == size_of(target)));
    Rows r = {loss_backward, .grad = grad->data, .ignored = ignored, .of_mean = !grad->ndim};
    return all_rows(&r, log_probs, grad_x, target);
}
