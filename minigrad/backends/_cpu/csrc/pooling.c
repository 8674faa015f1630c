// Max pooling of NCHW images, a tile of output rows at a time.
#include <stdlib.h>

#include "staging.h"
#include "window.h"

enum { SLACK = 4 * LANES };  // rows are read in whole vectors, which run over into the slack

typedef struct {
    Window w;
    Long planes, height, width, places, each, code;
    Long band_width, tile_rows, pitch;  // a band is the padded input rows that some output rows read
    const void *x, *grad;
    void *out, *grad_x;
    int32_t *chosen;
    RealBits *origins;
} Sliding;

typedef struct { Long top, rows; } Part;  // some rows of the output

INLINE Long reach(const Window *w, int axis, Long places) {
    return (places - 1) * w->stride[axis] + (w->size[axis] - 1) * w->dilation[axis] + 1;
}
INLINE Long band_floats(const Sliding *s) {
    return round_up(reach(&s->w, 0, s->tile_rows) * s->band_width + SLACK, 16);
}

// Copies the input rows that a part reads. The band's padding must be filled already.
INLINE void fill_band(const Sliding *s, const Real *plane, Part p, Real *band) {
    Long origin = p.top * s->w.stride[0] - s->w.padding[0];
    for (Long y = MAX(origin, 0); y < MIN(s->height, origin + reach(&s->w, 0, p.rows)); y++)
        copy_row(band + (y - origin) * s->band_width + s->w.padding[1], plane + y * s->width, s->width);
}

static int read_window(Sliding *s, Array *x, Array *window) {
    REQUIRE(slides_over(window, x) && is_staged_or_real(x->code));
    const Window *w = window->data;
    *s = (Sliding){*w, x->shape[0] * x->shape[1], x->shape[2], x->shape[3], w->out[0] * w->out[1], .x = x->data};
    s->code = x->code, s->each = pieces(1 << 14, s->height * s->width);
    s->band_width = round_up(MAX(reach(w, 1, w->out[1]), w->padding[1] + s->width), LANES);
    s->tile_rows = MAX(MIN(w->out[0], 4096 / w->size[0] / w->size[1] / w->out[1]), 1);
    s->pitch = round_up(s->tile_rows * w->out[1] + LANES, 16);
    return OK;
}

// Every `stride`th float. Only the first n lanes mean anything.
INLINE Vector every(const Real *in, Long stride, Long n) {
    if (stride <= 2) return stride == 1 ? AT(in) : evens(in);
    Vector v;
    for (int lane = 0; lane < LANES; lane++) v[lane] = in[MIN(lane, n - 1) * stride];
    return v;
}

// `origins` has two rows: for each window, the place of its first tap, and of its first tap inside the image.
INLINE void pool_rows(const Sliding *s, Window w, Part p, const Real *in, Long wide, Real *best, RealBits *where) {
    const RealBits *origins = s->origins + p.top * w.out[1];
    for (Long y = 0; y < p.rows; y++)
        for (Long x = 0, at = y * w.out[1]; x < w.out[1]; x += LANES, at += LANES) {
            Vector value = splat(-INFINITY), place = AT(origins + s->places + at);
            Mask origin = (Mask)AT(origins + at);
            for (Long i = 0; i < w.size[0]; i++)
                for (Long j = 0; j < w.size[1]; j++) {
                    Long row = i * w.dilation[0], column = j * w.dilation[1];
                    Vector tap = every(in + (y * w.stride[0] + row) * wide + x * w.stride[1] + column, w.stride[1],
                                       w.out[1] - x);
                    Mask wins = ~(tap <= value) & (value == value);
                    value = choose(wins, tap, value);
                    place = choose(wins, (Vector)(origin + (RealBits)(row * s->width + column)), place);
                }
            AT(best + at) = value, AT(where + at) = place;
        }
}

static void pool_planes(const void *job, Long index, Real *band) {
    const Sliding s = *(const Sliding *)job;
    Real *best = band + band_floats(&s);
    RealBits *where = (RealBits *)(best + s.pitch);
    Long area = s.height * s.width, planes = s.planes, start = index * s.each, end = MIN(planes, start + s.each);
    const Real *x = as_reals(s.x, s.code, start * area, (end - start) * area, best + 2 * s.pitch);
    int inside = !s.w.padding[0] && !s.w.padding[1] && reach(&s.w, 0, s.w.out[0]) <= s.height
        && reach(&s.w, 1, s.w.out[1]) <= s.width;
    Window halving = {{2, 2}, {2, 2}, {0, 0}, {1, 1}, {s.w.out[0], s.w.out[1]}};  // the usual one, to unroll its loops
    int halves = !memcmp(&halving, &s.w, sizeof halving);
    for (Long top = 0; top < s.w.out[0]; top += s.tile_rows) {
        Part p = {top, MIN(s.tile_rows, s.w.out[0] - top)};
        Long first = top * s.w.out[1], n = p.rows * s.w.out[1];
        for (Long i = 0; i < band_floats(&s); i += LANES) AT(band + i) = splat(-INFINITY);
        for (Long plane = start; plane < end; plane++) {
            // Whole vectors run over the end of a plane, so the last planes are copied even if they need no padding.
            int in_place = inside && (planes - plane - 1) * area >= SLACK;
            const Real *in = in_place ? x + (plane - start) * area + top * s.w.stride[0] * s.width : band;
            Long wide = in_place ? s.width : s.band_width;
            if (!in_place) fill_band(&s, x + (plane - start) * area, p, band);
            if (halves)
                pool_rows(&s, (Window){{2, 2}, {2, 2}, {0, 0}, {1, 1}, {0, s.w.out[1]}}, p, in, wide, best, where);
            else
                pool_rows(&s, s.w, p, in, wide, best, where);
            store_reals(s.out, s.code, plane * s.places + first, n, best);
            for (Long i = 0; i < n; i++) s.chosen[plane * s.places + first + i] = where[i];
        }
    }
}

KERNEL max_pool(Array *x, Array *out, Array *chosen, Array *window) {
    Sliding s;
    REQUIRE(read_window(&s, x, window) == OK && s.height * s.width <= INT32_MAX / 2);
    Long planes = s.planes;
    REQUIRE(output(out, s.code, planes * s.places) && output(chosen, I32, planes * s.places));
    if (!(s.origins = calloc(2 * s.places + LANES, sizeof(RealBits)))) return NO_MEMORY;
    for (Long at = 0; at < s.places; at++) {
        Long y = at / s.w.out[1] * s.w.stride[0] - s.w.padding[0], x = at % s.w.out[1] * s.w.stride[1] - s.w.padding[1];
        s.origins[at] = y * s.width + x;
        y += y < 0 ? round_up(-y, s.w.dilation[0]) : 0, x += x < 0 ? round_up(-x, s.w.dilation[1]) : 0;
        s.origins[s.places + at] = y * s.width + x;
    }
    s.out = out->data, s.chosen = chosen->data;
    Long staged = is_half(s.code) * (s.each * s.height * s.width + SLACK);
    int status = mg_parallel(pool_planes, &s, pieces(planes, s.each), band_floats(&s) + 2 * s.pitch + staged,
                             MEMORY_COST * planes * s.places * s.w.size[0] * s.w.size[1]);
    free(s.origins);
    return status;
}

static void unpool_planes(const void *job, Long index, Real *scratch) {
    const Sliding s = *(const Sliding *)job;
    Long area = s.height * s.width;
    for (Long plane = index * s.each; plane < MIN(s.planes, (index + 1) * s.each); plane++) {
        Real *out = memset(room_for(s.grad_x, s.code, plane * area, scratch), 0, area * sizeof(Real));
        const Real *grad = as_reals(s.grad, s.code, plane * s.places, s.places, scratch + area);
        const int32_t *chosen = s.chosen + plane * s.places;
        for (Long at = 0; at < s.places; at++)
            if ((uint32_t)chosen[at] < area) out[chosen[at]] += grad[at];
        store_reals(s.grad_x, s.code, plane * area, area, out);
    }
}

KERNEL max_pool_backward(Array *grad, Array *chosen, Array *grad_x, Array *window) {
    Sliding s;
    REQUIRE(read_window(&s, grad_x, window) == OK && grad_x->flags & WRITABLE);
    Long planes = s.planes;
    REQUIRE(input(grad, s.code, planes * s.places) && input(chosen, I32, planes * s.places));
    s.grad = grad->data, s.chosen = chosen->data, s.grad_x = grad_x->data;
    Long staged = is_half(s.code) * (s.height * s.width + s.places);
    return mg_parallel(unpool_planes, &s, pieces(planes, s.each), staged, MEMORY_COST * size_of(grad_x));
}
