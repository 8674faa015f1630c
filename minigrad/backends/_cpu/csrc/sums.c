// Sums go through float32 for a short stretch and float64 beyond it, so their error does not grow with the length.
#include "common.h"

enum { STRETCH = 32, SUM_SHARE = 1 << 14 };
typedef struct { const float *x; float *out; long outer, length, inner, each; } Sum;

static void sum_rows(const void *job, long index, float *scratch) {
    const Sum *s = job;
    for (long row = index * s->each; row < MIN(s->outer, (index + 1) * s->each); row++) {
        const float *x = s->x + row * s->length;
        double total = 0;
        for (long first = 0; first < s->length; first += STRETCH * LANES) {
            float part = 0;
            long end = MIN(s->length, first + STRETCH * LANES);
#pragma omp simd reduction(+ : part)
            for (long i = first; i < end; i++) part += x[i];
            total += part;
        }
        s->out[row] = total;
    }
}

void mg_sum_columns(const float *x, long rows, long n, long pitch, float *out) {
    double totals[SUM_COLUMNS];
    float parts[SUM_COLUMNS];
    memset(totals, 0, n * sizeof(double));
    for (long first = 0; first < rows; first += STRETCH) {
        memset(parts, 0, n * sizeof(float));
        for (long row = first; row < MIN(rows, first + STRETCH); row++)
            for (long j = 0; j < n; j++) parts[j] += x[row * pitch + j];
        for (long j = 0; j < n; j++) totals[j] += parts[j];
    }
    for (long j = 0; j < n; j++) out[j] = totals[j];
}

static void sum_columns(const void *job, long index, float *scratch) {
    const Sum *s = job;
    long across = pieces(s->inner, s->each), block = index / across, left = index % across * s->each;
    mg_sum_columns(s->x + block * s->length * s->inner + left, s->length, MIN(s->each, s->inner - left), s->inner,
                   s->out + block * s->inner + left);
}

// (outer, length, inner) to (outer, inner).
KERNEL sum(Array *x, Array *out, long outer, long length, long inner) {
    REQUIRE(outer > 0 && length > 0 && inner > 0);
    REQUIRE(input(x, F32, outer * length * inner) && output(out, F32, outer * inner));
    Sum s = {x->data, out->data, outer, length, inner, inner == 1 ? pieces(SUM_SHARE, length) : SUM_COLUMNS};
    return mg_parallel(inner == 1 ? sum_rows : sum_columns, &s,
                       inner == 1 ? pieces(outer, s.each) : outer * pieces(inner, s.each), 0, 4. * size_of(x));
}
