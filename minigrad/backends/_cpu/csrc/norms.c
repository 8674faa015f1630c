// Batch, layer and RMS norm. Statistics are summed about a centre, because plain sums cancel when the mean dwarfs the
// spread. Values so large that a sum could overflow are first multiplied by SHRINK, which rounds nothing.
#include "staging.h"

static const Real SHRINK = BY_REAL(0x1p-80f, 0x1p-560), WIDE_SPREAD = BY_REAL(0x1p56f, 0x1p480);
enum { STRETCH = 1024 };  // float32 sums run this far before they join a float64 one
enum { SHARE = 1 << 13, STRIP = 64 };

typedef struct {
    const Real *x, *grad, *weight, *bias;
    Real *out, *mean, *deviation, *grad_weight, *grad_bias;
    Long outer, channels, inner, each;
    Real eps;
    int centred;
} Norm;

// A value x becomes `(x * shrink - centre) * inverse`.
typedef struct { Real shrink, centre, inverse; } Unit;

INLINE Unit unit_of(Real mean, Real deviation, Real eps) {
    Real shrink = deviation > WIDE_SPREAD ? SHRINK : 1, spread = deviation * shrink;
    return (Unit){shrink, mean * shrink, 1 / LIBM(sqrt)(spread * spread + (shrink < 1 ? 0 : eps))};
}

// Adds to `totals` the sums of u and of u * off, where off is x * shrink - centre, and u is off or else grad, times any
// weight.
INLINE void add_sums(double *totals, Long n, const Real *x, Real shrink, Real centre, const Real *grad,
                     const Real *weight) {
    Long i = 0;
    while (i + PANEL <= n) {
        Vector ones[2] = {0}, twos[2] = {0};  // two of each, as an addition must wait for the one before it
        for (Long stop = MIN(n, i + STRETCH); i + PANEL <= stop;)
            for (int v = 0; v < 2; v++, i += LANES) {
                Vector off = AT(x + i) * shrink - centre, u = off;
                if (grad) u = AT(grad + i);
                if (weight) u *= AT(weight + i);
                ones[v] += u, twos[v] += u * off;
            }
        totals[0] += sum_of_lanes(ones[0] + ones[1]), totals[1] += sum_of_lanes(twos[0] + twos[1]);
    }
    Real one = 0, two = 0;
    for (; i < n; i++) {
        Real off = x[i] * shrink - centre, u = !grad ? off : weight ? grad[i] * weight[i] : grad[i];
        one += u, two += u * off;
    }
    totals[0] += one, totals[1] += two;
}

// A channel's runs are far apart, so the processor would find each one late.
INLINE void fetch(const Real *run, Long n) {
    for (Long i = 0; i < MIN(n, 256); i += 16) __builtin_prefetch(run + i);
}

// The mean and deviation of `runs` runs of n floats, `apart` from each other. The first run's mean is usually a good
// enough centre, so that one pass over the others does.
INLINE void moments_at(Real shrink, const Real *first, Long runs, Long apart, Long n, int centred, Real *mean,
                       Real *deviation) {
    double rough[2] = {0}, off, spread, share = 1 / ((double)runs * n);
    if (centred) add_sums(rough, n, first, shrink, 0, NULL, NULL);
    Real centre = rough[0] * share * runs;
    for (int pass = 0;; pass++, centre += off) {
        double sums[2] = {0};
        for (const Real *x = first; x < first + runs * apart; x += apart) {
            if (runs > 1) fetch(x + 2 * apart, n);
            add_sums(sums, n, x, shrink, centre, NULL, NULL);
        }
        off = centred ? sums[0] * share : 0, spread = sums[1] * share - off * off;
        if (runs == 1 || pass || !isfinite(off) || off * off <= spread) break;
    }
    *mean = (isfinite(centre) ? centre + off : centre) / shrink, *deviation = sqrt(spread < 0 ? 0 : spread) / shrink;
}

static void huge_moments(const Real *first, int64_t runs, int64_t apart, int64_t n, int centred, Real *mean,
                         Real *deviation) {
    moments_at(SHRINK, first, runs, apart, n, centred, mean, deviation);
}

INLINE void moments(const Real *first, Long runs, Long apart, Long n, int centred, Real *mean, Real *deviation) {
    moments_at(1, first, runs, apart, n, centred, mean, deviation);
    if (!isfinite(*deviation)) huge_moments(first, runs, apart, n, centred, mean, deviation);
}

static void batch_channel(const void *job, Long c, Real *scratch) {
    const Norm n = *(const Norm *)job;
    Long apart = n.channels * n.inner;
    moments(n.x + c * n.inner, n.outer, apart, n.inner, 1, n.mean + c, n.deviation + c);
    Unit u = unit_of(n.mean[c], n.deviation[c], n.eps);
    Real scale = n.weight[c] * u.inverse, bias = n.bias[c];
    for (Long at = c * n.inner; at < n.outer * apart; at += apart) {
        fetch(n.out + at + 2 * apart, n.inner);
#pragma omp simd
        for (Long i = at; i < at + n.inner; i++) n.out[i] = (n.x[i] * u.shrink - u.centre) * scale + bias;
    }
}

static void batch_channel_backward(const void *job, Long c, Real *scratch) {
    const Norm n = *(const Norm *)job;
    Long apart = n.channels * n.inner;
    Unit u = unit_of(n.mean[c], n.deviation[c], n.eps);
    double sums[2] = {0}, count = (double)n.outer * n.inner;
    for (Long at = c * n.inner; at < n.outer * apart; at += apart) {
        fetch(n.x + at + 2 * apart, n.inner), fetch(n.grad + at + 2 * apart, n.inner);
        add_sums(sums, n.inner, n.x + at, u.shrink, u.centre, n.grad + at, NULL);
    }
    n.grad_bias[c] = sums[0], n.grad_weight[c] = sums[1] * u.inverse;
    Real level = sums[0] / count, slope = sums[1] / count * u.inverse * u.inverse;
    Real scale = u.inverse * n.weight[c] * u.shrink;
    for (Long at = c * n.inner; at < n.outer * apart; at += apart) {
        fetch(n.out + at + 2 * apart, n.inner);
#pragma omp simd
        for (Long i = at; i < at + n.inner; i++)
            n.out[i] = (n.grad[i] - level - (n.x[i] * u.shrink - u.centre) * slope) * scale;
    }
}

// Batch norm of (N, C) runs down the columns, a strip of them to a task. This is `add_sums` for each column.
INLINE void sum_strip(const Norm *n, Long first, Long width, const Real *shrink, const Real *centre,
                      const Real *grad, double (*totals)[STRIP]) {
    memset(totals, 0, 2 * sizeof *totals);
    for (Long top = 0; top < n->outer; top += 64) {
        Real ones[STRIP] = {0}, twos[STRIP] = {0};
        for (Long row = top, at = top * n->channels + first; row < MIN(n->outer, top + 64); row++, at += n->channels)
            for (Long i = 0; i < width; i++) {
                Real off = n->x[at + i] * shrink[i] - centre[i], u = grad ? grad[at + i] : off;
                ones[i] += u, twos[i] += u * off;
            }
        for (Long i = 0; i < width; i++) totals[0][i] += ones[i], totals[1][i] += twos[i];
    }
}

INLINE void units_of_strip(const Norm *n, Long first, Long width, Real *shrink, Real *centre, Real *inverse) {
    for (Long i = 0; i < width; i++) {
        Unit u = unit_of(n->mean[first + i], n->deviation[first + i], n->eps);
        shrink[i] = u.shrink, centre[i] = u.centre, inverse[i] = u.inverse;
    }
}

static void batch_strip(const void *job, Long index, Real *scratch) {
    const Norm n = *(const Norm *)job;
    Long first = index * n.each, width = MIN(n.each, n.channels - first);
    Real shrink[STRIP], centre[STRIP] = {0}, scale[STRIP], *mean = n.mean + first, *deviation = n.deviation + first;
    double sums[2][STRIP];
    for (Long i = 0; i < width; i++) shrink[i] = 1;
    for (int pass = 0; pass < 2; pass++) {  // the first finds the centre
        sum_strip(&n, first, width, shrink, centre, NULL, sums);
        for (Long i = 0; i < width; i++) {
            double off = sums[0][i] / n.outer, spread = sums[1][i] / n.outer - off * off;
            mean[i] = centre[i] += isfinite(centre[i]) ? off : 0, deviation[i] = sqrt(spread < 0 ? 0 : spread);
        }
    }
    for (Long i = 0; i < width; i++)
        if (!isfinite(deviation[i])) huge_moments(n.x + first + i, n.outer, n.channels, 1, 1, mean + i, deviation + i);
    units_of_strip(&n, first, width, shrink, centre, scale);
    for (Long i = 0; i < width; i++) scale[i] *= n.weight[first + i];
    for (Long at = first; at < n.outer * n.channels; at += n.channels)
        for (Long i = 0; i < width; i++)
            n.out[at + i] = (n.x[at + i] * shrink[i] - centre[i]) * scale[i] + n.bias[first + i];
}

static void batch_strip_backward(const void *job, Long index, Real *scratch) {
    const Norm n = *(const Norm *)job;
    Long first = index * n.each, width = MIN(n.each, n.channels - first);
    Real shrink[STRIP], centre[STRIP], inverse[STRIP], level[STRIP], slope[STRIP], scale[STRIP];
    double sums[2][STRIP];
    units_of_strip(&n, first, width, shrink, centre, inverse);
    sum_strip(&n, first, width, shrink, centre, n.grad, sums);
    for (Long i = 0; i < width; i++) {
        n.grad_bias[first + i] = sums[0][i], n.grad_weight[first + i] = sums[1][i] * inverse[i];
        level[i] = sums[0][i] / n.outer, slope[i] = sums[1][i] / n.outer * inverse[i] * inverse[i];
        scale[i] = inverse[i] * n.weight[first + i] * shrink[i];
    }
    for (Long at = first; at < n.outer * n.channels; at += n.channels)
        for (Long i = 0; i < width; i++)
            n.out[at + i] = (n.grad[at + i] - level[i] - (n.x[at + i] * shrink[i] - centre[i]) * slope[i]) * scale[i];
}

// Halves, with Reals for all that has one number for each channel. A task runs `of_channel` on a copy of its channel.
typedef struct { Norm n; Long code; Task *of_channel; } Mixed;

static void channel_of_halves(const void *job, Long c, Real *scratch) {
    const Mixed *m = job;
    Norm n = m->n;
    Long first = c * n.inner, apart = n.channels * n.inner, size = n.outer * n.inner;
    n.x = as_real_rows(n.x, m->code, first, apart, n.outer, n.inner, scratch).data;
    if (n.grad) n.grad = as_real_rows(n.grad, m->code, first, apart, n.outer, n.inner, scratch + size).data;
    if (n.grad) n.grad_weight += c, n.grad_bias += c;
    else n.bias += c;
    n.weight += c, n.mean += c, n.deviation += c, n.channels = 1, n.out = scratch;
    m->of_channel(&n, 0, NULL);
    for (Long i = 0; i < n.outer; i++)
        store_reals(m->n.out, m->code, first + i * apart, n.inner, scratch + i * n.inner);
}

static int run_batch(Norm *n, Long code, Task *of_channel, Task *of_strip) {
    double work = MEMORY_COST * n->outer * n->channels * n->inner;
    Mixed mixed = {*n, code, of_channel};
    if (code != REAL) return mg_parallel(channel_of_halves, &mixed, n->channels, 2 * n->outer * n->inner, work);
    n->each = MIN(round_up(pieces(n->channels, mg_threads), 16), STRIP);
    if (n->inner == 1) return mg_parallel(of_strip, n, pieces(n->channels, n->each), 0, work);
    return mg_parallel(of_channel, n, n->channels, 0, work);
}

static void layer_rows(const void *job, Long index, Real *scratch) {
    const Norm n = *(const Norm *)job;
    for (Long row = index * n.each; row < MIN(n.outer, (index + 1) * n.each); row++) {
        const Real *x = n.x + row * n.channels;
        Real *out = n.out + row * n.channels;
        moments(x, 1, n.channels, n.channels, n.centred, n.mean + row, n.deviation + row);
        Unit u = unit_of(n.mean[row], n.deviation[row], n.eps);
        for (Long i = 0; i < n.channels; i++)
            out[i] = (x[i] * u.shrink - u.centre) * u.inverse * n.weight[i] + n.bias[i];
    }
}

static void layer_rows_backward(const void *job, Long index, Real *scratch) {
    const Norm n = *(const Norm *)job;
    Real *grad_weight = memset(n.grad_weight + index * n.channels, 0, n.channels * sizeof(Real));
    Real *grad_bias = memset(n.grad_bias + index * n.channels, 0, n.channels * sizeof(Real));
    for (Long row = index * n.each; row < MIN(n.outer, (index + 1) * n.each); row++) {
        const Real *x = n.x + row * n.channels, *grad = n.grad + row * n.channels;
        Real *out = n.out + row * n.channels;
        Unit u = unit_of(n.mean[row], n.deviation[row], n.eps);
        double sums[2] = {0};
        add_sums(sums, n.channels, x, u.shrink, u.centre, grad, n.weight);
        Real level = n.centred ? sums[0] / n.channels : 0, slope = sums[1] / n.channels * u.inverse;
#pragma omp simd
        for (Long i = 0; i < n.channels; i++) {
            Real unit = (x[i] * u.shrink - u.centre) * u.inverse;
            out[i] = (grad[i] * n.weight[i] - level - unit * slope) * (u.inverse * u.shrink);
            grad_weight[i] += grad[i] * unit, grad_bias[i] += grad[i];
        }
    }
}

// `x` is (outer, channels, inner). By channel it is batch norm; by row, with an inner size of 1, layer or RMS norm.
static int read_norm(Norm *n, Array *x, Array *weight, Array *mean, Array *deviation, Array *out, Long by_row) {
    REQUIRE(by_row ? is_array(x, REAL) : is_staged_or_real(x->code));
    REQUIRE(dense(x, x->code) && x->ndim == 3 && size_of(x) && output(out, x->code, size_of(x)));
    n->outer = x->shape[0], n->channels = x->shape[1], n->inner = x->shape[2];
    Long groups = by_row ? n->outer : n->channels;
    REQUIRE(input(weight, REAL, n->channels) && output(mean, REAL, groups) && output(deviation, REAL, groups));
    REQUIRE(!by_row || n->inner == 1);
    n->x = x->data, n->weight = weight->data, n->mean = mean->data, n->deviation = deviation->data, n->out = out->data;
    return OK;
}

KERNEL norm(Array *x, Array *weight, Array *bias, Array *out, Array *mean, Array *deviation, double eps, Long by_row,
            Long centred) {
    Norm n = {.eps = eps, .centred = centred};
    REQUIRE(read_norm(&n, x, weight, mean, deviation, out, by_row) == OK && input(bias, REAL, n.channels));
    n.bias = bias->data, n.each = pieces(SHARE, n.channels);
    if (!by_row) return run_batch(&n, x->code, batch_channel, batch_strip);
    return mg_parallel(layer_rows, &n, pieces(n.outer, n.each), 0, MEMORY_COST * size_of(x));
}

// By row, each run of `each` rows has its own row of `grad_weight` and `grad_bias`, for the caller to add up.
KERNEL norm_backward(Array *grad, Array *x, Array *weight, Array *mean, Array *deviation, Array *grad_x,
                     Array *grad_weight, Array *grad_bias, double eps, Long each, Long centred) {
    Norm n = {.eps = eps, .each = each, .centred = centred};
    REQUIRE(each >= 0 && read_norm(&n, x, weight, mean, deviation, grad_x, each) == OK);
    REQUIRE(input(grad, x->code, size_of(x)));
    Long parts = each ? pieces(n.outer, each) : 1;
    REQUIRE(output(grad_weight, REAL, parts * n.channels) && output(grad_bias, REAL, parts * n.channels));
    n.grad = grad->data, n.grad_weight = grad_weight->data, n.grad_bias = grad_bias->data;
    if (!each) return run_batch(&n, x->code, batch_channel_backward, batch_strip_backward);
    return mg_parallel(layer_rows_backward, &n, parts, 0, MEMORY_COST * size_of(x));
}

KERNEL blend(Array *mean, Array *variance, Array *new_mean, Array *new_deviation, double keep, double mean_gain,
             double variance_gain) {
    REQUIRE(dense(new_mean, REAL));
    int64_t n = size_of(new_mean);
    REQUIRE(input(new_deviation, REAL, n) && output(mean, REAL, n) && output(variance, REAL, n));
    Real *means = mean->data, *variances = variance->data, *centres = new_mean->data, *spreads = new_deviation->data;
    for (int64_t i = 0; i < n; i++) {
        means[i] = means[i] * (Real)keep + centres[i] * (Real)mean_gain;
        variances[i] = variances[i] * (Real)keep + spreads[i] * (Real)variance_gain * spreads[i];
    }
    return OK;
}

// Group norm. `outer` counts the groups of all samples, and `channels` those of one group. `weight` and `bias` may be
// NULL, and go round after `groups` groups. Each sample has its own row of `grad_weight` and `grad_bias`.
typedef struct { Norm n; Long groups; } GroupNorm;

static void group_rows(const void *job, Long index, Real *scratch) {
    const Norm n = ((const GroupNorm *)job)->n;
    Long groups = ((const GroupNorm *)job)->groups, size = n.channels * n.inner;
    for (Long row = index * n.each; row < MIN(n.outer, (index + 1) * n.each); row++) {
        moments(n.x + row * size, 1, size, size, 1, n.mean + row, n.deviation + row);
        Unit u = unit_of(n.mean[row], n.deviation[row], n.eps);
        for (Long c = row % groups * n.channels, at = row * size; at < (row + 1) * size; c++, at += n.inner) {
            Real scale = n.weight ? n.weight[c] * u.inverse : u.inverse, bias = n.bias ? n.bias[c] : 0;
            for (Long i = at; i < at + n.inner; i++) n.out[i] = (n.x[i] * u.shrink - u.centre) * scale + bias;
        }
    }
}

static void group_rows_backward(const void *job, Long index, Real *scratch) {
    const Norm n = ((const GroupNorm *)job)->n;
    Long groups = ((const GroupNorm *)job)->groups, size = n.channels * n.inner;
    for (Long row = index * n.each; row < MIN(n.outer, (index + 1) * n.each); row++) {
        Unit u = unit_of(n.mean[row], n.deviation[row], n.eps);
        const Real *weight = n.weight ? n.weight + row % groups * n.channels : NULL;
        double totals[2] = {0};
        for (Long c = 0, at = row * size; c < n.channels; c++, at += n.inner) {
            double sums[2] = {0}, gain = weight ? weight[c] : 1;
            add_sums(sums, n.inner, n.x + at, u.shrink, u.centre, n.grad + at, NULL);
            n.grad_bias[row * n.channels + c] = sums[0], n.grad_weight[row * n.channels + c] = sums[1] * u.inverse;
            totals[0] += sums[0] * gain, totals[1] += sums[1] * gain;
        }
        Real level = totals[0] / size, slope = totals[1] / size * u.inverse * u.inverse, scale = u.inverse * u.shrink;
        for (Long c = 0, at = row * size; c < n.channels; c++, at += n.inner) {
            Real gain = weight ? weight[c] : 1;
            for (Long i = at; i < at + n.inner; i++)
                n.out[i] = (n.grad[i] * gain - level - (n.x[i] * u.shrink - u.centre) * slope) * scale;
        }
    }
}

// `x` is (samples, groups, channels, inner). With no `grad` it is forward, and `sums` is None too.
KERNEL group_norm(Array *x, Array *weight, Array *bias, Array *grad, Array *out, Array *mean, Array *deviation,
                  Array *sums, double eps) {
    REQUIRE(dense(x, REAL) && x->ndim == 4 && size_of(x) && output(out, REAL, size_of(x)));
    Norm n = {x->data, data_or_null(grad), data_or_null(weight), data_or_null(bias), out->data, .eps = eps};
    n.outer = x->shape[0] * x->shape[1], n.channels = x->shape[2], n.inner = x->shape[3];
    Long channels = x->shape[1] * n.channels;
    REQUIRE((is_none(weight) || input(weight, REAL, channels)) && (is_none(bias) || input(bias, REAL, channels)));
    REQUIRE(output(mean, REAL, n.outer) && output(deviation, REAL, n.outer));
    REQUIRE(is_none(grad) || (input(grad, REAL, size_of(x)) && output(sums, REAL, 2 * n.outer * n.channels)));
    n.mean = mean->data, n.deviation = deviation->data, n.each = pieces(SHARE, n.channels * n.inner);
    if (n.grad) n.grad_weight = sums->data, n.grad_bias = n.grad_weight + n.outer * n.channels;
    return mg_parallel(n.grad ? group_rows_backward : group_rows, &(GroupNorm){n, x->shape[1]}, pieces(n.outer, n.each),
                       0, MEMORY_COST * size_of(x));
}
