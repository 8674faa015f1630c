// Convolution and max pooling of NCHW images. Both work on a tile of output rows at a time. Convolution unfolds its
// patches into the cache rather than into memory.
#include <stdlib.h>

#include "common.h"

enum { TILE_FLOATS = 1 << 16, SLACK = 4 * LANES };  // rows are copied in whole vectors, which run over into the slack

typedef struct { long size[2], stride[2], padding[2], dilation[2], out[2]; } Window;  // as in _interface.py

typedef struct {
    Window w;
    long images, channels, height, width;
    long taps, places, pointwise, band_width, tile_rows;  // a band is the padded input rows that some output rows read
    long groups, inputs, outputs, depth, pitch, each;  // channels and the product's depth are those of one group
    const float *x, *weight, *bias, *grad;
    float *out, *grad_x, *partial;
    int32_t *chosen, *origins;
} Sliding;

// Some rows of one image's output, and their first column in the tile.
typedef struct { long image, top, rows, column; } Part;

// The next part of the tile that runs to output row `end`, counting rows through all images.
INLINE int next_part(const Sliding *s, Part *p, long first, long end) {
    p->column += p->rows * s->w.out[1];
    long row = first + p->column / s->w.out[1];
    p->image = row / s->w.out[0], p->top = row % s->w.out[0], p->rows = MIN(s->w.out[0] - p->top, end - row);
    return row < end;
}

INLINE long band_height(const Window *w, long rows) {
    return (rows - 1) * w->stride[0] + (w->size[0] - 1) * w->dilation[0] + 1;
}
INLINE long band_floats(const Sliding *s) {
    return round_up(band_height(&s->w, MIN(s->tile_rows, s->w.out[0])) * s->band_width + SLACK, 16);
}

INLINE void fill(float *out, long n, float value) {
    for (long i = 0; i < n; i += LANES) AT(out + i) = splat(value);
}

INLINE Vector evens(const float *in) {
#if LANES == 16
    return SHUFFLE(Mask, AT(in), AT(in + LANES), 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
#elif LANES == 8
    return SHUFFLE(Mask, AT(in), AT(in + LANES), 0, 2, 4, 6, 8, 10, 12, 14);
#else
    return SHUFFLE(Mask, AT(in), AT(in + LANES), 0, 2, 4, 6);
#endif
}

// The first half of a vector, each lane followed by a zero.
INLINE Vector spread(Vector v) {
#if LANES == 16
    return SHUFFLE(Mask, v, splat(0), 0, 16, 1, 16, 2, 16, 3, 16, 4, 16, 5, 16, 6, 16, 7, 16);
#elif LANES == 8
    return SHUFFLE(Mask, v, splat(0), 0, 8, 1, 8, 2, 8, 3, 8);
#else
    return SHUFFLE(Mask, v, splat(0), 0, 4, 1, 4);
#endif
}

// Copies the input rows that a part reads. The band's padding must be filled already.
INLINE void fill_band(const Sliding *s, const float *plane, Part p, float *band) {
    long origin = p.top * s->w.stride[0] - s->w.padding[0];
    for (long y = MAX(origin, 0); y < MIN(s->height, origin + band_height(&s->w, p.rows)); y++)
        copy_row(band + (y - origin) * s->band_width + s->w.padding[1], plane + y * s->width, s->width);
}

// Writes a row of `patches` for each tap over one plane.
static void unfold_plane(const Sliding *s, const float *plane, Part p, float *band, float *patches) {
    const Window w = s->w;
    long wide = s->band_width, n = w.out[1], pitch = s->pitch;
    if (s->pointwise) {
        copy_row(patches + p.column, plane + p.top * n, p.rows * n);
        return;
    }
    fill_band(s, plane, p, band);
    long down = w.stride[0] * wide;
    for (long i = 0; i < w.size[0]; i++)
        for (long j = 0; j < w.size[1]; j++, patches += pitch) {
            const float *in = band + i * w.dilation[0] * wide + j * w.dilation[1];
            float *out = patches + p.column, *end = out + p.rows * n;
            if (w.stride[1] == 1 && n <= LANES)
                for (; out < end; out += n, in += down) AT(out) = AT(in);
            else if (w.stride[1] == 1)
                for (; out < end; out += n, in += down)
                    for (long x = 0; x < n; x += PANEL) AT(out + x) = AT(in + x), AT(out + x + LANES) = AT(in + x + LANES);
            else if (w.stride[1] == 2)
                for (; out < end; out += n, in += down)
                    for (long x = 0; x < n; x += LANES) AT(out + x) = evens(in + 2 * x);
            else
                for (; out < end; out += n, in += down)
                    for (long x = 0; x < n; x++) out[x] = in[x * w.stride[1]];
        }
}

// The transpose of unfold_plane: adds to the plane.
static void fold_plane(const Sliding *s, float *plane, Part p, float *band, const float *patches) {
    const Window w = s->w;
    long wide = s->band_width, n = w.out[1], origin = p.top * w.stride[0] - w.padding[0], down = w.stride[0] * wide;
    fill(band, band_height(&w, p.rows) * wide, 0);
    for (long i = 0; i < w.size[0]; i++)
        for (long j = 0; j < w.size[1]; j++, patches += s->pitch) {
            float *out = band + i * w.dilation[0] * wide + j * w.dilation[1];
            const float *in = patches + p.column;
            if (w.stride[1] == 1)
                for (long x = 0; x < n; x += LANES) {
                    Mask inside = first_lanes(n - x);
                    for (long y = 0; y < p.rows; y++) AT(out + y * down + x) += (Vector)(inside & (Mask)AT(in + y * n + x));
                }
            else if (w.stride[1] == 2)
                for (long x = 0; x < n; x += LANES / 2) {
                    Mask inside = first_lanes(n - x);
                    for (long y = 0; y < p.rows; y++)
                        AT(out + y * down + 2 * x) += spread((Vector)(inside & (Mask)AT(in + y * n + x)));
                }
            else
                for (long y = 0; y < p.rows; y++)
                    for (long x = 0; x < n; x++) out[y * down + x * w.stride[1]] += in[y * n + x];
        }
    for (long y = MAX(origin, 0); y < MIN(s->height, origin + band_height(&w, p.rows)); y++) {
        float *restrict out = plane + y * s->width;
        const float *restrict in = band + (y - origin) * wide + w.padding[1];
        for (long x = 0; x < s->width; x++) out[x] += in[x];
    }
}

INLINE long input_plane(const Sliding *s, Part p, long group, long channel) {
    return (p.image * s->channels + group * s->inputs + channel) * s->height * s->width;
}
INLINE long output_row(const Sliding *s, Part p, long group, long channel) {
    return ((p.image * s->groups + group) * s->outputs + channel) * s->places + p.top * s->w.out[1];
}

// With one output channel to a group, as in a depthwise convolution, a product's tile would be nearly all padding.
static void weigh_rows(const Sliding *s, const float *weight, const float *patches, float *out, long columns) {
    for (long i = 0; i < columns; i += PANEL) {
        Vector low = splat(0), high = splat(0);
        for (long row = 0; row < s->depth; row++) {
            low += weight[row] * AT(patches + row * s->pitch + i);
            high += weight[row] * AT(patches + row * s->pitch + i + LANES);
        }
        AT(out + i) = low, AT(out + i + LANES) = high;
    }
}

static void add_row_products(const Sliding *s, const float *grad, const float *patches, float *sums, long columns) {
    for (long row = 0; row < s->depth; row++, patches += s->pitch) {
        Vector low = splat(0), high = splat(0);
        for (long i = 0; i < columns; i += PANEL)
            low += AT(patches + i) * AT(grad + i), high += AT(patches + i + LANES) * AT(grad + i + LANES);
        low += high;
        float sum = 0;
        for (int lane = 0; lane < LANES; lane++) sum += low[lane];
        sums[row] += sum;
    }
}

// Zeros after each row's last column, so that products can run on to a whole vector.
static void pad_rows(const Sliding *s, float *first, long rows, long columns) {
    for (long row = 0; row < rows; row++) fill(first + row * s->pitch + columns, PANEL, 0);
}

// Returns the number of columns.
static long unfold_tile(const Sliding *s, long group, long first, long end, float *band, float *patches) {
    for (Part p = {0}; next_part(s, &p, first, end);) {
        fill(band, band_floats(s), 0);
        for (long c = 0; c < s->inputs; c++)
            unfold_plane(s, s->x + input_plane(s, p, group, c), p, band, patches + c * s->taps * s->pitch);
    }
    pad_rows(s, patches, s->depth, (end - first) * s->w.out[1]);
    return (end - first) * s->w.out[1];
}

static void conv_tile(const void *job, long index, float *scratch) {
    const Sliding *s = job;
    long group = index % s->groups, first = index / s->groups * s->tile_rows;
    long end = MIN(s->images * s->w.out[0], first + s->tile_rows);
    float *patches = scratch + band_floats(s), *result = patches + s->depth * s->pitch;
    long columns = unfold_tile(s, group, first, end, scratch, patches);
    const float *weight = s->weight + group * s->outputs * s->depth;
    if (s->outputs == 1)
        weigh_rows(s, weight, patches, result, columns);
    else
        mg_multiply(s->outputs, round_up(columns, LANES), s->depth, (Matrix){weight, s->depth, 1},
                    (Panels){patches, s->pitch, PANEL}, result, s->pitch, NULL, 0);
    for (long c = 0; c < s->outputs; c++) {
        float *row = result + c * s->pitch;
        for (long i = 0; s->bias && i < columns; i += LANES) AT(row + i) += s->bias[group * s->outputs + c];
    }
    for (Part p = {0}; next_part(s, &p, first, end);)
        for (long c = 0; c < s->outputs; c++)
            copy_row(s->out + output_row(s, p, group, c), result + c * s->pitch + p.column, p.rows * s->w.out[1]);
}

// A task owns some whole images of one group, so it alone adds to their gradient, and it has its own partial sum of
// the weight's, transposed.
static void conv_images_backward(const void *job, long index, float *scratch) {
    const Sliding *s = job;
    long group = index % s->groups, image = index / s->groups * s->each, last = MIN(s->images, image + s->each);
    float *patches = scratch + band_floats(s), *grad = patches + s->depth * s->pitch;
    float *rest = grad + s->outputs * s->pitch, *partial = s->partial;
    if (partial) partial = memset(partial + index * s->depth * s->outputs, 0, s->depth * s->outputs * sizeof(float));
    for (long first = image * s->w.out[0], stop = last * s->w.out[0]; first < stop; first += s->tile_rows) {
        long end = MIN(stop, first + s->tile_rows), columns = (end - first) * s->w.out[1];
        for (Part p = {0}; next_part(s, &p, first, end);)
            for (long c = 0; c < s->outputs; c++)
                copy_row(grad + c * s->pitch + p.column, s->grad + output_row(s, p, group, c), p.rows * s->w.out[1]);
        pad_rows(s, grad, s->outputs, columns);
        if (s->partial) {
            unfold_tile(s, group, first, end, scratch, patches);
            if (s->outputs == 1)
                add_row_products(s, grad, patches, partial, columns);
            else
                mg_gemm(s->depth, s->outputs, columns, (Matrix){patches, s->pitch, 1}, (Matrix){grad, 1, s->pitch},
                        partial, s->outputs, partial, s->outputs, rest);
        }
        if (!s->grad_x) continue;
        mg_multiply(s->depth, round_up(columns, LANES), s->outputs,
                    (Matrix){s->weight + group * s->outputs * s->depth, 1, s->depth}, (Panels){grad, s->pitch, PANEL},
                    patches, s->pitch, NULL, 0);
        for (Part p = {0}; next_part(s, &p, first, end);)
            for (long c = 0; c < s->inputs; c++) {
                float *plane = s->grad_x + input_plane(s, p, group, c);
                if (!p.top) memset(plane, 0, s->height * s->width * sizeof(float));
                fold_plane(s, plane, p, scratch, patches + c * s->taps * s->pitch);
            }
    }
}

// Sixteen rows of the transposed partial sums, added up in a fixed order into columns of the weight's gradient.
static void add_partials(const void *job, long index, float *sums) {
    const Sliding *s = job;
    long group = index / pieces(s->depth, 16), first = index % pieces(s->depth, 16) * 16;
    long rows = MIN(16, s->depth - first), n = rows * s->outputs;
    memset(sums, 0, n * sizeof(float));
    for (long task = group; task < pieces(s->images, s->each) * s->groups; task += s->groups)
        for (long i = 0; i < n; i++) sums[i] += s->partial[(task * s->depth + first) * s->outputs + i];
    for (long c = 0; c < s->outputs; c++)
        for (long row = 0; row < rows; row++)
            s->out[(group * s->outputs + c) * s->depth + first + row] = sums[row * s->outputs + c];
}

static int read_window(Sliding *s, Array *x, Array *window) {
    REQUIRE(dense(x, F32) && x->ndim == 4 && size_of(x) && input(window, I64, 10));
    *s = (Sliding){*(Window *)window->data, x->shape[0], x->shape[1], x->shape[2], x->shape[3], .x = x->data};
    const Window w = s->w;
    for (int i = 0; i < 2; i++)
        REQUIRE(w.size[i] > 0 && w.stride[i] > 0 && w.padding[i] >= 0 && w.dilation[i] > 0 && w.out[i] > 0);
    s->taps = w.size[0] * w.size[1], s->places = w.out[0] * w.out[1];
    s->pointwise = s->taps * w.stride[0] * w.stride[1] == 1 && !w.padding[0] && !w.padding[1]
        && w.out[0] == s->height && w.out[1] == s->width;
    long reach = (w.out[1] - 1) * w.stride[1] + (w.size[1] - 1) * w.dilation[1] + 1;
    s->band_width = round_up(MAX(reach, w.padding[1] + s->width), LANES);
    return OK;
}

static void set_tile(Sliding *s, long rows) {
    s->tile_rows = MAX(rows, 1);
    s->pitch = round_up(s->tile_rows * s->w.out[1] + PANEL, 32) + 16;  // odd in cache lines, to spread over the sets
}

static int read_conv(Sliding *s, Array *x, Array *weight, Array *window, long groups) {
    REQUIRE(read_window(s, x, window) == OK && dense(weight, F32) && weight->ndim == 4 && size_of(weight));
    REQUIRE(groups > 0 && weight->shape[0] % groups == 0 && weight->shape[1] * groups == s->channels);
    REQUIRE(weight->shape[2] == s->w.size[0] && weight->shape[3] == s->w.size[1]);
    s->groups = groups, s->inputs = weight->shape[1], s->outputs = weight->shape[0] / groups;
    s->depth = s->inputs * s->taps, s->weight = weight->data;
    long columns = MIN(MAX(TILE_FLOATS / (s->depth + s->outputs), 128), 1024), rows = columns / s->w.out[1];
    rows = MIN(rows, pieces(s->images * s->w.out[0], mg_threads));
    // Whole images if they nearly fit, and else equal parts of one.
    long high = s->w.out[0];
    set_tile(s, rows * 5 >= high * 4 ? MAX(rows / high, 1) * high : pieces(high, pieces(high, MAX(rows, 1))));
    return OK;
}

static int run_conv(Task *task, const Sliding *s, long count, long extra) {
    return mg_parallel(task, s, count * s->groups, band_floats(s) + (s->depth + s->outputs) * s->pitch + extra,
                       (double)s->images * s->places * s->groups * s->depth * (s->outputs + 4));
}

KERNEL conv(Array *x, Array *weight, Array *bias, Array *out, Array *window, long groups) {
    Sliding s;
    REQUIRE(read_conv(&s, x, weight, window, groups) == OK);
    REQUIRE(output(out, F32, s.images * groups * s.outputs * s.places));
    REQUIRE(bias == mg_none || input(bias, F32, groups * s.outputs));
    s.bias = data_or_null(bias), s.out = out->data;
    return run_conv(conv_tile, &s, pieces(s.images * s.w.out[0], s.tile_rows), 0);
}

// Either gradient may be None.
KERNEL conv_backward(Array *grad, Array *x, Array *weight, Array *grad_x, Array *grad_weight, Array *window,
                     long groups) {
    Sliding s;
    REQUIRE(read_conv(&s, x, weight, window, groups) == OK);
    REQUIRE(input(grad, F32, s.images * groups * s.outputs * s.places));
    REQUIRE(grad_x == mg_none || output(grad_x, F32, size_of(x)));
    REQUIRE(grad_weight == mg_none || output(grad_weight, F32, size_of(weight)));
    s.grad = grad->data, s.grad_x = data_or_null(grad_x), s.out = data_or_null(grad_weight);
    long tasks = mg_threads * (size_of(weight) <= TILE_FLOATS ? 4 : 1);  // each costs a partial sum
    s.each = pieces(s.images, pieces(tasks, groups));
    tasks = pieces(s.images, s.each);
    if (s.out && !(s.partial = malloc(tasks * size_of(weight) * sizeof(float)))) return NO_MEMORY;
    int status = run_conv(conv_images_backward, &s, tasks, GEMM_SCRATCH);
    if (s.out && status == OK)
        status = mg_parallel(add_partials, &s, groups * pieces(s.depth, 16), 16 * s.outputs,
                             MEMORY_COST * tasks * size_of(weight));
    free(s.partial);
    return status;
}

// Every `stride`th float. Only the first n lanes mean anything.
INLINE Vector every(const float *in, long stride, long n) {
    if (stride <= 2) return stride == 1 ? AT(in) : evens(in);
    Vector v;
    for (int lane = 0; lane < LANES; lane++) v[lane] = in[MIN(lane, n - 1) * stride];
    return v;
}

// `origins` has two rows: for each window, the place of its first tap, and of its first tap inside the image.
INLINE void pool_rows(const Sliding *s, Window w, Part p, const float *in, long wide, float *best, float *where) {
    const int32_t *origins = s->origins + p.top * w.out[1];
    for (long y = 0; y < p.rows; y++)
        for (long x = 0, at = y * w.out[1]; x < w.out[1]; x += LANES, at += LANES) {
            Vector value = splat(-INFINITY), place = AT(origins + s->places + at);
            Mask origin = (Mask)AT(origins + at);
            for (long i = 0; i < w.size[0]; i++)
                for (long j = 0; j < w.size[1]; j++) {
                    long row = i * w.dilation[0], column = j * w.dilation[1];
                    Vector tap = every(in + (y * w.stride[0] + row) * wide + x * w.stride[1] + column, w.stride[1],
                                       w.out[1] - x);
                    Mask wins = ~(tap <= value) & (value == value);
                    value = choose(wins, tap, value);
                    place = choose(wins, (Vector)(origin + (int32_t)(row * s->width + column)), place);
                }
            AT(best + at) = value, AT(where + at) = place;
        }
}

static void pool_planes(const void *job, long index, float *band) {
    const Sliding s = *(const Sliding *)job;
    float *best = band + band_floats(&s), *where = best + s.pitch;
    long area = s.height * s.width, planes = s.images * s.channels;
    long reach = (s.w.out[1] - 1) * s.w.stride[1] + (s.w.size[1] - 1) * s.w.dilation[1] + 1;
    int inside = !s.w.padding[0] && !s.w.padding[1] && reach <= s.width && band_height(&s.w, s.w.out[0]) <= s.height;
    Window halving = {{2, 2}, {2, 2}, {0, 0}, {1, 1}, {s.w.out[0], s.w.out[1]}};  // the usual one, with its loops unrolled
    int halves = !memcmp(&halving, &s.w, sizeof halving);
    for (long top = 0; top < s.w.out[0]; top += s.tile_rows) {
        Part p = {0, top, MIN(s.tile_rows, s.w.out[0] - top), 0};
        long first = top * s.w.out[1], n = p.rows * s.w.out[1];
        fill(band, band_floats(&s), -INFINITY);
        for (long plane = index * s.each; plane < MIN(planes, (index + 1) * s.each); plane++) {
            // Whole vectors run over the end of a plane, so the last planes are copied even if they need no padding.
            int in_place = inside && (planes - plane - 1) * area >= SLACK;
            const float *in = in_place ? s.x + plane * area + top * s.w.stride[0] * s.width : band;
            long wide = in_place ? s.width : s.band_width;
            if (!in_place) fill_band(&s, s.x + plane * area, p, band);
            if (halves)
                pool_rows(&s, (Window){{2, 2}, {2, 2}, {0, 0}, {1, 1}, {0, s.w.out[1]}}, p, in, wide, best, where);
            else
                pool_rows(&s, s.w, p, in, wide, best, where);
            memcpy(s.out + plane * s.places + first, best, n * sizeof(float));
            memcpy(s.chosen + plane * s.places + first, where, n * sizeof(int32_t));
        }
    }
}

KERNEL max_pool(Array *x, Array *out, Array *chosen, Array *window) {
    Sliding s;
    REQUIRE(read_window(&s, x, window) == OK && s.height * s.width <= INT32_MAX / 2);
    long planes = s.images * s.channels;
    REQUIRE(output(out, F32, planes * s.places) && output(chosen, I32, planes * s.places));
    if (!(s.origins = calloc(2 * s.places + LANES, sizeof(int32_t)))) return NO_MEMORY;
    for (long at = 0; at < s.places; at++) {
        long y = at / s.w.out[1] * s.w.stride[0] - s.w.padding[0], x = at % s.w.out[1] * s.w.stride[1] - s.w.padding[1];
        s.origins[at] = y * s.width + x;
        y += y < 0 ? round_up(-y, s.w.dilation[0]) : 0, x += x < 0 ? round_up(-x, s.w.dilation[1]) : 0;
        s.origins[s.places + at] = y * s.width + x;
    }
    set_tile(&s, MIN(s.w.out[0], 4096 / s.taps / s.w.out[1]));
    s.out = out->data, s.chosen = chosen->data, s.each = pieces(1 << 14, s.height * s.width);
    int status = mg_parallel(pool_planes, &s, pieces(planes, s.each), band_floats(&s) + 2 * s.pitch,
                             MEMORY_COST * planes * s.places * s.taps);
    free(s.origins);
    return status;
}

static void unpool_planes(const void *job, long index, float *scratch) {
    const Sliding s = *(const Sliding *)job;
    long area = s.height * s.width;
    for (long plane = index * s.each; plane < MIN(s.images * s.channels, (index + 1) * s.each); plane++) {
        float *out = memset(s.grad_x + plane * area, 0, area * sizeof(float));
        for (long at = plane * s.places; at < (plane + 1) * s.places; at++)
            if ((uint32_t)s.chosen[at] < area) out[s.chosen[at]] += s.grad[at];
    }
}

KERNEL max_pool_backward(Array *grad, Array *chosen, Array *grad_x, Array *window) {
    Sliding s;
    REQUIRE(read_window(&s, grad_x, window) == OK && grad_x->flags & WRITABLE);
    long planes = s.images * s.channels;
    REQUIRE(input(grad, F32, planes * s.places) && input(chosen, I32, planes * s.places));
    s.grad = grad->data, s.chosen = chosen->data, s.grad_x = grad_x->data;
    s.each = pieces(1 << 14, s.height * s.width);
    return mg_parallel(unpool_planes, &s, pieces(planes, s.each), 0, MEMORY_COST * size_of(grad_x));
}
