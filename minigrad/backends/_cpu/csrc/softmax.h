// Softmax of one row, for softmax.c and attention.c.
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

INLINE void softmax_row(const float *x, float *out, long n) {
    float inverse = 1 / exponentials(x, out, n, largest(x, n));
    for (long i = 0; i < n; i++) out[i] *= inverse;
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

INLINE void softmax_row_backward(const float *grad, const float *out, float *grad_x, long n, float scale) {
    float mean = dot(grad, out, n);
    for (long i = 0; i < n; i++) grad_x[i] = out[i] * (grad[i] - mean) * scale;
}
