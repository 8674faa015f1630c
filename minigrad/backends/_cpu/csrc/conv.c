// Convolution of NCHW images, with no unfolding. A tile of the images is padded into the cache, and the product reads
// each tap there through a table of offsets. The input's gradient is the same sweep, over the output's gradient.
#include <stdlib.h>

#include "depthwise.h"
#include "product.h"
#include "window.h"

#include "pointwise.h"
#ifdef WIDE  // which is chosen for its rounding, and so always takes the direct sum
#define winograd(...) DECLINED
#define winograd_weigh(...) DECLINED
#else
#include "winograd.h"
#endif

enum { TILE_FLOATS = (192 << 10) / sizeof(Real), DEPTH = 320, SWATH = 4 * LANES };

// Along one axis, a sweep reads tap t of place j at index `first + j * step` of its source, and writes index
// `phase + j * spread` of its target. Only a strided convolution's gradient has several phases, each with some of the
// taps. In a tile, tap t of place j is at `slot + j`: taps that read the same indices share a stretch of slots.
typedef struct { Long first, phase, stretch, slot; } Tap;
typedef struct { Long first, slot, length; } Stretch;
typedef struct {
    Long source, target, step, spread, places, tile, slots, taps, stretches;
    Tap *tap;
    Stretch *stretch;
} Axis;

// Which places a phase writes, and which rows of the packed weights it takes.
typedef struct { Long y, x, first, depth; } Phase;

typedef struct {
    Axis y, x;
    Long images, groups, inputs, outputs;  // the channels of one group, in the source and in the target
    Long backward, tile_images, tiles, area, pitch, depth, phases, narrow, each;
    Long code;  // of the images, which may be halves
    const void *source, *grad;
    const Real *weight, *bias;
    void *target;
    Real *panels;  // the packed weights, or each task's sum for their gradient
    Phase *phase;
    Long *offsets, *weights;  // for each row of the right operand, where its factor is in a tile, and its weights
} Sweep;

typedef struct { Long group, image, images, top, rows, left, columns, size; } Tile;

static void lay_out(Axis *a, int backward) {
    a->stretches = a->slots = 0;
    for (Long i = 0; i < a->taps; i++) {
        Tap *t = a->tap + (backward ? a->taps - 1 - i : i);  // by rising `first`
        Stretch *s = a->stretch + a->stretches - 1;
        while (s >= a->stretch && ((t->first - s->first) % a->step || (t->first - s->first) / a->step > s->length)) s--;
        if (s < a->stretch) *(s = a->stretch + a->stretches++) = (Stretch){t->first};
        t->stretch = s - a->stretch, t->slot = (t->first - s->first) / a->step, s->length = t->slot + a->tile;
    }
    for (Stretch *s = a->stretch; s < a->stretch + a->stretches; s++) s->slot = a->slots, a->slots += s->length;
    for (Tap *t = a->tap; t < a->tap + a->taps; t++) t->slot += a->stretch[t->stretch].slot;
}

static void read_axis(Axis *a, const Window *w, int axis, Long size, int backward) {
    Long stride = w->stride[axis], out = w->out[axis];
    a->source = backward ? out : size, a->target = backward ? size : out;
    a->step = backward ? 1 : stride, a->spread = backward ? stride : 1, a->places = pieces(a->target, a->spread);
    for (Long t = 0; t < a->taps; t++) {
        Long first = t * w->dilation[axis] - w->padding[axis], phase = (first % stride + stride) % stride;
        a->tap[t] = backward ? (Tap){(phase - first) / stride, phase} : (Tap){first};
    }
}

static void choose_tile(Sweep *s) {
    Long reads = MIN(s->y.step, s->y.taps) * MIN(s->x.step, s->x.taps), whole = s->y.places * s->x.places;
    Long size = MIN(MAX(TILE_FLOATS / (s->inputs * reads * 3 / 2 + 2 * PANEL), 96), 1024);
    size = MIN(size, MAX(pieces(s->images * whole * s->groups, mg_threads), 24));
    s->x.tile = evenly(s->x.places, size), s->y.tile = evenly(s->y.places, size * 5 / 4 / s->x.tile);
    s->tile_images = evenly(s->images, size / whole);
    s->tiles = pieces(s->images, s->tile_images) * pieces(s->y.places, s->y.tile) * pieces(s->x.places, s->x.tile);
    lay_out(&s->y, s->backward), lay_out(&s->x, s->backward);
    s->area = s->y.slots * s->x.slots;
    s->pitch = round_up(s->tile_images * s->area, 32) + 16;  // odd in cache lines, to spread over the sets
    // With few channels to write, as in a depthwise convolution, vectors run along the image instead of across them.
    s->narrow = s->outputs * round_up(s->y.tile * s->x.slots, SWATH) < s->y.tile * s->x.tile * LANES;
}

static void list_phases(Sweep *s) {
    Long taps = s->y.taps * s->x.taps, row = 0;
    for (Long y = 0; y < MIN(s->y.spread, s->y.target); y++)
        for (Long x = 0; x < MIN(s->x.spread, s->x.target); x++) {
            Long first = row;
            for (Tap *i = s->y.tap; i < s->y.tap + s->y.taps; i++)
                for (Tap *j = s->x.tap; i->phase == y && j < s->x.tap + s->x.taps; j++) {
                    if (j->phase != x) continue;
                    s->offsets[row] = i->slot * s->x.slots + j->slot;
                    s->weights[row++] = (i - s->y.tap) * s->x.taps + (j - s->x.tap);
                }
            if (row == first) continue;
            for (Long end = first + (row - first) * s->inputs, earlier = first; row < end; row++, earlier++) {
                s->offsets[row] = s->offsets[earlier] + s->pitch;
                s->weights[row] = s->weights[earlier] + (s->backward ? s->outputs * taps : taps);
            }
            s->phase[s->phases++] = (Phase){y, x, first, row - first};
        }
    s->depth = row;
    for (int i = 0; i < ROWS; i++) s->offsets[row + i] = 0;  // for the last tile of the weight's gradient
}

// `x` and `weight` are the convolution's own, whichever way the sweep goes. Free `offsets` afterwards.
static int plan(Sweep *s, const Array *x, const Array *weight, const Window *w, Long groups, int backward) {
    Long inputs = weight->shape[1], outputs = weight->shape[0] / groups, taps = w->size[0] * w->size[1];
    *s = (Sweep){.images = x->shape[0], groups, backward ? outputs : inputs, backward ? inputs : outputs, backward};
    Long rows = s->inputs * taps + ROWS, both = (s->y.taps = w->size[0]) + (s->x.taps = w->size[1]);
    s->offsets = malloc(2 * rows * sizeof(Long) + taps * sizeof(Phase) + both * (sizeof(Tap) + sizeof(Stretch)));
    if (!s->offsets) return NO_MEMORY;
    s->weights = s->offsets + rows, s->phase = (Phase *)(s->weights + rows);
    s->weight = weight->data, s->code = x->code;
    s->y.tap = (Tap *)(s->phase + taps), s->x.tap = s->y.tap + s->y.taps;
    s->y.stretch = (Stretch *)(s->y.tap + both), s->x.stretch = s->y.stretch + s->y.taps;
    read_axis(&s->y, w, 0, x->shape[2], backward), read_axis(&s->x, w, 1, x->shape[3], backward);
    choose_tile(s), list_phases(s);
    return OK;
}

static Tile tile_at(const Sweep *s, Long group, Long index) {
    Long across = pieces(s->x.places, s->x.tile), down = pieces(s->y.places, s->y.tile);
    Tile t = {group, index / across / down * s->tile_images, .top = index / across % down * s->y.tile,
              .left = index % across * s->x.tile};
    t.images = MIN(s->tile_images, s->images - t.image), t.rows = MIN(s->y.tile, s->y.places - t.top);
    t.columns = MIN(s->x.tile, s->x.places - t.left), t.size = t.images * t.rows * t.columns;
    return t;
}

// A thread's scratch: where each place of a tile is in `padded`, the tile, a buffer of two panels, and one of one.
// After the tile there is room for the rows of halves that it is filled from.
typedef struct { Long *places; Real *padded, *first, *second; } Scratch;

INLINE Long buffer_length(const Sweep *s) {
    return round_up(s->narrow ? s->y.tile * s->x.slots : s->tile_images * s->y.tile * s->x.tile + ROWS, SWATH) + 16;
}
INLINE Long padded_floats(const Sweep *s) { return s->inputs * s->pitch + round_up(s->x.slots + SWATH, 16); }
INLINE Long scratch_floats(const Sweep *s) {
    Long rows = MIN(s->y.slots * s->y.step, s->y.source) - 1, staged = rows * s->x.source + s->x.slots * s->x.step;
    return padded_floats(s) + (2 + 3 * PANEL) * buffer_length(s) + is_half(s->code) * staged;
}

// The slots of a stretch that lie inside the source, from `*from` to before the result.
INLINE Long inside(const Axis *a, const Stretch *s, Long place, Long *from) {
    Long first = s->first + place * a->step;
    *from = first < 0 ? pieces(-first, a->step) : 0;
    return first < a->source ? MIN(s->length, pieces(a->source - first, a->step)) : 0;
}

INLINE void copy_every(Real *out, const Real *in, Long n, Long step) {
    if (step == 1) copy_row(out, in, n);
    else if (step == 2 && n >= LANES)
        for (Long i = 0; i < n; i += LANES) AT(out + MIN(i, n - LANES)) = evens(in + 2 * MIN(i, n - LANES));
    else if (step == 2 && n >= 4)
        for (Long i = 0; i < n; i += 4) *(Quad *)(out + MIN(i, n - 4)) = four_evens(in + 2 * MIN(i, n - 4));
    else
        for (Long i = 0; i < n; i++) out[i] = in[i * step];
}

static Scratch fill_tile(const Sweep *s, Tile t, Real *floats) {
    Real *first = floats + 2 * buffer_length(s), *second = first + 2 * PANEL * buffer_length(s);
    Scratch scratch = {(Long *)floats, second + PANEL * buffer_length(s), first, second};
    memset(scratch.padded, 0, padded_floats(s) * sizeof(Real));
    Long width = s->x.source, plane = s->y.source * width, slots = s->x.slots, step = s->x.step, top, left;
    for (const Stretch *y = s->y.stretch; y < s->y.stretch + s->y.stretches; y++)
        for (const Stretch *x = s->x.stretch; x < s->x.stretch + s->x.stretches; x++) {
            Long rows = inside(&s->y, y, t.top, &top) - top, n = inside(&s->x, x, t.left, &left) - left;
            Long start = (y->first + (t.top + top) * s->y.step) * width + x->first + (t.left + left) * step;
            Long span = (rows - 1) * s->y.step * width + (n - 1) * step + 1;
            Real *staged = scratch.padded + padded_floats(s);
            Real *corner = scratch.padded + (y->slot + top) * slots + x->slot + left;
            for (Long image = 0; image < t.images && n > 0 && rows > 0; image++)
                for (Long c = 0, channels = ((t.image + image) * s->groups + t.group) * s->inputs; c < s->inputs; c++) {
                    const Real *in = as_reals(s->source, s->code, (channels + c) * plane + start, span, staged);
                    Real *out = corner + c * s->pitch + image * s->area;
                    for (Long row = 0; row < rows; row++, in += s->y.step * width, out += slots)
                        copy_every(out, in, n, step);
                }
        }
    if (s->narrow) return scratch;
    Long *place = scratch.places;
    for (Long image = 0; image < t.images; image++)
        for (Long row = 0; row < t.rows; row++)
            for (Long column = 0; column < t.columns; column++) *place++ = image * s->area + row * slots + column;
    memset(place, 0, ROWS * sizeof(Long));
    return scratch;
}

// c[i][j] (+)= the sum over p of tile[rows[i] + columns[p]] * b[p][j], where `c` too has panels, `c_panel` apart. Both
// `rows` and `c` run on to whole tiles.
INLINE void multiply_vectors(int vectors, Long m, Long k, const Real *tile, const Long *rows, const Long *columns,
                             Panels b, Real *c, Long c_panel, int adds) {
    for (Long first = 0, depth = evenly(k, DEPTH); first < k; first += depth, adds = 1)
        for (Long top = 0; top < m; top += ROWS) {
            Vector sums[ROWS][WIDEST];
            const Real *left[ROWS];
            for (int i = 0; i < ROWS; i++) left[i] = tile + rows[top + i];
            Panels right = {b.data + first * PANEL, PANEL, b.panel};
            sum_products(ROWS, vectors, MIN(depth, k - first), left, 0, columns + first, right, sums);
            for (int i = 0; i < ROWS; i++)
                for (int v = 0; v < vectors; v++) {
                    Real *out = c + v / 2 * c_panel + (top + i) * PANEL + v % 2 * LANES;
                    if (adds) sums[i][v] += AT(out);
                    AT(out) = sums[i][v];
                }
        }
}

static __attribute__((noinline, nonnull)) void multiply(Long m, Long n, Long k, const Real *tile, const Long *rows,
                                                        const Long *columns, Panels b, Real *c, Long c_panel,
                                                        int adds) {
    if (WIDEST == 4 && n > 3 * LANES) multiply_vectors(WIDEST, m, k, tile, rows, columns, b, c, c_panel, adds);
    else if (WIDEST == 4 && n > PANEL) multiply_vectors(WIDEST - 1, m, k, tile, rows, columns, b, c, c_panel, adds);
    else if (n > LANES) multiply_vectors(2, m, k, tile, rows, columns, b, c, c_panel, adds);
    else multiply_vectors(1, m, k, tile, rows, columns, b, c, c_panel, adds);
}

// How many channels go through the product together, from `first` on.
INLINE Long channels_from(const Sweep *s, Long first) {
    return MIN(s->narrow ? PANEL : WIDEST * LANES, s->outputs - first);
}

INLINE Long target_start(const Sweep *s, Tile t, Long image, Long channel) {
    Long plane = ((t.image + image) * s->groups + t.group) * s->outputs + channel;
    return (plane * s->y.target + t.top * s->y.spread) * s->x.target + t.left * s->x.spread;
}

static void store_halves(uint16_t *out, Long code, Long spread, const Real *in, Long n, Real bias) {
    enum { AT_ONCE = 256 };
    Real sums[AT_ONCE];
    uint16_t halves[AT_ONCE];
    for (Long first = 0; first < n; first += AT_ONCE) {
        Long count = MIN(AT_ONCE, n - first);
        for (Long i = 0; i < count; i++) sums[i] = in[first + i] + bias;
        store_reals(spread == 1 ? out + first : halves, code, 0, count, sums);
        for (Long i = 0; spread > 1 && i < count; i++) out[(first + i) * spread] = halves[i];
    }
}

// Writes one channel of one image of a tile, whose rows are `pitch` apart.
static void store(const Sweep *s, Tile t, Phase p, Long image, Long channel, const Real *restrict in, Long pitch) {
    Long at = target_start(s, t, image, channel) + p.y * s->x.target + p.x;
    Real *restrict out = (Real *)s->target + at;
    Real bias = s->bias ? s->bias[t.group * s->outputs + channel] : 0;
    Long spread = s->x.spread, down = s->y.spread * s->x.target, rows = t.rows, n = t.columns;
    if (s->y.spread > 1) rows = MIN(rows, pieces(s->y.target - p.y, s->y.spread) - t.top);
    if (spread > 1) n = MIN(n, pieces(s->x.target - p.x, spread) - t.left);
    else if (n == pitch && n == down) n *= rows, rows = 1;
    for (Long row = 0; row < rows; row++, in += pitch, out += down)
        if (REAL == F32 && s->code != REAL)
            store_halves((uint16_t *)s->target + at + row * down, s->code, spread, in, n, bias);
        else if (spread == 1 && n >= LANES)
            for (Long i = 0; i < n; i += LANES) AT(out + MIN(i, n - LANES)) = AT(in + MIN(i, n - LANES)) + bias;
        else if (spread == 1 && n >= 4)
            for (Long i = 0; i < n; i += 4) *(Quad *)(out + MIN(i, n - 4)) = *(Quad *)(in + MIN(i, n - 4)) + bias;
        else
            for (Long i = 0; i < n; i++) out[i * spread] = in[i] + bias;
}

static void sweep_narrow(const Sweep *s, Tile t, Phase p, Scratch scratch, Long channel, const Real *weights) {
    for (Long image = 0; image < t.images; image++) {
        for (Long at = 0; at < t.rows * s->x.slots; at += SWATH) {
            Vector sums[4] = {0};
            for (Long row = 0; row < p.depth; row++) {
                const Real *in = scratch.padded + image * s->area + at + s->offsets[p.first + row];
                for (int v = 0; v < 4; v++) sums[v] += weights[row * PANEL] * AT(in + v * LANES);
            }
            for (int v = 0; v < 4; v++) AT(scratch.first + at + v * LANES) = sums[v];
        }
        store(s, t, p, image, channel, scratch.first, s->x.slots);
    }
}

static void sweep_tile(const void *job, Long index, Real *floats) {
    const Sweep *s = job;
    Tile t = tile_at(s, index % s->groups, index / s->groups);
    Scratch scratch = fill_tile(s, t, floats);
    Long length = buffer_length(s), each = t.rows * t.columns;
    const Real *panels = s->panels + t.group * packed_size(s->depth, s->outputs);
    for (Long first = 0; first < s->outputs; first += channels_from(s, first))
        for (const Phase *p = s->phase; p < s->phase + s->phases; p++) {
            const Real *panel = panels + first * s->depth + p->first * PANEL;
            Long n = channels_from(s, first);
            if (s->narrow) {
                for (Long c = 0; c < n; c++) sweep_narrow(s, t, *p, scratch, first + c, panel + c);
                continue;
            }
            const Long *taps = s->offsets + p->first;
            Panels weights = {panel, PANEL, s->depth * PANEL};
            multiply(t.size, n, p->depth, scratch.padded, scratch.places, taps, weights, scratch.first,
                     PANEL * length, 0);
            for (Long c = 0; c < n; c += 4) {
                const Real *sums = scratch.first + c / PANEL * PANEL * length + c % PANEL;
                for (Long at = 0; at < t.size; at += 8)
                    transpose_block(scratch.second + at, length, sums + at * PANEL, PANEL);
                for (Long i = 0; i < MIN(4, n - c); i++)
                    for (Long image = 0; image < t.images; image++)
                        store(s, t, *p, image, first + c + i, scratch.second + i * length + image * each, t.columns);
            }
        }
}

static void pack_weights(const void *job, Long index, Real *scratch) {
    const Sweep *s = job;
    Long across = pieces(s->outputs, PANEL), first = index % across * PANEL, n = MIN(PANEL, s->outputs - first);
    Long taps = s->y.taps * s->x.taps;
    const Real *weight = s->weight + index / across * s->inputs * s->outputs * taps;
    Real *panel = s->panels + index * s->depth * PANEL;
    if (!s->backward) {
        mg_pack(panel, (Matrix){weight + first * s->depth, 1, s->depth}, s->depth, n);
        return;
    }
    if (n < PANEL) memset(panel, 0, s->depth * PANEL * sizeof(Real));
    for (Long row = 0; row < s->depth; row++)
        for (Long c = 0; c < n; c++) panel[row * PANEL + c] = weight[s->weights[row] + (first + c) * taps];
}

INLINE double work_of(const Sweep *s) {
    return (double)s->images * s->y.places * s->x.places * s->groups * (s->depth + 16) * (s->outputs + 4);
}

static int sweep(Sweep *s) {
    Long size = s->groups * packed_size(s->depth, s->outputs);
    if (s->phases < MIN(s->y.spread, s->y.target) * MIN(s->x.spread, s->x.target))  // no tap reaches some places
        memset(s->target, 0, s->images * s->groups * s->outputs * s->y.target * s->x.target * item_size(s->code));
    int status = (s->panels = mg_borrow(size)) ? OK : NO_MEMORY;
    if (!status) status = mg_parallel(pack_weights, s, s->groups * pieces(s->outputs, PANEL), 0, MEMORY_COST * size);
    if (!status) status = mg_parallel(sweep_tile, s, s->tiles * s->groups, scratch_floats(s), work_of(s));
    mg_give_back(s->panels), free(s->offsets);
    return status;
}

INLINE Long summed_size(const Sweep *s) { return packed_size(round_up(s->depth, ROWS), s->outputs); }

// What lies between the rows of a tile is masked, since an infinity there times zero would not be nothing.
static void weigh_narrow(const Sweep *s, Tile t, Scratch scratch, Long channel, Real *sums) {
    Long slots = s->x.slots, length = round_up(t.rows * slots, SWATH);
    Real *grad = memset(scratch.first, 0, length * sizeof(Real));
    Real *mask = memset(scratch.second, 0, length * sizeof(Real));
    for (Long row = 0; row < t.rows; row++) memset(mask + row * slots, -1, t.columns * sizeof(Real));
    for (Long image = 0; image < t.images; image++) {
        for (Long row = 0, at = target_start(s, t, image, channel); row < t.rows; row++, at += s->x.target) {
            Real *out = grad + row * slots;
            store_reals(out, REAL, 0, t.columns, as_reals(s->grad, s->code, at, t.columns, out));
        }
        for (Long row = 0; row < s->depth; row++) {
            const Real *in = scratch.padded + image * s->area + s->offsets[row];
            Vector parts[4] = {0};
            for (Long at = 0; at < length; at += SWATH)
                for (Long v = 0, i = at; v < 4; v++, i += LANES)
                    parts[v] += (Vector)((Mask)AT(in + i) & (Mask)AT(mask + i)) * AT(grad + i);
            sums[row * PANEL] += sum_of_lanes(parts[0] + parts[1] + (parts[2] + parts[3]));
        }
    }
}

// A task has some tiles of one group, and its own sum for the weight's gradient, laid out as packed weights are.
static void weigh_tiles(const void *job, Long index, Real *floats) {
    const Sweep *s = job;
    Real *sums = memset(s->panels + index * summed_size(s), 0, summed_size(s) * sizeof(Real));
    for (Long i = index / s->groups * s->each, end = MIN(s->tiles, i + s->each); i < end; i++) {
        Tile t = tile_at(s, index % s->groups, i);
        Scratch scratch = fill_tile(s, t, floats);
        Long run = t.columns == s->x.target ? t.rows * t.columns : t.columns;  // of places that are neighbours
        for (Long first = 0, n; first < s->outputs; first += n) {
            Real *panel = sums + first * round_up(s->depth, ROWS), *packed = scratch.first;
            Long apart = PANEL * buffer_length(s), plane = s->y.target * s->x.target;
            n = channels_from(s, first);
            if (s->narrow) {
                for (Long c = 0; c < n; c++) weigh_narrow(s, t, scratch, first + c, panel + c);
                continue;
            }
            for (Long image = 0; image < t.images; image++)
                for (Long row = 0; row < t.rows; row += run / t.columns, packed += run * PANEL) {
                    for (Long c = 0; c < n; c += PANEL) {
                        Long at = target_start(s, t, image, first + c) + row * s->x.target, count = MIN(PANEL, n - c);
                        Matrix grad = as_real_rows(s->grad, s->code, at, plane, count, run, scratch.second);
                        mg_pack(packed + c / PANEL * apart, turned(grad), run, count);
                    }
                }
            multiply(s->depth, n, t.size, scratch.padded, s->offsets, scratch.places,
                     (Panels){scratch.first, PANEL, apart}, panel, PANEL * round_up(s->depth, ROWS), 1);
        }
    }
}

// One panel of the tasks' sums, added up in a fixed order into rows of the weight's gradient.
static void add_sums(const void *job, Long index, Real *scratch) {
    const Sweep *s = job;
    Long group = index % s->groups, first = index / s->groups * PANEL;
    Real *total = s->panels + group * summed_size(s) + first * round_up(s->depth, ROWS);
    for (Long task = 1; task < pieces(s->tiles, s->each); task++) {
        const Real *part = total + task * s->groups * summed_size(s);
        for (Long i = 0; i < s->depth * PANEL; i += LANES) AT(total + i) += AT(part + i);
    }
    Real *out = (Real *)s->target + (group * s->outputs + first) * s->depth;
    for (Long top = 0; top < s->depth; top += 64)
        for (Long c = 0; c < MIN(PANEL, s->outputs - first); c++)
            for (Long row = top; row < MIN(s->depth, top + 64); row++) out[c * s->depth + row] = total[row * PANEL + c];
}

static int weigh(Sweep *s) {
    Long wanted = mg_threads * (s->groups * summed_size(s) <= TILE_FLOATS ? 4 : 1);  // each task costs a sum
    s->each = pieces(s->tiles, pieces(wanted, s->groups));
    Long tasks = pieces(s->tiles, s->each) * s->groups, size = tasks * summed_size(s);
    int status = (s->panels = mg_borrow(size)) ? OK : NO_MEMORY;
    if (!status) status = mg_parallel(weigh_tiles, s, tasks, scratch_floats(s), work_of(s));
    if (!status) status = mg_parallel(add_sums, s, s->groups * pieces(s->outputs, PANEL), 0, MEMORY_COST * size);
    mg_give_back(s->panels), free(s->offsets);
    return status;
}

// The images may be halves, but the weight, the bias and their gradients are Reals.
static int check(Array *x, Array *weight, Array *out, Array *window, Long groups) {
    REQUIRE(slides_over(window, x) && is_staged_or_real(x->code));
    REQUIRE(dense(weight, REAL) && weight->ndim == 4 && size_of(weight));
    const Window *w = window->data;
    REQUIRE(groups > 0 && weight->shape[0] % groups == 0 && weight->shape[1] * groups == x->shape[1]);
    REQUIRE(weight->shape[2] == w->size[0] && weight->shape[3] == w->size[1]);
    REQUIRE(input(out, x->code, x->shape[0] * weight->shape[0] * w->out[0] * w->out[1]));
    return OK;
}

static int depthwise(const Array *x, const Array *weight, const Window *w, Depthwise d) {
    if (weight->shape[1] != 1 || weight->shape[0] != x->shape[1]) return DECLINED;
    d.window = w, d.images = x->shape[0], d.channels = x->shape[1], d.height = x->shape[2], d.width = x->shape[3];
    d.code = x->code, d.x = x->data, d.weight = weight->data;
    return mg_depthwise(d);
}

KERNEL conv(Array *x, Array *weight, Array *bias, Array *out, Array *window, Long groups) {
    REQUIRE(check(x, weight, out, window, groups) == OK && out->flags & WRITABLE);
    REQUIRE(is_none(bias) || input(bias, REAL, weight->shape[0]));
    Pointwise p;
    if (plan_strips(&p, x, weight, window->data)) return pointwise(p, x->data, data_or_null(bias), out->data);
    int status = depthwise(x, weight, window->data, (Depthwise){.bias = data_or_null(bias), .out = out->data});
    if (status == DECLINED) status = winograd(x, weight, data_or_null(bias), out, window->data, 0);
    if (status != DECLINED) return status;
    Sweep s;
    if (plan(&s, x, weight, window->data, groups, 0)) return NO_MEMORY;
    s.source = x->data, s.bias = data_or_null(bias), s.target = out->data;
    return sweep(&s);
}

// Either gradient may be None.
KERNEL conv_backward(Array *grad, Array *x, Array *weight, Array *grad_x, Array *grad_weight, Array *window,
                     Long groups) {
    REQUIRE(check(x, weight, grad, window, groups) == OK);
    REQUIRE(is_none(grad_x) || output(grad_x, x->code, size_of(x)));
    REQUIRE(is_none(grad_weight) || output(grad_weight, REAL, size_of(weight)));
    Pointwise p;
    if (plan_strips(&p, x, weight, window->data))
        return pointwise_backward(p, grad->data, x->data, data_or_null(grad_x), data_or_null(grad_weight));
    Depthwise d = {.grad = grad->data, .grad_x = data_or_null(grad_x), .grad_weight = data_or_null(grad_weight)};
    int status = depthwise(x, weight, window->data, d);
    if (status != DECLINED) return status;
    Sweep s;
    status = is_none(grad_weight) ? OK : winograd_weigh(x, grad, weight, grad_weight->data, window->data);
    if (status == DECLINED && !(status = plan(&s, x, weight, window->data, groups, 0))) {
        s.source = x->data, s.grad = grad->data, s.target = grad_weight->data;
        status = weigh(&s);
    }
    if (status || is_none(grad_x)) return status;
    Array target = *x;  // the gradient need only have its size
    target.data = grad_x->data;
    if ((status = winograd(&target, weight, NULL, grad, window->data, 1)) != DECLINED) return status;
    if (plan(&s, x, weight, window->data, groups, 1)) return NO_MEMORY;
    s.source = grad->data, s.target = grad_x->data;
    return sweep(&s);
}
