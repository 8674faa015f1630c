// Sums go through float32 for a short stretch and float64 beyond it, so their error does not grow with the length.
#include "common.h"

enum { STRETCH = 32, SUM_SHARE = 1 << 14 };
typedef struct { const float *x; float *out; Long outer, length, inner, each; } Sum;

// With a constant length, the compiler vectorises across the rows.
INLINE void sum_short_rows(const float *x, float *restrict out, Long rows, Long length) {
    for (Long row = 0; row < rows; row++) {
        float total = 0;
        for (Long i = 0; i < length; i++) total += x[row * length + i];
        out[row] = total;
    }
}

static void sum_rows(const void *job, Long index, float *scratch) {
    const Sum *s = job;
    Long top = index * s->each, rows = MIN(s->each, s->outer - top);
    if (s->length == 2) return sum_short_rows(s->x + top * 2, s->out + top, rows, 2);
    if (s->length < 16) return sum_short_rows(s->x + top * s->length, s->out + top, rows, s->length);
    for (Long row = top; row < top + rows; row++) {
        const float *x = s->x + row * s->length;
        double total = 0;
        for (Long first = 0; first < s->length; first += STRETCH * LANES) {
            float part = 0;
            Long end = MIN(s->length, first + STRETCH * LANES);
#pragma omp simd reduction(+ : part)
            for (Long i = first; i < end; i++) part += x[i];
            total += part;
        }
        s->out[row] = total;
    }
}

void mg_sum_columns(const float *x, Long rows, Long n, Long pitch, float *out) {
    double totals[SUM_COLUMNS];
    float parts[SUM_COLUMNS];
    memset(totals, 0, n * sizeof(double));
    for (Long first = 0; first < rows; first += STRETCH) {
        memset(parts, 0, n * sizeof(float));
        for (Long row = first; row < MIN(rows, first + STRETCH); row++)
            for (Long j = 0; j < n; j++) parts[j] += x[row * pitch + j];
        for (Long j = 0; j < n; j++) totals[j] += parts[j];
    }
    for (Long j = 0; j < n; j++) out[j] = totals[j];
}

static void sum_columns(const void *job, Long index, float *scratch) {
    const Sum *s = job;
    Long across = pieces(s->inner, s->each), block = index / across, left = index % across * s->each;
    mg_sum_columns(s->x + block * s->length * s->inner + left, s->length, MIN(s->each, s->inner - left), s->inner,
                   s->out + block * s->inner + left);
}

// Several blocks to a task, each so short that float32 will do.
static void sum_short_columns(const void *job, Long index, float *scratch) {
    const Sum s = *(const Sum *)job;
    for (Long block = index * s.each; block < MIN(s.outer, (index + 1) * s.each); block++)
        for (Long j = 0; j < s.inner; j += LANES) {
            Long left = MIN(j, s.inner - LANES);  // the last vector may overlap the one before it
            Vector total = splat(0);
            for (Long i = 0; i < s.length; i++) total += AT(s.x + (block * s.length + i) * s.inner + left);
            AT(s.out + block * s.inner + left) = total;
        }
}

// (outer, length, inner) to (outer, inner).
KERNEL sum(Array *x, Array *out, Long outer, Long length, Long inner) {
    REQUIRE(outer > 0 && length > 0 && inner > 0);
    REQUIRE(input(x, F32, outer * length * inner) && output(out, F32, outer * inner));
    Sum s = {x->data, out->data, outer, length, inner, pieces(SUM_SHARE, length * inner)};
    double work = 4. * size_of(x) + MEMORY_COST * outer * inner;
    if (inner == 1 || (length <= 8 && inner >= LANES && s.each > 1))
        return mg_parallel(inner == 1 ? sum_rows : sum_short_columns, &s, pieces(outer, s.each), 0, work);
    s.each = SUM_COLUMNS;
    return mg_parallel(sum_columns, &s, outer * pieces(inner, s.each), 0, work);
}

static void run_down(const void *job, Long index, float *scratch) {
    const Sum s = *(const Sum *)job;
    Long across = pieces(s.inner, SUM_COLUMNS), left = index % across * SUM_COLUMNS, top = index / across * s.each;
    for (Long block = top; block < MIN(s.outer, top + s.each); block++) {
        Long at = block * s.length * s.inner + left, end = at + s.length * s.inner;
        Long n = MIN(SUM_COLUMNS, s.inner - left);
        double totals[SUM_COLUMNS], total = -0.0;  // which adds nothing even to -0.0
        if (s.inner == 1) {
            for (; at < end; at++) s.out[at] = total += s.x[at];
            continue;
        }
        for (Long j = 0; j < n; j++) totals[j] = total;
        for (; at < end; at += s.inner)
            for (Long j = 0; j < n; j++) s.out[at + j] = totals[j] += s.x[at + j];
    }
}

// The running sums down the middle axis of (outer, length, inner), all in float64.
KERNEL running_sum(Array *x, Array *out, Long outer, Long length, Long inner) {
    REQUIRE(outer > 0 && length > 0 && inner > 0);
    REQUIRE(input(x, F32, outer * length * inner) && output(out, F32, size_of(x)));
    Sum s = {x->data, out->data, outer, length, inner, pieces(SUM_SHARE, length * inner)};
    return mg_parallel(run_down, &s, pieces(outer, s.each) * pieces(inner, SUM_COLUMNS), 0, MEMORY_COST * size_of(x));
}
