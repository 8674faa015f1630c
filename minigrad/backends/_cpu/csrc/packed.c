// See packed.h.
#include "packed.h"

#include "map.h"

#include "dots.h"
#include "tiles.h"

// Rows or columns of halves, whichever are contiguous, as Reals.
static Matrix widened(Matrix x, Long code, Long rows, Long columns, Real *buffer) {
#ifndef WIDE
    if (code == REAL) return x;
    if (x.column != 1 && x.row == 1) return turned(widened(turned(x), code, columns, rows, buffer));
    Primitive *cast = mg_cast(code, REAL);
    Long run = x.row == columns && x.column == 1 ? rows : 1;
    for (Long i = 0; i < rows; i += run) {
        const char *in = (const char *)part_of(x, code, i, 0).data;
        if (x.column == 1) cast(run * columns, buffer + i * columns, in, NULL, NULL, NULL);
        for (Long j = 0; x.column != 1 && j < columns; j++)
            cast(1, buffer + i * columns + j, in + 2 * j * x.column, NULL, NULL, NULL);
    }
    x = (Matrix){buffer, columns, 1};
#endif
    return x;
}

INLINE Real *spare(const Packed *p) { return p->scratch + round_up(p->k, 64) * (round_up(p->n, STRIP) + STRIP); }

static void times_by_vectors(Packed *p, Long m, Matrix a, Real *c, Long c_row, const Real *start, Long start_row) {
    if (!p->panels.data) p->panels = mg_pack(p->scratch, widened(p->b, p->code, p->k, p->n, spare(p)), p->k, p->n);
    for (Long top = 0, most = p->code == REAL ? m : 24; top < m; top += most) {
        Long rows = MIN(most, m - top);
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
