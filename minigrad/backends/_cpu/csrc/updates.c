// Optimizer updates and gradient clipping, of many parameters in one call. _kernels.py describes the arguments.
#include <float.h>
#include <stdlib.h>

#include "common.h"

enum { SHARE = 1 << 13 };
static const double CLIP_SHRINK = 0x1p-64;

// `arrays` holds `count` parameters, then as many of each kind of state, then as many gradients.
typedef struct {
    Array **arrays;
    Long count, columns;
    void (*update)(Long n, Real **at, double *numbers);
    double *numbers;
    Long numbers_each;  // if not 0, each task has numbers of its own
} Update;

static void update_share(const void *job, Long index, Real *scratch) {
    const Update *u = job;
    Long first = index * SHARE, end = first + SHARE;  // among all the parameters' elements, end to end
    for (Long i = 0; i < u->count && end > 0; i++) {
        Long size = size_of(u->arrays[i]), start = MAX(first, 0);
        if (start < size) {
            Real *at[4];
            for (Long c = 0; c < u->columns; c++) at[c] = (Real *)u->arrays[c * u->count + i]->data + start;
            u->update(MIN(end, size) - start, at, u->numbers + index * u->numbers_each);
        }
        first -= size, end -= size;
    }
}

typedef struct { uintptr_t first, end; } Span;

static int by_address(const void *a, const void *b) {
    uintptr_t one = ((const Span *)a)->first, other = ((const Span *)b)->first;
    return (one > other) - (one < other);
}

// Whether no two parameters share memory, as they do after `b.data = a.data`. Threads would race on those.
static int apart(const Update *u) {
    Span *spans = malloc(u->count * sizeof(Span));
    if (!spans) return 0;
    for (Long i = 0; i < u->count; i++) {
        const Real *data = u->arrays[i]->data;
        spans[i] = (Span){(uintptr_t)data, (uintptr_t)(data + size_of(u->arrays[i]))};
    }
    qsort(spans, u->count, sizeof(Span), by_address);
    Long i = 1;
    while (i < u->count && spans[i - 1].end <= spans[i].first) i++;
    free(spans);
    return i == u->count;
}

static int update_all(const Update *u) {
    Long total = 0;
    for (Long i = 0; i < u->count; i++) {
        REQUIRE(dense(u->arrays[i], REAL));
        Long size = size_of(u->arrays[i]);
        for (Long c = 0; c < u->columns; c++)
            REQUIRE((c + 1 < u->columns ? output : input)(u->arrays[c * u->count + i], REAL, size));
        total += size;
    }
    return mg_parallel(update_share, u, pieces(total, SHARE), 0, apart(u) ? MEMORY_COST * total : 0);
}

// See Backend.can_update. In Python this would take longer than the update of a small model.
KERNEL can_update(List *arrays, Long count) {
    REQUIRE(count > 0);
    for (Long i = 0; i < arrays->length; i++) {
        const Array *x = arrays->items[i], *param = arrays->items[i % count];
        if (!is_array(x, REAL) || !size_of(x) || x->ndim != param->ndim) return DECLINED;
        if (x->ndim && memcmp(x->shape, param->shape, x->ndim * sizeof(Long))) return DECLINED;
        if (i < arrays->length - count && !output(x, REAL, size_of(x))) return DECLINED;
    }
    return OK;
}

static void adam_update(Long n, Real **at, double *numbers) {
    Real *param = at[0], *mean = at[1], *square = at[2], *grad = at[3];
    Real step_size = numbers[0], mean_gain = numbers[1], beta2 = numbers[2], square_gain = numbers[3];
    Real unbias = 1 / numbers[4], eps = numbers[5], l2 = numbers[6], shrink = numbers[7], sign = numbers[8];
    for (Long i = 0; i < n; i++) {
        Real p = param[i], g = grad[i] * sign + (l2 ? p * l2 : 0);
        Real m = mean[i] + (g - mean[i]) * mean_gain, v = square[i] * beta2 + g * g * square_gain;
        mean[i] = m, square[i] = v;
        param[i] = p * shrink - m / (LIBM(sqrt)(v) * unbias + eps) * step_size;
    }
}

static void plain_update(Long n, Real **at, double *numbers) {
    Real *param = at[0], *grad = at[1], lr = numbers[0], l2 = numbers[3], sign = numbers[5];
    for (Long i = 0; i < n; i++) param[i] -= (grad[i] * sign + (l2 ? param[i] * l2 : 0)) * lr;
}

static void momentum_update(Long n, Real **at, double *numbers) {
    Real *param = at[0], *velocity = at[1], *grad = at[2];
    Real lr = numbers[0], momentum = numbers[1], gain = numbers[2], l2 = numbers[3];
    Real nesterov = numbers[4], sign = numbers[5];
    for (Long i = 0; i < n; i++) {
        Real g = grad[i] * sign + (l2 ? param[i] * l2 : 0), v = velocity[i] = velocity[i] * momentum + g * gain;
        param[i] -= (nesterov ? g + v * momentum : v) * lr;
    }
}

KERNEL adam(List *arrays, Long count, double step_size, double mean_gain, double beta2, double square_gain,
            double correction, double eps, double l2, double shrink, double sign) {
    REQUIRE(arrays->length == 4 * count);
    double numbers[] = {step_size, mean_gain, beta2, square_gain, correction, eps, l2, shrink, sign};
    return update_all(&(Update){arrays->items, count, 4, adam_update, numbers});
}

KERNEL sgd(List *arrays, Long count, Long has_momentum, double lr, double momentum, double grad_gain, double l2,
           double nesterov, double sign) {
    REQUIRE(arrays->length == (2 + !!has_momentum) * count);
    double numbers[] = {lr, momentum, grad_gain, l2, nesterov, sign};
    return update_all(&(Update){arrays->items, count, 2 + !!has_momentum,
                                has_momentum ? momentum_update : plain_update, numbers});
}

// `numbers` has the total, and a factor on the elements.
static void add_squares(Long n, Real **at, double *numbers) {
    const Real *x = at[0];
    double part = 0, factor = BY_REAL(1, numbers[1]);
#pragma omp simd simdlen(32) reduction(+ : part)
    for (Long i = 0; i < n; i++) part += (x[i] * factor) * (x[i] * factor);
    numbers[0] += part;
}

static int sum_of_squares(List *arrays, Long tasks, double factor, double *total) {
    double *parts = malloc((2 * tasks + 1) * sizeof(double));
    if (!parts) return NO_MEMORY;
    for (Long i = 0; i < tasks; i++) parts[2 * i] = 0, parts[2 * i + 1] = factor;
    int status = update_all(&(Update){arrays->items, arrays->length, 1, add_squares, parts, 2});
    *total = 0;
    for (Long i = 0; i < tasks; i++) *total += parts[2 * i];
    free(parts);
    return status;
}

KERNEL joint_norm(List *arrays, Array *out, Array *shrunken) {
    REQUIRE(output(out, REAL, 1) && output(shrunken, REAL, 1));
    Long size = 0;
    for (Long i = 0; i < arrays->length; i++) {
        REQUIRE(dense(arrays->items[i], REAL));
        size += size_of(arrays->items[i]);
    }
    double total = 0, factor = 1;
    int status = sum_of_squares(arrays, pieces(size, SHARE), factor, &total);
    if (REAL == F64 && !status && (isinf(total) || total < 0x1p-900))  // the squares of doubles can leave their range
        status = sum_of_squares(arrays, pieces(size, SHARE), factor = total > 1 ? 0x1p-600 : 0x1p600, &total);
    *(Real *)out->data = sqrt(total) / factor, *(Real *)shrunken->data = sqrt(total) * CLIP_SHRINK / factor;
    return status;
}

// By two numbers, whose product may be too small to hold.
static void multiply(Long n, Real **at, double *numbers) {
    Real *x = at[0], factor = numbers[0] * numbers[1];
    if (factor >= BY_REAL(FLT_MIN, DBL_MIN))
        for (Long i = 0; i < n; i++) x[i] *= factor;
    else
        for (Long i = 0; i < n; i++) x[i] = x[i] * numbers[0] * numbers[1];
}

KERNEL clip(List *arrays, Array *norm, Array *shrunken, double limit) {
    REQUIRE(input(norm, REAL, 1) && input(shrunken, REAL, 1));
    for (Long i = 0; i < arrays->length; i++)
        REQUIRE(dense(arrays->items[i], REAL) && arrays->items[i]->flags & WRITABLE);
    Real plain = *(Real *)norm->data;
    double numbers[] = {1, limit / (plain + (Real)1e-6)};
    if (plain > 1 / CLIP_SHRINK) numbers[0] = CLIP_SHRINK, numbers[1] = limit / *(Real *)shrunken->data;
    if (numbers[0] * numbers[1] >= 1) return OK;
    return update_all(&(Update){arrays->items, arrays->length, 1, multiply, numbers});
}
