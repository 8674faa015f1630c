// See packed.h.
#include "packed.h"

#include "dots.h"
#include "staging.h"
#include "tiles.h"

// Halves as Reals, read along whichever axis is contiguous.
static Matrix widened(Matrix x, Long code, Long rows, Long columns, Real *buffer) {
    if (code == REAL) return x;
    if (x.column == 1) return as_real_rows(x.data, code, 0, x.row, rows, columns, buffer);
    if (x.row == 1) return turned(widened(turned(x), code, columns, rows, buffer));
    for (Long i = 0; i < rows * columns; i++)
        as_reals(x.data, code, i / columns * x.row + i % columns * x.column, 1, buffer + i);
    return (Matrix){buffer, columns, 1};
}

INLINE Real *spare(const Packed *p) { return p->scratch + round_up(p->k, 64) * (round_up(p->n, STRIP) + STRIP); }

// Halves are widened a panel at a time, which stays in L1.
static Panels pack_reals(const Packed *p) {
    if (p->code == REAL) return mg_pack(p->scratch, p->b, p->k, p->n);
    Long whole = p->b.column == 1 ? p->n / PANEL * PANEL : 0;
    for (Long top = 0; top < p->k && whole; top += 8)
        for (Long j = 0; j < whole; j += PANEL)
            for (Long i = top; i < MIN(top + 8, p->k); i++)
                as_reals(p->b.data, p->code, i * p->b.row + j, PANEL, p->scratch + j * p->k + i * PANEL);
    for (Long j = whole; j < p->n; j += PANEL) {
        Long n = MIN(PANEL, p->n - j);
        mg_pack(p->scratch + j * p->k, widened(part_of(p->b, p->code, 0, j), p->code, p->k, n, spare(p)), p->k, n);
    }
    return (Panels){p->scratch, PANEL, p->k * PANEL};
}

static void times_by_vectors(Packed *p, Long m, Matrix a, Real *c, Long c_row, const Real *start, Long start_row) {
    if (!p->panels.data) p->panels = pack_reals(p);
    for (Long top = 0, most = p->code == REAL ? m : 24; top < m; top += most) {
        Long rows = MIN(most, m - top);
        for (Long i = 0; p->code != REAL && a.row == 1 && i < p->k; i++)  // the processor would not foresee these
            __builtin_prefetch(part_of(a, p->code, top + 2 * most, i).data, 0, 2);
        Matrix left = widened(part_of(a, p->code, top, 0), p->code, rows, p->k, spare(p));
        mg_multiply(rows, p->n, p->k, left, p->panels, c + top * c_row, c_row, start ? start + top * start_row : NULL,
                    start_row);
    }
}

INLINE int has_runs(Matrix x) { return x.row == 1 || x.column == 1; }

Long mg_choose_unit(Long left_code, Long code, Matrix a, Matrix b, Long m, Long at_once, Long k, Long n) {
    if (code == F16 || !has_runs(a) || !has_runs(b)) return BY_VECTORS;
    if (!HAS_TILES || !mg_units.tiles)
        return !is_float(code) && mg_units.dots && dots_take(left_code, code) ? BY_DOTS : BY_VECTORS;
    if (code != F32) return BY_TILES;
    // In cycles for each row on Emerald Rapids: the products, and then the packing. Tiles must win by a margin, as they
    // lose more than vectors do while the core's other thread is busy.
    double padded = (double)round_up(k, 32) * round_up(n, 32), waste = (double)round_up(at_once, 16) / at_once;
    double on_tiles = padded * waste / (at_once > 16 ? 64 : 54) + 0.45 * k + (0.7 * padded + 3000) / m;
    return 1.25 * on_tiles < (double)k * round_up(n, LANES) / 32 ? BY_TILES : BY_VECTORS;
}

void mg_prepare(Packed *p) {
    p->panels.data = NULL;
#if HAS_DOTS
    if (p->unit == BY_DOTS) prepare_dots(p);
#endif
#if HAS_TILES
    if (p->unit == BY_TILES) p->range = pack_words(spare(p), turned(p->b), p->code, p->n, p->k, 1);
#endif
}

void mg_times(Packed *p, Long m, Matrix a, Real *c, Long c_row, const Real *start, Long start_row) {
    if (p->unit == BY_VECTORS) return times_by_vectors(p, m, a, c, c_row, start, start_row);
#if HAS_DOTS
    if (p->unit == BY_DOTS) return times_by_dots(p, m, a, c, c_row, start, start_row);
#endif
#if HAS_TILES
    char *right = (char *)spare(p), *left = right + pieces(p->n, STRIP) * strip_bytes(p->code, p->k);
    claim_tiles();
    for (Long top = 0; top < m; top += STRIP, c += STRIP * c_row, start = start ? start + STRIP * start_row : NULL) {
        Long rows = MIN(STRIP, m - top);
        Matrix strip = part_of(a, p->code, top, 0);
        Range range = pack_words(left, strip, p->left_code, rows, p->k, 0);
        if (p->code != F32 || splits_well(range, p->range))
            multiply_tiles(p, rows, left, right, c, c_row, start, start_row,
                           rows == STRIP ? part_of(strip, p->code, STRIP, 0) : (Matrix){0});
        else
            times_by_vectors(p, rows, strip, c, c_row, start, start_row);
    }
    release_tiles();
#endif
}
