// Sums, maxima and minima. Sums go through Reals for a short stretch and doubles beyond it, so that their error does
// not grow with the length.
#include "common.h"

enum { STRETCH = 32, SUM_SHARE = 1 << 14, ENOUGH_TASKS = 32 };
enum { SUM, MOST, LEAST };

// (outer, length, inner) to (outer, parts, inner), where a part has `part` of the `length` rows.
typedef struct { const Real *x; Real *out; Long outer, length, inner, each, kind, part, parts; } Sum;

INLINE const Real *part_at(const Sum *s, Long index, Long *length) {
    Long block = s->parts > 1 ? index / s->parts : index, first = (index - block * s->parts) * s->part;
    *length = MIN(s->part, s->length - first);
    return s->x + (block * s->length + first) * s->inner;
}

// With a constant length, the compiler vectorises across the rows.
INLINE void sum_short_rows(const Real *x, Real *restrict out, Long rows, Long length) {
    for (Long row = 0; row < rows; row++) {
        Real total = 0;
        for (Long i = 0; i < length; i++) total += x[row * length + i];
        out[row] = total;
    }
}

INLINE Real sum_row(const Real *x, Long n) {
    double total = 0;
    Long i = 0;
    while (i + LANES <= n) {
        Vector parts[4] = {0};
        Long end = MIN(n, i + 4 * STRETCH * LANES);
        for (; i + 4 * LANES <= end; i += 4 * LANES)
            for (int v = 0; v < 4; v++) parts[v] += AT(x + i + v * LANES);
        for (; i + LANES <= end; i += LANES) parts[0] += AT(x + i);
        total += sum_of_lanes(parts[0] + parts[1] + (parts[2] + parts[3]));
    }
    Real rest = 0;
    for (; i < n; i++) rest += x[i];
    return total + rest;
}

// A minimum is the maximum of the negated numbers. NaN wins.
INLINE Real larger(Real a, Real b) { return (a > b) | (a != a) ? a : b; }

INLINE Real extreme_of_row(const Real *x, Long n, Real sign) {
    Real top = -INFINITY;
    if (n < LANES) {
        for (Long i = 0; i < n; i++) top = larger(x[i] * sign, top);
        return top * sign;
    }
    Vector tops = splat(top);
    for (Long i = 0; i < n; i += LANES) {
        Vector v = AT(x + MIN(i, n - LANES)) * sign;
        tops = choose((v > tops) | (v != v), v, tops);
    }
    for (int lane = 0; lane < LANES; lane++) top = larger(tops[lane], top);
    return top * sign;
}

static void reduce_rows(const void *job, Long index, Real *scratch) {
    const Sum *s = job;
    Long top = index * s->each, rows = MIN(s->each, s->outer * s->parts - top), n;
    if (s->kind == SUM && s->length == 2) return sum_short_rows(s->x + top * 2, s->out + top, rows, 2);
    if (s->kind == SUM && s->length < 16) return sum_short_rows(s->x + top * s->length, s->out + top, rows, s->length);
    for (Long row = top; row < top + rows; row++) {
        const Real *x = part_at(s, row, &n);
        s->out[row] = s->kind == SUM ? sum_row(x, n) : extreme_of_row(x, n, s->kind == MOST ? 1 : -1);
    }
}

void mg_sum_columns(const Real *x, Long rows, Long n, Long pitch, Real *out) {
    double totals[SUM_COLUMNS];
    Real parts[SUM_COLUMNS];
    memset(totals, 0, n * sizeof(double));
    for (Long row = 0; row < rows;) {
        Long end = MIN(rows, row + 2 * STRETCH);
        memset(parts, 0, n * sizeof(Real));
        for (; row + 4 <= end; row += 4, x += 4 * pitch)
            for (Long j = 0; j < n; j++) parts[j] += x[j] + x[pitch + j] + (x[2 * pitch + j] + x[3 * pitch + j]);
        for (; row < end; row++, x += pitch)
            for (Long j = 0; j < n; j++) parts[j] += x[j];
        for (Long j = 0; j < n; j++) totals[j] += parts[j];
    }
    for (Long j = 0; j < n; j++) out[j] = totals[j];
}

static void extremes_of_columns(const Real *x, Long rows, Long n, Long pitch, Real *restrict out, Real sign) {
    for (Long j = 0; j < n; j++) out[j] = -INFINITY;
    for (Long row = 0; row < rows; row++, x += pitch)
        for (Long j = 0; j < n; j++) out[j] = larger(x[j] * sign, out[j]);
    for (Long j = 0; j < n; j++) out[j] *= sign;
}

static void reduce_columns(const void *job, Long index, Real *scratch) {
    const Sum *s = job;
    Long across = pieces(s->inner, SUM_COLUMNS), left = index % across * SUM_COLUMNS, top = index / across * s->each;
    for (Long block = top, rows; block < MIN(s->outer * s->parts, top + s->each); block++) {
        const Real *x = part_at(s, block, &rows) + left;
        Real *out = s->out + block * s->inner + left;
        Long n = MIN(SUM_COLUMNS, s->inner - left);
        if (s->kind == SUM) mg_sum_columns(x, rows, n, s->inner, out);
        else extremes_of_columns(x, rows, n, s->inner, out, s->kind == MOST ? 1 : -1);
    }
}

// Several blocks to a task, each so short that no double is needed.
static void sum_short_columns(const void *job, Long index, Real *scratch) {
    const Sum s = *(const Sum *)job;
    for (Long block = index * s.each; block < MIN(s.outer, (index + 1) * s.each); block++)
        for (Long j = 0; j < s.inner; j += LANES) {
            Long left = MIN(j, s.inner - LANES);  // the last vector may overlap the one before it
            Vector total = splat(0);
            for (Long i = 0; i < s.length; i++) total += AT(s.x + (block * s.length + i) * s.inner + left);
            AT(s.out + block * s.inner + left) = total;
        }
}

static int reduce_parts(Sum s) {
    double work = 8. * s.outer * s.length * s.inner + MEMORY_COST * s.outer * s.inner;
    s.each = pieces(SUM_SHARE, s.part * s.inner);
    if (s.kind == SUM && s.length <= 8 && s.inner >= LANES && s.each > 1)
        return mg_parallel(sum_short_columns, &s, pieces(s.outer, s.each), 0, work);
    Long tasks = pieces(s.outer * s.parts, s.each) * pieces(s.inner, SUM_COLUMNS);
    return mg_parallel(s.inner == 1 ? reduce_rows : reduce_columns, &s, tasks, 0, work);
}

// (outer, length, inner) to (outer, inner). A long axis with few results is cut into parts, by the shape alone.
KERNEL reduce(Array *x, Array *out, Long outer, Long length, Long inner, Long kind) {
    REQUIRE(outer > 0 && length > 0 && inner > 0 && kind >= SUM && kind <= LEAST);
    REQUIRE(input(x, REAL, outer * length * inner) && output(out, REAL, outer * inner));
    Sum s = {x->data, out->data, outer, length, inner, .kind = kind, length, 1};
    Long part = MAX(SUM_SHARE / MIN(inner, SUM_COLUMNS), 128), parts = pieces(length, part);
    if (parts < 3 || outer * pieces(inner, SUM_COLUMNS) >= ENOUGH_TASKS) return reduce_parts(s);
    if (!(s.out = mg_borrow(outer * parts * inner))) return NO_MEMORY;
    s.part = part, s.parts = parts;
    int status = reduce_parts(s);
    if (!status) status = reduce_parts((Sum){s.out, out->data, outer, parts, inner, .kind = kind, parts, 1});
    mg_give_back(s.out);
    return status;
}
