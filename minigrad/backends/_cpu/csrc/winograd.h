// 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3): a tile of 2 x 2 results costs 16 products of channels, not 36.
// It adds a filter's taps together, so a tap that is faint beside the others drowns in their rounding, and an infinity
// turns into NaN. Wherever that would show, the direct sum takes over.
#include <stdatomic.h>

#include "product.h"
#include "staging.h"
#include "window.h"

enum { POINTS = 16, BAND_FLOATS = 12 << 10, WIDEST_ROW = 192 << 10, SMALL_SUM = 32 << 10 };
enum { CONVOLVED_AT_ONCE = 24, WEIGHED_AT_ONCE = 48 };  // tiles
static const Real FAINT = 0x1p-15f;  // as a share of a filter's magnitudes. Rounding is about 2^-23 of them.

typedef struct { void *data; Long channels, height, width, code; } Images;

typedef struct {
    Images in, out;
    Long images, padding[2], backward;
    Long down, across;  // the tiles of one image
    Long band_images, band_rows, bands, each;  // a band has whole rows of tiles
    Long batch;  // how many of them go through the products together
    const Real *weight, *bias;
    Real *points, *grad_weight;  // the first holds the transformed weights, or each task's sum for their gradient
    _Atomic Long unfit, faint_taps;
} Winograd;

// Some rows of some images, in a thread's scratch, as panels of channels. Pixel 0 stands for all outside the image.
typedef struct { Images of; Long image, images, top, rows, panel; Real *data, *staged; } Band;

static Long band_panel(const Winograd *w, Images of) {
    return (1 + w->band_images * MIN(2 * w->band_rows + 2, of.height) * of.width) * PANEL;
}
static Long band_size(const Winograd *w, Images of) { return pieces(of.channels, PANEL) * band_panel(w, of); }
INLINE Long point_size(const Winograd *w, Images of) { return packed_size(w->batch, of.channels) + 16; }
INLINE Long staged_size(const Winograd *w) { return MAX(band_panel(w, w->in), band_panel(w, w->out)); }
INLINE Vector magnitude(Vector v) { return (Vector)((Mask)v & INT32_MAX); }
INLINE Real *channel_of(const Band *b, Long c) { return b->data + c / PANEL * b->panel + c % PANEL; }

// A thread's scratch: the two bands, and for each a matrix of tiles by channels at every point.
typedef struct { Band in, out; Real *in_points, *out_points; Long top, rows, tiles; } Work;

static Work begin_band(const Winograd *w, Long index, Real *scratch) {
    Long down = pieces(w->down, w->band_rows), image = index / down * w->band_images, top = index % down * w->band_rows;
    Long images = MIN(w->band_images, w->images - image), rows = MIN(w->band_rows, w->down - top);
    Long first = MAX(2 * top - w->padding[0], 0), end = MIN(2 * (top + rows + 1) - w->padding[0], w->in.height);
    Work k = {{w->in, image, images, first, end - first, band_panel(w, w->in), scratch + staged_size(w)},
              {w->out, image, images, 2 * top, MIN(2 * rows, w->out.height - 2 * top), band_panel(w, w->out)},
              .top = top, rows, images * rows * w->across};
    k.in.staged = k.out.staged = scratch;
    k.out.data = k.in.data + band_size(w, w->in), k.in_points = k.out.data + band_size(w, w->out);
    k.out_points = k.in_points + POINTS * point_size(w, w->in);
    return k;
}

INLINE Long run_of(const Band *b, Long image, Long c) {
    return (((b->image + image) * b->of.channels + c) * b->of.height + b->top) * b->of.width;
}

static void load_band(const Band *b) {
    Long pixels = b->rows * b->of.width, plane = b->of.height * b->of.width;
    for (Long c = 0; c < b->of.channels; c += PANEL) {
        Real *panel = memset(channel_of(b, c), 0, PANEL * sizeof(Real));
        for (Long image = 0, n = MIN(PANEL, b->of.channels - c); image < b->images; image++) {
            Matrix runs = as_real_rows(b->of.data, b->of.code, run_of(b, image, c), plane, n, pixels, b->staged);
            mg_pack(panel + (1 + image * pixels) * PANEL, turned(runs), pixels, n);
        }
    }
}

static void store_band(const Band *b) {
    Long pixels = b->rows * b->of.width, plane = b->of.height * b->of.width;
    Long pitch = b->of.code == REAL ? plane : pixels;
    for (Long image = 0; image < b->images; image++)
        for (Long c = 0, n; c < b->of.channels; c += n) {
            const Real *in = channel_of(b, c) + (1 + image * pixels) * PANEL;
            Real *out = room_for(b->of.data, b->of.code, run_of(b, image, c), b->staged);
            n = pixels >= 8 && c + 4 <= b->of.channels ? 4 : 1;
            for (Long i = 0; i < pixels && n == 4; i += 8)
                transpose_block(out + MIN(i, pixels - 8), pitch, in + MIN(i, pixels - 8) * PANEL, PANEL);
            for (Long i = 0; i < pixels && n == 1; i++) out[i] = in[i * PANEL];
            for (Long i = 0; i < n; i++)
                store_reals(b->of.data, b->of.code, run_of(b, image, c + i), pixels, out + i * pitch);
        }
}

// Where in a band the n x n pixels of a tile are: 4 x 4 for the input's, and 2 x 2 for the output's.
INLINE void locate(const Winograd *w, const Work *k, int tile, int n, Long *pixels) {
    const Band *b = n == 4 ? &k->in : &k->out;
    int row = tile / (int)w->across, image = row / (int)k->rows;
    Long top = 2 * (k->top + row - image * k->rows) - b->top - (n == 4 ? w->padding[0] : 0);
    Long left = 2 * (tile - row * w->across) - (n == 4 ? w->padding[1] : 0);
    Long corner = 1 + (image * b->rows + top) * b->of.width + left;
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            int inside = ((size_t)(top + i) < (size_t)b->rows) & ((size_t)(left + j) < (size_t)b->of.width);
            pixels[i * n + j] = (corner + i * b->of.width + j) * PANEL & -inside;
        }
}

// Each transform is along one axis, in place, of values `s` apart. The last two are the transposes of the two before.
INLINE void from_input(Vector *v, int s) {
    Vector a = v[0], b = v[s], c = v[2 * s], d = v[3 * s];
    v[0] = a - c, v[s] = b + c, v[2 * s] = c - b, v[3 * s] = d - b;
}
INLINE void from_weight(Vector *v, int s) {
    Vector ends = (v[0] + v[2 * s]) * 0.5f, middle = v[s] * 0.5f;
    v[3 * s] = v[2 * s], v[s] = ends + middle, v[2 * s] = ends - middle;
}
INLINE void to_output(Vector *v, int s) { v[0] += v[s] + v[2 * s], v[s] = v[s] - v[2 * s] + v[3 * s]; }
INLINE void to_weight(Vector *v, int s) {
    Vector sum = (v[s] + v[2 * s]) * 0.5f;
    v[0] += sum, v[s] = (v[s] - v[2 * s]) * 0.5f, v[2 * s] = sum + v[3 * s];
}
INLINE void from_output(Vector *v, int s) { v[3 * s] = v[s], v[2 * s] = v[0] - v[s], v[s] += v[0]; }
#define BOTH_AXES(transform, v, columns, rows)                 \
    for (int i = 0; i < columns; i++) transform(v + i, 4);     \
    for (int i = 0; i < rows; i++) transform(v + 4 * i, 1)

// Takes some tiles of the input (n = 4) or of the output's gradient (n = 2) to their points.
INLINE void to_points(const Winograd *w, const Work *k, Long first, Long tiles, int n) {
    const Band b = n == 4 ? k->in : k->out;
    Real *out = n == 4 ? k->in_points : k->out_points;
    Long pixels[POINTS], apart = point_size(w, b.of);
    for (Long tile = first; tile < first + tiles; tile++, out += round_up(b.of.channels, PANEL)) {
        locate(w, k, tile, n, pixels);
        for (size_t c = 0; c < b.of.channels; c += LANES) {
            Vector v[POINTS];
            for (int i = 0; i < n * n; i++) v[i / n * 4 + i % n] = AT(channel_of(&b, c) + pixels[i]);
            if (n == 4) { BOTH_AXES(from_input, v, 4, 4); } else { BOTH_AXES(from_output, v, 2, 4); }
            for (int i = 0; i < POINTS; i++) AT(out + i * apart + c) = v[i];
        }
    }
}

static __attribute__((noinline)) void input_to_points(const Winograd *w, const Work *k, Long first, Long tiles) {
    to_points(w, k, first, tiles, 4);
}

// Gives zeros if all was finite.
static Vector points_to_output(const Winograd *w, const Work *k, Long first, Long tiles, const Real *bias) {
    const Band b = k->out;
    const Real *in = k->out_points;
    Long pixels[4], apart = point_size(w, b.of);
    Vector nothing = {0};
    for (Long tile = first; tile < first + tiles; tile++, in += round_up(b.of.channels, PANEL)) {
        locate(w, k, tile, 2, pixels);
        for (size_t c = 0; c < b.of.channels; c += LANES) {
            Vector v[POINTS];
            for (int i = 0; i < POINTS; i++) v[i] = AT(in + i * apart + c);
            BOTH_AXES(to_output, v, 4, 2);
            for (int i = 0; i < 4; i++) AT(channel_of(&b, c) + pixels[i]) = v[i / 2 * 4 + i % 2] + AT(bias + c);
            nothing += (v[0] + v[1] + (v[4] + v[5])) * 0;
        }
    }
    return nothing;
}

// A product at each point, c (+)= a b. They are too small to pay for a call of `mg_multiply` each.
typedef struct { Matrix a; Panels b; Real *c; Long m, n, k, a_point, b_point, c_point, adds; } Products;

INLINE void multiply_rows(int rows, int vectors, const Products *p, const Real *a, const Real *b, Real *c) {
    Vector sums[ROWS][WIDEST];
    const Real *left[ROWS];
    for (int i = 0; i < rows; i++) left[i] = a + i * p->a.row;
    sum_products(rows, vectors, p->k, left, p->a.column, NULL, (Panels){b, p->b.row, p->b.panel}, sums);
    for (int i = 0; i < rows; i++, c += round_up(p->n, PANEL))
        for (int v = 0; v < vectors; v++) {
            if (p->adds) sums[i][v] += AT(c + v * LANES);
            AT(c + v * LANES) = sums[i][v];
        }
}

// `m` is even.
static __attribute__((noinline)) void multiply_points(const Products *given) {
    const Products p = *given;
    for (int point = 0; point < POINTS; point++)
        for (Long i = 0, rows; i < p.m; i += rows) {
            const Real *a = p.a.data + point * p.a_point + i * p.a.row, *b = p.b.data + point * p.b_point;
            Real *c = p.c + point * p.c_point + i * round_up(p.n, PANEL);
            rows = p.m - i == 8 ? 4 : MIN(ROWS, p.m - i);
            for (Long j = 0; j < p.n; j += PANEL, b += p.b.panel)
                if (WIDEST == 4 && rows == ROWS && p.n - j > PANEL + LANES)
                    multiply_rows(ROWS, WIDEST, &p, a, b, c + j), j += PANEL, b += p.b.panel;
                else if (rows == ROWS && p.n - j > LANES) multiply_rows(ROWS, 2, &p, a, b, c + j);
                else if (rows == ROWS) multiply_rows(ROWS, 1, &p, a, b, c + j);
                else if (rows == 4) multiply_rows(4, 2, &p, a, b, c + j);
                else multiply_rows(2, 2, &p, a, b, c + j);
        }
}

INLINE Long weights_size(const Winograd *w) { return packed_size(round_up(w->in.channels, 2), w->out.channels) + 16; }

static void transform_weights(const void *job, Long index, Real *scratch) {
    Winograd *w = (Winograd *)job;
    Long first = index * PANEL, n = MIN(PANEL, w->out.channels - first), inputs = w->in.channels;
    Matrix filters = {w->weight, w->backward ? 9 * w->out.channels : 9, w->backward ? 9 : 9 * inputs};
    Mask masked = {0};
    for (Long c = 0; c < inputs; c++) {
        mg_pack(scratch, (Matrix){from(filters, c, first).data, 1, filters.column}, 9, n);
        for (Long lane = 0; lane < PANEL; lane += LANES) {
            Vector v[POINTS], scale = {0};
            for (int i = 0; i < 9; i++)
                scale += magnitude(v[i / 3 * 4 + i % 3] = AT(scratch + (w->backward ? 8 - i : i) * PANEL + lane));
            Mask faint = {0};  // one or two faint taps are chance, but three, or a zero, are a mask
            for (int i = 0; i < 9; i++) {
                Vector tap = magnitude(v[i / 3 * 4 + i % 3]);
                faint -= (tap < scale * FAINT) + 3 * (tap == 0);
            }
            masked |= (faint >= 3) & first_lanes(n - lane);
            BOTH_AXES(from_weight, v, 3, 4);
            Real *out = w->points + first * inputs + c * PANEL + lane;
            for (int i = 0; i < POINTS; i++) AT(out + i * weights_size(w)) = v[i];
        }
    }
    if (sum_of_lanes(choose(masked, splat(1), splat(0)))) w->unfit = 1;
}

static void convolve_band(const void *job, Long index, Real *scratch) {
    Winograd *w = (Winograd *)job;
    Work k = begin_band(w, index, scratch);
    Long inputs = w->in.channels, outputs = w->out.channels;
    Real *bias = memset(k.out_points + POINTS * point_size(w, w->out), 0, round_up(outputs, PANEL) * sizeof(Real));
    if (w->bias) copy_row(bias, w->bias, outputs);
    Products p = {{k.in_points, round_up(inputs, PANEL), 1}, {w->points, PANEL, inputs * PANEL}, k.out_points,
                  .n = outputs, inputs, point_size(w, w->in), weights_size(w), point_size(w, w->out)};
    load_band(&k.in);
    for (Long first = 0; first < k.tiles; first += w->batch) {
        Long tiles = MIN(w->batch, k.tiles - first);
        input_to_points(w, &k, first, tiles);
        p.m = round_up(tiles, 2), multiply_points(&p);
        if (sum_of_lanes(points_to_output(w, &k, first, tiles, bias)) != 0) w->unfit = 1;
    }
    store_band(&k.out);
}

static void weigh_bands(const void *job, Long index, Real *scratch) {
    const Winograd *w = job;
    Long inputs = w->in.channels, outputs = w->out.channels, adds = 0;
    for (Long band = index * w->each; band < MIN(w->bands, (index + 1) * w->each); band++) {
        Work k = begin_band(w, band, scratch);
        load_band(&k.in), load_band(&k.out);
        for (Long first = 0, batch = evenly(k.tiles, w->batch); first < k.tiles; first += batch, adds = 1) {
            Long tiles = MIN(batch, k.tiles - first);
            input_to_points(w, &k, first, tiles), to_points(w, &k, first, tiles, 2);
            multiply_points(&(Products){
                {k.in_points, 1, round_up(inputs, PANEL)}, {k.out_points, round_up(outputs, PANEL), PANEL},
                w->points + index * POINTS * weights_size(w), round_up(inputs, 2), outputs, tiles, point_size(w, w->in),
                point_size(w, w->out), weights_size(w), adds,
            });
        }
    }
}

// One number of the weight's gradient, by the direct sum.
static Real weigh_tap(const Winograd *w, Long input, Long output, int tap, Real *staged) {
    Images in = w->in, out = w->out;
    Long down = tap / 3 - w->padding[0], right = tap % 3 - w->padding[1], end = MIN(out.width, in.width - right);
    double total = 0;
    for (Long image = 0; image < w->images; image++)
        for (Long y = MAX(-down, 0); y < MIN(out.height, in.height - down); y++) {
            Long row = (image * in.channels + input) * in.height + y + down;
            const Real *x = as_reals(in.data, in.code, row * in.width, in.width, staged);
            row = (image * out.channels + output) * out.height + y;
            const Real *grad = as_reals(out.data, out.code, row * out.width, out.width, staged + in.width);
            Real sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(4)
            for (Long i = MAX(-right, 0); i < end; i++) sum += x[i + right] * grad[i];
            total += sum;
        }
    return total;
}

// The tasks' sums for one input channel, added in a fixed order. A faint tap is summed again: it may be exactly zero,
// and Adam would take full steps along the rounding. If many are, it is quicker to start again.
static void finish_weights(const void *job, Long c, Real *scratch) {
    Winograd *w = (Winograd *)job;
    Long outputs = w->out.channels, tasks = pieces(w->bands, w->each), most = 9 * w->in.channels * outputs / 32;
    for (Long first = 0; first < outputs && !w->unfit; first += LANES) {
        Vector v[POINTS] = {0}, scale = {0};
        const Real *in = w->points + c * round_up(outputs, PANEL) + first;
        for (Long task = 0; task < tasks; task++)
            for (int i = 0; i < POINTS; i++, in += weights_size(w)) v[i] += AT(in);
        for (int i = 0; i < POINTS; i++) scale += magnitude(v[i]);
        if (!isfinite(sum_of_lanes(scale))) w->unfit = 1;
        BOTH_AXES(to_weight, v, 4, 3);
        for (int i = 0; i < 9; i++) AT(scratch + i * LANES) = v[i / 3 * 4 + i % 3];
        for (Long lane = 0; lane < MIN(LANES, outputs - first); lane++) {
            Real *out = w->grad_weight + ((first + lane) * w->in.channels + c) * 9, least = scale[lane] * FAINT;
            for (int i = 0; i < 9; i++) {
                if (!(LIBM(fabs)(out[i] = scratch[i * LANES + lane]) < least)) continue;
                if (++w->faint_taps > most) w->unfit = 1;
                else out[i] = weigh_tap(w, c, first + lane, i, scratch + 9 * LANES);
            }
        }
    }
}

// Says whether the method applies and pays. `x` and `y` are the convolution's own input and output.
static int plan_bands(Winograd *w, const Array *x, const Array *y, Long outputs, const Window *window, int backward) {
    Images in = {x->data, x->shape[1], x->shape[2], x->shape[3], x->code};
    Images out = {y->data, outputs, window->out[0], window->out[1], x->code};
    *w = (Winograd){backward ? out : in, backward ? in : out, x->shape[0], .backward = backward};
    for (int i = 0; i < 2; i++) {
        Long padding = window->padding[i];
        if (window->size[i] != 3 || window->stride[i] != 1 || window->dilation[i] != 1 || padding > 2) return 0;
        if (window->out[i] != x->shape[2 + i] + 2 * padding - 2 || MIN(window->out[i], x->shape[2 + i]) < 4) return 0;
        w->padding[i] = backward ? 2 - padding : padding;
    }
    w->down = pieces(w->out.height, 2), w->across = pieces(w->out.width, 2);
    Long tiles = w->images * w->down * w->across, channels = in.channels + out.channels;
    if (MIN(in.channels, out.channels) < 16 || tiles < 96 || w->across * channels > WIDEST_ROW) return 0;
    Long size = MIN(MAX(BAND_FLOATS / 4 / channels, 48), pieces(tiles, mg_threads));
    w->band_rows = evenly(w->down, size * 5 / 4 / w->across);
    w->band_images = evenly(w->images, size / (w->down * w->across));
    w->bands = pieces(w->images, w->band_images) * pieces(w->down, w->band_rows);
    return 1;
}

static int run_bands(Task *task, const Winograd *w, Long count) {
    Long scratch = staged_size(w) + band_size(w, w->in) + band_size(w, w->out) + round_up(w->out.channels, PANEL);
    scratch += POINTS * (point_size(w, w->in) + point_size(w, w->out));
    return mg_parallel(task, w, count, scratch, (double)w->images * w->down * w->across * POINTS * weights_size(w));
}

// Writes `y`, or going backward the gradient `x`. This and the next may decline.
static int winograd(const Array *x, const Array *weight, const Real *bias, const Array *y, const Window *window,
                    int backward) {
    Winograd w;
    if (weight->shape[1] != x->shape[1] || !plan_bands(&w, x, y, weight->shape[0], window, backward)) return DECLINED;
    Long size = POINTS * weights_size(&w);
    w.weight = weight->data, w.bias = bias, w.batch = CONVOLVED_AT_ONCE;
    int status = (w.points = mg_borrow(size)) ? OK : NO_MEMORY;
    Long panels = pieces(w.out.channels, PANEL);
    if (!status) status = mg_parallel(transform_weights, &w, panels, 9 * PANEL, MEMORY_COST * size);
    if (!status && !w.unfit) status = run_bands(convolve_band, &w, w.bands);
    mg_give_back(w.points);
    return w.unfit ? DECLINED : status;
}

static int winograd_weigh(const Array *x, const Array *grad, const Array *weight, Real *grad_weight,
                          const Window *window) {
    Winograd w;
    if (weight->shape[1] != x->shape[1] || !plan_bands(&w, x, grad, weight->shape[0], window, 0)) return DECLINED;
    Long size = POINTS * weights_size(&w);
    w.grad_weight = grad_weight, w.batch = WEIGHED_AT_ONCE;
    w.each = pieces(w.bands, mg_threads * (size <= SMALL_SUM ? 4 : 1));  // each task costs a sum
    Long tasks = pieces(w.bands, w.each);
    int status = (w.points = mg_borrow(tasks * size)) ? OK : NO_MEMORY;
    if (!status) status = run_bands(weigh_bands, &w, tasks);
    double work = (MEMORY_COST * tasks + w.images * w.down * w.across / 32) * size;  // the second for faint taps
    if (!status) status = mg_parallel(finish_weights, &w, w.in.channels, 9 * LANES + w.in.width + w.out.width, work);
    mg_give_back(w.points);
    return w.unfit ? DECLINED : status;
}
