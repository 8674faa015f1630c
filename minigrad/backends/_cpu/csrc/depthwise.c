// Depthwise convolution of small images. A task turns a panel of one image's channels so that each pixel is a panel
// wide. Then vectors run across the channels, and no size of window, stride or row wastes a lane.
#include "depthwise.h"

#include <stdlib.h>

#include "staging.h"
#include "transpose.h"

enum { GROUP = 5, MOST_PIXELS = 4096, SHARE = 1 << 14 };

// Images with a margin of zeros, in a thread's scratch.
typedef struct { Long height, width, top, left, rows, pitch; } Plane;

// result[results[i]] = the sum over t of source[sources[i] + offsets[t]] * factor[factors[t]], in pixels' places.
typedef struct { Long count, terms, *results, *sources, *offsets, *factors; } Sums;

typedef struct {
    Depthwise of;
    Long taps, each, phases;
    Plane x, y;
    Sums forward, weigh, *backward;  // the last has one for each phase of the strides
    Real *parts;                     // each task's sum for the weight's gradient
} Job;

INLINE Long place_in(Plane p, Long y, Long x) { return ((y + p.top) * p.pitch + x + p.left) * PANEL; }
INLINE Long plane_size(Plane p) { return p.rows * p.pitch * PANEL; }

INLINE void sum_vectors(int vectors, Sums s, Real *result, const Real *source, const Real *factor, int adds) {
    for (Long first = 0; first < s.count; first += GROUP) {
        Vector sums[GROUP][2] = {0};
        const Real *in[GROUP];
        for (int i = 0; i < GROUP; i++) in[i] = source + s.sources[MIN(first + i, s.count - 1)];
        for (Long t = 0; t < s.terms; t++)
            for (int v = 0; v < vectors; v++)
                for (int i = 0; i < GROUP; i++)
                    sums[i][v] += AT(in[i] + s.offsets[t] + v * LANES) * AT(factor + s.factors[t] + v * LANES);
        for (int i = 0; i < GROUP; i++)
            for (int v = 0; v < vectors && first + i < s.count; v++) {
                Real *out = result + s.results[first + i] + v * LANES;
                if (adds) sums[i][v] += AT(out);
                AT(out) = sums[i][v];
            }
    }
}

static void sum(const Sums *s, Long n, Real *result, const Real *source, const Real *factor, int adds) {
    if (n > LANES) sum_vectors(2, *s, result, source, factor, adds);
    else sum_vectors(1, *s, result, source, factor, adds);
}

static void load(Plane p, Real *plane, const Real *channels, Long n, Real *buffer) {
    mg_pack(buffer, (Matrix){channels, 1, p.height * p.width}, p.height * p.width, n);
    for (Long y = 0; y < p.height; y++)
        copy_row(plane + place_in(p, y, 0), buffer + y * p.width * PANEL, p.width * PANEL);
}

static void store(void *images, Long code, Long channel, Long n, Long pixels, const Real *buffer, Real *staged) {
    Real *out = room_for(images, code, channel * pixels, staged);
    transpose(out, pixels, buffer, PANEL, n, pixels);
    store_reals(images, code, channel * pixels, n * pixels, out);
}

// A task has one panel of channels in several images.
static void convolve_images(const void *job, Long index, Real *scratch) {
    const Job *j = job;
    const Depthwise d = j->of;
    Long panels = pieces(d.channels, PANEL), first = index % panels * PANEL, n = MIN(PANEL, d.channels - first);
    Long inputs = j->x.height * j->x.width, outputs = j->y.height * j->y.width, top = index / panels * j->each;
    Real *x = scratch, *y = x + plane_size(j->x), *weights = y + plane_size(j->y), *bias = weights + j->taps * PANEL;
    Real *buffer = bias + PANEL, *staged = buffer + MAX(inputs, outputs) * PANEL;
    memset(scratch, 0, (buffer - scratch) * sizeof(Real));
    mg_pack(weights, (Matrix){d.weight + first * j->taps, 1, j->taps}, j->taps, n);
    if (d.bias) copy_row(bias, d.bias + first, n);
    for (Long image = top; image < MIN(d.images, top + j->each); image++) {
        Long channel = image * d.channels + first;
        if (d.out || d.grad_weight)
            load(j->x, x, as_reals(d.x, d.code, channel * inputs, n * inputs, staged), n, buffer);
        if (d.out) {
            for (Long i = 0; d.bias && i < outputs; i++) copy_row(buffer + i * PANEL, bias, PANEL);
            sum(&j->forward, n, buffer, x, weights, d.bias != NULL);
            store(d.out, d.code, channel, n, outputs, buffer, staged);
            continue;
        }
        load(j->y, y, as_reals(d.grad, d.code, channel * outputs, n * outputs, staged), n, buffer);
        if (d.grad_weight) sum(&j->weigh, n, j->parts + index * j->taps * PANEL, x, y, image > top);
        if (!d.grad_x) continue;
        for (Long phase = 0; phase < j->phases; phase++) sum(j->backward + phase, n, buffer, y, weights, 0);
        store(d.grad_x, d.code, channel, n, inputs, buffer, staged);
    }
}

static Sums empty_sums(Long **memory, Long count, Long terms) {
    Long *first = *memory;
    *memory += 2 * (count + terms);
    return (Sums){0, 0, first, first + count, first + 2 * count, first + 2 * count + terms};
}

// The input's pixels (y, x), (y, x + stride) and so on, which all meet the same taps.
static Sums list_phase(const Job *j, Long **memory, Long y, Long x) {
    const Window *w = j->of.window;
    Long rows = pieces(j->x.height - y, w->stride[0]), columns = pieces(j->x.width - x, w->stride[1]);
    Sums s = empty_sums(memory, rows * columns, j->taps);
    for (Long row = 0; row < rows; row++)
        for (Long column = 0; column < columns; column++, s.count++) {
            s.results[s.count] = ((y + row * w->stride[0]) * j->x.width + x + column * w->stride[1]) * PANEL;
            s.sources[s.count] = place_in(j->y, row, column);
        }
    for (Long t = 0; t < j->taps; t++) {
        Long down = y + w->padding[0] - t / w->size[1] * w->dilation[0];
        Long right = x + w->padding[1] - t % w->size[1] * w->dilation[1];
        if (down % w->stride[0] || right % w->stride[1]) continue;
        s.offsets[s.terms] = (down / w->stride[0] * j->y.pitch + right / w->stride[1]) * PANEL;
        s.factors[s.terms++] = t * PANEL;
    }
    return s;
}

static void list_sums(Job *j, Long *memory) {
    const Window *w = j->of.window;
    Long outputs = w->out[0] * w->out[1], *in_grad = memory;
    memory += outputs;
    Sums s = empty_sums(&memory, outputs, j->taps);
    for (Long y = 0; y < w->out[0]; y++)
        for (Long x = 0; x < w->out[1]; x++, s.count++) {
            s.results[s.count] = s.count * PANEL, in_grad[s.count] = place_in(j->y, y, x);
            s.sources[s.count] = (y * w->stride[0] * j->x.pitch + x * w->stride[1]) * PANEL;
        }
    for (Long t = 0; t < j->taps; t++, s.terms++) {
        s.offsets[t] = (t / w->size[1] * w->dilation[0] * j->x.pitch + t % w->size[1] * w->dilation[1]) * PANEL;
        s.factors[t] = t * PANEL;
    }
    j->forward = s, j->weigh = (Sums){s.terms, s.count, s.factors, s.offsets, s.sources, in_grad};
    for (Long y = 0; j->of.grad_x && y < MIN(w->stride[0], j->x.height); y++)
        for (Long x = 0; x < MIN(w->stride[1], j->x.width); x++)
            j->backward[j->phases++] = list_phase(j, &memory, y, x);
}

int mg_depthwise(Depthwise d) {
    const Window *w = d.window;
    Long sizes[] = {d.height, d.width}, padded[2], before[2], whole[2];
    for (int i = 0; i < 2; i++) {
        Long reach = (w->size[i] - 1) * w->dilation[i];
        padded[i] = MAX(w->padding[i] + sizes[i], (w->out[i] - 1) * w->stride[i] + reach + 1);
        before[i] = MAX(reach - w->padding[i], 0) / w->stride[i];
        whole[i] = before[i] + MAX(w->out[i], (sizes[i] - 1 + w->padding[i]) / w->stride[i] + 1);
    }
    if (d.channels < LANES || (double)padded[0] * padded[1] > MOST_PIXELS) return DECLINED;
    Job j = {d, w->size[0] * w->size[1], .x = {d.height, d.width, w->padding[0], w->padding[1], padded[0], padded[1]},
             .y = {w->out[0], w->out[1], before[0], before[1], d.out ? 0 : whole[0], whole[1]}};
    Long inputs = d.height * d.width, outputs = w->out[0] * w->out[1], panels = pieces(d.channels, PANEL);
    Long phases = MIN(w->stride[0], d.height) * MIN(w->stride[1], d.width);
    j.each = MAX(pieces(SHARE, inputs * PANEL), d.images * panels / 64);
    Long parts = pieces(d.images, j.each), tables = 3 * outputs + 2 * inputs + 2 * (phases + 1) * j.taps;
    j.backward = malloc(phases * sizeof(Sums) + tables * sizeof(Long));
    j.parts = mg_borrow(d.grad_weight ? parts * panels * j.taps * PANEL : 1);
    int status = j.backward && j.parts ? OK : NO_MEMORY;
    if (!status) {
        list_sums(&j, (Long *)(j.backward + phases));
        Long scratch = plane_size(j.x) + plane_size(j.y) + (j.taps + 1 + 2 * MAX(inputs, outputs)) * PANEL;
        double work = (double)d.images * d.channels * (MEMORY_COST * inputs + outputs * j.taps);
        status = mg_parallel(convolve_images, &j, parts * panels, scratch, work);
    }
    for (Long first = 0; d.grad_weight && !status && first < d.channels; first += PANEL) {
        Real *total = j.parts + first * j.taps;
        for (Long part = 1; part < parts; part++)
            for (Long i = 0; i < j.taps * PANEL; i++) total[i] += total[part * panels * j.taps * PANEL + i];
        store(d.grad_weight, REAL, first, MIN(PANEL, d.channels - first), j.taps, total, NULL);
    }
    free(j.backward), mg_give_back(j.parts);
    return status;
}
