// The recurrent layers' time loops. Sequences are independent, so each task takes some of them through every step and
// the threads never meet in between. Arrays are (steps, batch, ...), and the gates come in PyTorch's order.
#include "functions.h"
#include "packed.h"

typedef struct {
    Long steps, batch, size, gates, each, relu;
    Packed weight;  // which each task prepares in its own scratch
    const Real *given, *bias, *h0, *c0, *grad;
    Real *hs, *cs, *activated, *grad_given, *grad_hidden, *grad_h, *grad_c;
} Loop;

INLINE Long rows_of(const Loop *l, Long index) { return MIN(l->each, l->batch - index * l->each); }

// The state before step t, of the sequences from `first` on.
INLINE const Real *before(const Loop *l, const Real *initial, const Real *states, Long t, Long first) {
    return t ? states + ((t - 1) * l->batch + first) * l->size : initial + first * l->size;
}

INLINE Packed prepared(const Loop *l, Real *scratch) {
    Packed weight = l->weight;
    weight.scratch = scratch;
    return mg_prepare(&weight), weight;
}

static void lstm_rows(const void *job, Long index, Real *scratch) {
    const Loop l = *(const Loop *)job;
    Long n = l.size, first = index * l.each, rows = rows_of(&l, index);
    Packed weight = prepared(&l, scratch);
    for (Long t = 0, at = first; t < l.steps; t++, at += l.batch) {
        mg_times(&weight, rows, (Matrix){before(&l, l.h0, l.hs, t, first), n, 1}, l.activated + at * 4 * n, 4 * n,
                 l.given + at * 4 * n, 4 * n);
        for (Long row = 0; row < rows; row++) {
            const Real *old = before(&l, l.c0, l.cs, t, first + row);
            Real *g = l.activated + (at + row) * 4 * n, *c = l.cs + (at + row) * n, *h = l.hs + (at + row) * n;
            for (Long i = 0; i < 2 * n; i++) g[i] = vector_sigmoid(g[i]);
            for (Long i = 2 * n; i < 3 * n; i++) g[i] = vector_tanh(g[i]);
            for (Long i = 3 * n; i < 4 * n; i++) g[i] = vector_sigmoid(g[i]);
#pragma omp simd
            for (Long i = 0; i < n; i++)
                h[i] = g[3 * n + i] * vector_tanh(c[i] = g[n + i] * old[i] + g[i] * g[2 * n + i]);
        }
    }
}

static void lstm_rows_backward(const void *job, Long index, Real *scratch) {
    const Loop l = *(const Loop *)job;
    Long n = l.size, first = index * l.each, rows = rows_of(&l, index);
    Packed weight = prepared(&l, scratch);
    Real *carried = memset(l.grad_h + first * n, 0, rows * n * sizeof(Real));
    for (Long t = l.steps - 1, at = t * l.batch + first; t >= 0; t--, at -= l.batch) {
        for (Long row = 0; row < rows; row++) {
            const Real *old = before(&l, l.c0, l.cs, t, first + row), *g = l.activated + (at + row) * 4 * n;
            const Real *c = l.cs + (at + row) * n, *grad = l.grad + (at + row) * n;
            Real *out = l.grad_given + (at + row) * 4 * n, *grad_c = l.grad_c + (first + row) * n;
#pragma omp simd
            for (Long i = 0; i < n; i++) {
                Real keep_new = g[i], keep_old = g[n + i], new = g[2 * n + i], show = g[3 * n + i];
                Real squashed = vector_tanh(c[i]), dh = grad[i] + carried[row * n + i];
                Real dc = grad_c[i] + dh * show * (1 - squashed * squashed);
                out[i] = dc * new * keep_new * (1 - keep_new);
                out[n + i] = dc * old[i] * keep_old * (1 - keep_old);
                out[2 * n + i] = dc * keep_new * (1 - new * new);
                out[3 * n + i] = dh * squashed * show * (1 - show);
                grad_c[i] = dc * keep_old;
            }
        }
        mg_times(&weight, rows, (Matrix){l.grad_given + at * 4 * n, 4 * n, 1}, carried, n, NULL, 0);
    }
}

// A row of `activated` holds the reset gate, the keep gate, the hidden part of the new value, and the new value.
static void gru_rows(const void *job, Long index, Real *scratch) {
    const Loop l = *(const Loop *)job;
    Long n = l.size, first = index * l.each, rows = rows_of(&l, index);
    Packed weight = prepared(&l, scratch);
    for (Long t = 0, at = first; t < l.steps; t++, at += l.batch) {
        const Real *old = before(&l, l.h0, l.hs, t, first);
        mg_times(&weight, rows, (Matrix){old, n, 1}, l.activated + at * 4 * n, 4 * n, l.bias, 0);
        for (Long row = 0; row < rows; row++, old += n) {
            const Real *x = l.given + (at + row) * 3 * n;
            Real *g = l.activated + (at + row) * 4 * n, *h = l.hs + (at + row) * n;
            for (Long i = 0; i < 2 * n; i++) g[i] = vector_sigmoid(g[i] + x[i]);
#pragma omp simd
            for (Long i = 0; i < n; i++) {
                Real new = g[3 * n + i] = vector_tanh(x[2 * n + i] + g[i] * g[2 * n + i]);
                h[i] = new + g[n + i] * (old[i] - new);
            }
        }
    }
}

static void gru_rows_backward(const void *job, Long index, Real *scratch) {
    const Loop l = *(const Loop *)job;
    Long n = l.size, first = index * l.each, rows = rows_of(&l, index);
    Packed weight = prepared(&l, scratch);
    Real *carried = memset(l.grad_h + first * n, 0, rows * n * sizeof(Real));
    for (Long t = l.steps - 1, at = t * l.batch + first; t >= 0; t--, at -= l.batch) {
        for (Long row = 0; row < rows; row++) {
            const Real *old = before(&l, l.h0, l.hs, t, first + row), *g = l.activated + (at + row) * 4 * n;
            const Real *grad = l.grad + (at + row) * n;
            Real *given = l.grad_given + (at + row) * 3 * n, *hidden = l.grad_hidden + (at + row) * 3 * n;
#pragma omp simd
            for (Long i = 0; i < n; i++) {
                Real reset = g[i], keep = g[n + i], new = g[3 * n + i], dh = grad[i] + carried[row * n + i];
                Real dn = given[2 * n + i] = dh * (1 - keep) * (1 - new * new);
                hidden[i] = given[i] = dn * g[2 * n + i] * reset * (1 - reset);
                hidden[n + i] = given[n + i] = dh * (old[i] - new) * keep * (1 - keep);
                hidden[2 * n + i] = dn * reset;
                carried[row * n + i] = dh * keep;
            }
        }
        mg_times(&weight, rows, (Matrix){l.grad_hidden + at * 3 * n, 3 * n, 1}, carried, n, carried, n);
    }
}

static void rnn_rows(const void *job, Long index, Real *scratch) {
    const Loop l = *(const Loop *)job;
    Long n = l.size, first = index * l.each, rows = rows_of(&l, index);
    Packed weight = prepared(&l, scratch);
    for (Long t = 0, at = first * n; t < l.steps; t++, at += l.batch * n) {
        Real *h = l.hs + at;
        mg_times(&weight, rows, (Matrix){before(&l, l.h0, l.hs, t, first), n, 1}, h, n, l.given + at, n);
        for (Long i = 0; i < rows * n; i++) h[i] = !l.relu ? vector_tanh(h[i]) : h[i] < 0 ? 0 : h[i];
    }
}

static void rnn_rows_backward(const void *job, Long index, Real *scratch) {
    const Loop l = *(const Loop *)job;
    Long n = l.size, first = index * l.each, rows = rows_of(&l, index);
    Packed weight = prepared(&l, scratch);
    Real *carried = memset(l.grad_h + first * n, 0, rows * n * sizeof(Real));
    for (Long t = l.steps - 1, at = (t * l.batch + first) * n; t >= 0; t--, at -= l.batch * n) {
#pragma omp simd
        for (Long i = 0; i < rows * n; i++) {
            Real h = l.hs[at + i], dh = l.grad[at + i] + carried[i];
            l.grad_given[at + i] = !l.relu ? dh * (1 - h * h) : h <= 0 ? 0 : dh;
        }
        mg_times(&weight, rows, (Matrix){l.grad_given + at, n, 1}, carried, n, NULL, 0);
    }
}

// `states` is every c of an LSTM, or else every h. A plain RNN has no `activated`.
static int read_loop(Loop *l, Long gates, Array *weight, Array *states, Array *activated) {
    REQUIRE(dense(states, REAL) && states->ndim == 3 && size_of(states));
    REQUIRE(!activated || output(activated, REAL, 4 * size_of(states)));
    *l = (Loop){states->shape[0], states->shape[1], states->shape[2], gates};
    REQUIRE(strided(weight, 2) && weight->shape[0] == gates * l->size && weight->shape[1] == l->size);
    l->weight = (Packed){.left_code = REAL, REAL, gates * l->size, l->size,
                         {weight->data, step(weight, 0), step(weight, 1)}};
    l->activated = activated ? activated->data : NULL;
    return OK;
}

static int run(Task *task, Loop *l, int backward) {
    Packed *w = &l->weight;
    if (!backward) w->b = turned(w->b), w->n = w->k, w->k = l->size;
    l->each = round_up(pieces(l->batch, mg_threads * pieces(l->batch, 48 * mg_threads)), 2);
    Long rows = MIN(l->each, l->batch);
    w->unit = mg_choose_unit(REAL, REAL, (Matrix){.column = 1}, w->b, l->steps * rows, rows, w->k, w->n);
    return mg_parallel(task, l, pieces(l->batch, l->each), packed_scratch(w->unit, REAL, w->k, w->n),
                       (double)l->steps * l->batch * packed_size(w->k, w->n));
}

KERNEL lstm(Array *given, Array *weight, Array *h0, Array *c0, Array *hs, Array *cs, Array *activated) {
    Loop l;
    REQUIRE(read_loop(&l, 4, weight, cs, activated) == OK);
    Long state = l.batch * l.size, all = l.steps * state;
    REQUIRE(input(given, REAL, 4 * all) && input(h0, REAL, state) && input(c0, REAL, state));
    REQUIRE(output(hs, REAL, all) && output(cs, REAL, all));
    l.given = given->data, l.h0 = h0->data, l.c0 = c0->data, l.hs = hs->data, l.cs = cs->data;
    return run(lstm_rows, &l, 0);
}

// `grad_c` comes in as the gradient of the last c, and goes out as that of c0.
KERNEL lstm_backward(Array *grad, Array *weight, Array *c0, Array *cs, Array *activated, Array *grad_given,
                     Array *grad_h, Array *grad_c) {
    Loop l;
    REQUIRE(read_loop(&l, 4, weight, cs, activated) == OK);
    Long state = l.batch * l.size, all = l.steps * state;
    REQUIRE(input(grad, REAL, all) && input(c0, REAL, state));
    REQUIRE(output(grad_given, REAL, 4 * all) && output(grad_h, REAL, state) && output(grad_c, REAL, state));
    l.grad = grad->data, l.c0 = c0->data, l.cs = cs->data;
    l.grad_given = grad_given->data, l.grad_h = grad_h->data, l.grad_c = grad_c->data;
    return run(lstm_rows_backward, &l, 1);
}

KERNEL gru(Array *given, Array *weight, Array *bias, Array *h0, Array *hs, Array *activated) {
    Loop l;
    REQUIRE(read_loop(&l, 3, weight, hs, activated) == OK);
    Long state = l.batch * l.size, all = l.steps * state;
    REQUIRE(input(given, REAL, 3 * all) && input(h0, REAL, state) && output(hs, REAL, all));
    REQUIRE(is_none(bias) || input(bias, REAL, 3 * l.size));
    l.given = given->data, l.bias = data_or_null(bias), l.h0 = h0->data, l.hs = hs->data;
    return run(gru_rows, &l, 0);
}

KERNEL gru_backward(Array *grad, Array *weight, Array *h0, Array *hs, Array *activated, Array *grad_given,
                    Array *grad_hidden, Array *grad_h) {
    Loop l;
    REQUIRE(read_loop(&l, 3, weight, hs, activated) == OK);
    Long state = l.batch * l.size, all = l.steps * state;
    REQUIRE(input(grad, REAL, all) && input(h0, REAL, state));
    REQUIRE(output(grad_given, REAL, 3 * all) && output(grad_hidden, REAL, 3 * all) && output(grad_h, REAL, state));
    l.grad = grad->data, l.h0 = h0->data, l.hs = hs->data;
    l.grad_given = grad_given->data, l.grad_hidden = grad_hidden->data, l.grad_h = grad_h->data;
    return run(gru_rows_backward, &l, 1);
}

KERNEL rnn(Array *given, Array *weight, Array *h0, Array *hs, Long relu) {
    Loop l;
    REQUIRE(read_loop(&l, 1, weight, hs, NULL) == OK);
    Long state = l.batch * l.size, all = l.steps * state;
    REQUIRE(input(given, REAL, all) && input(h0, REAL, state) && output(hs, REAL, all));
    l.given = given->data, l.h0 = h0->data, l.hs = hs->data, l.relu = relu;
    return run(rnn_rows, &l, 0);
}

KERNEL rnn_backward(Array *grad, Array *weight, Array *hs, Array *grad_given, Array *grad_h, Long relu) {
    Loop l;
    REQUIRE(read_loop(&l, 1, weight, hs, NULL) == OK);
    Long state = l.batch * l.size, all = l.steps * state;
    REQUIRE(input(grad, REAL, all) && output(grad_given, REAL, all) && output(grad_h, REAL, state));
    l.grad = grad->data, l.hs = hs->data, l.grad_given = grad_given->data, l.grad_h = grad_h->data, l.relu = relu;
    return run(rnn_rows_backward, &l, 1);
}
