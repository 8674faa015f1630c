// Running totals and extremes down the middle axis of (outer, length, inner). Totals are kept in doubles.
// Also the search of sorted rows.
#include "common.h"

enum { SHARE = 1 << 14, COLUMNS = 256, ROWS = 4 };
enum { SUM, PRODUCT, PRODUCT_BACKWARD, MOST, LEAST };

typedef struct { const Real *x, *grad, *products; void *out; Long outer, length, inner, each, kind, backwards; } Scan;

// Scans `n` lines side by side, since each step of one must wait for the last. They start at `at`, `apart` apart.
INLINE void scan_lines(const Scan *s, int kind, Long at, Long n, Long apart, double *totals, int32_t *places) {
    const Real *restrict x = s->x;
    Real *restrict out = s->out;
    Long step = s->backwards ? -s->inner : s->inner, length = s->length;
    at += s->backwards ? (length - 1) * s->inner : 0;
    for (Long j = 0; j < n; j++) {
        totals[j] = kind == PRODUCT ? 1 : kind >= MOST ? x[at + j * apart] : -0.0;  // which adds nothing even to -0.0
        places[j] = 0;
    }
    for (Long i = 0; i < length; i++, at += step) {
        for (Long j = 0; j < n; j++) {
            Long k = at + j * apart;
            if (kind == SUM) out[k] = totals[j] += x[k];
            if (kind == PRODUCT) out[k] = totals[j] *= x[k];
            if (kind == PRODUCT_BACKWARD) {
                double later = totals[j] + s->grad[k];
                out[k] = i + 1 < length ? later * s->products[k + step] : later;
                totals[j] = later * x[k];
            }
            if (kind >= MOST) {
                int wins = (x[k] != x[k]) | (kind == MOST ? x[k] >= totals[j] : x[k] <= totals[j]);
                totals[j] = wins ? x[k] : totals[j];
                ((int32_t *)s->out)[k] = places[j] = wins ? i : places[j];
            }
        }
    }
}

INLINE void scan_blocks(const Scan *s, int kind, Long index) {
    Long across = pieces(s->inner, COLUMNS), left = index % across * COLUMNS, block = index / across * s->each;
    Long end = MIN(s->outer, block + s->each), size = s->length * s->inner;
    double totals[COLUMNS], few_totals[ROWS];
    int32_t places[COLUMNS], few_places[ROWS];
    for (; s->inner == 1 && block + ROWS <= end; block += ROWS)
        scan_lines(s, kind, block * size, ROWS, size, few_totals, few_places);
    for (; block < end; block++)
        if (s->inner == 1) scan_lines(s, kind, block * size, 1, 1, few_totals, few_places);
        else scan_lines(s, kind, block * size + left, MIN(COLUMNS, s->inner - left), 1, totals, places);
}

static void scan_share(const void *job, Long index, Real *scratch) {
    const Scan s = *(const Scan *)job;
    if (s.kind == SUM) scan_blocks(&s, SUM, index);
    else if (s.kind == PRODUCT) scan_blocks(&s, PRODUCT, index);
    else if (s.kind == PRODUCT_BACKWARD) scan_blocks(&s, PRODUCT_BACKWARD, index);
    else if (s.kind == MOST) scan_blocks(&s, MOST, index);
    else scan_blocks(&s, LEAST, index);
}

// See _axis_kernels.py. Only PRODUCT_BACKWARD reads `grad` and `products`.
KERNEL scan(Array *x, Array *grad, Array *products, Array *out, Long outer, Long length, Long inner, Long kind,
            Long backwards) {
    Long size = size_of(x);
    REQUIRE(outer > 0 && length > 0 && inner > 0 && kind >= SUM && kind <= LEAST);
    REQUIRE(input(x, REAL, outer * length * inner) && output(out, kind >= MOST ? I32 : REAL, size));
    REQUIRE(kind != PRODUCT_BACKWARD || (input(grad, REAL, size) && input(products, REAL, size)));
    REQUIRE(kind < MOST || length <= INT32_MAX);
    Scan s = {x->data, data_or_null(grad), data_or_null(products), out->data, outer, length, inner};
    s.each = round_up(pieces(SHARE, length * inner), inner == 1 ? ROWS : 1), s.kind = kind, s.backwards = backwards;
    return mg_parallel(scan_share, &s, pieces(outer, s.each) * pieces(inner, COLUMNS), 0, MEMORY_COST * size);
}

typedef struct { const Real *rows, *values; int32_t *out; Long length, count, size, right; } Search;

// Each halving is a choice and no branch, since it cannot be predicted.
static void search_share(const void *job, Long index, Real *scratch) {
    const Search s = *(const Search *)job;
    for (Long i = index * SHARE / 8, end = MIN(s.size, i + SHARE / 8); i < end;) {
        const Real *row = s.rows + i / s.count * s.length;
        for (Long stop = MIN(end, (i / s.count + 1) * s.count); i < stop; i++) {
            Real value = s.values[i];
            Long low = 0;
            for (Long span = s.length + 1; span > 1; span -= span / 2) {
                Real last = row[low + span / 2 - 1];
                low += span / 2 & -(Long)!(s.right ? last > value : last >= value);
            }
            s.out[i] = low;
        }
    }
}

KERNEL search_rows(Array *rows, Array *values, Array *out, Long right) {
    REQUIRE(dense(rows, REAL) && rows->ndim && size_of(rows) && dense(values, REAL) && size_of(values));
    Long length = rows->shape[rows->ndim - 1], size = size_of(values), number = size_of(rows) / length;
    REQUIRE(output(out, I32, size) && size % number == 0 && length <= INT32_MAX);
    Search s = {rows->data, values->data, out->data, length, size / number, size, right};
    return mg_parallel(search_share, &s, pieces(size, SHARE / 8), 0, 8 * MEMORY_COST * size);
}
