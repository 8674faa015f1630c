// Connectionist temporal classification, a sample to a task. A target of S labels has 2 S + 1 states: a blank before,
// between and after them. The forward variable alpha is the logarithm of the chance of being in a state at a step.
#include "functions.h"

typedef struct {
    const Real *log_probs, *grad;
    const int64_t *targets, *steps, *lengths;
    Real *losses, *alphas, *grad_x;
    Long time, batch, classes, most, blank;
} Ctc;

// Rows of a task's scratch. Each has a margin of -inf at both ends, into which whole vectors may run.
typedef struct { Long states, padded; Real *skip, *emitted, *now, *next; const int64_t *labels; } Lattice;
enum { MARGIN = 16 };
static const Real NEVER = -1e30;  // stands for -inf among the saved alphas, which is no anomaly
INLINE Long pitch_of(Long labels) { return round_up(2 * labels + 1, MARGIN) + 2 * MARGIN; }

MATH log_sum(Real a, Real b, Real c) {
    Real high = MAX(a, b), low = MIN(a, b), top = MAX(high, c), middle = MIN(high, c);
    Real rest = vector_exp(low - top) + vector_exp(middle - top), sum = top + vector_log1p(rest);
    return top > -INFINITY && a + b + c <= INFINITY ? sum : a + b + c;  // which is -inf, or passes on a NaN
}

static Lattice lattice_of(const Ctc *c, Long n, Real *scratch) {
    Long length = c->lengths[n], pitch = pitch_of(length);
    for (Long i = 0; i < 4 * pitch; i++) scratch[i] = -INFINITY;
    Real *row = scratch + MARGIN;
    Lattice l = {2 * length + 1, pitch - 2 * MARGIN, row, row + pitch, row + 2 * pitch, row + 3 * pitch};
    l.labels = c->targets + n * c->most;
    for (Long i = 1; i < length; i++)  // a path may skip the blank between two labels that differ
        if (l.labels[i] != l.labels[i - 1]) l.skip[2 * i + 1] = 0;
    return l;
}

INLINE void emit(const Ctc *c, Lattice *l, const Real *log_probs) {
    for (Long s = 0; s < l->states; s++) l->emitted[s] = log_probs[s & 1 ? l->labels[s / 2] : c->blank];
}

INLINE Real likelihood(const Real *alpha, Long states) {
    return log_sum(alpha[states - 1], states > 1 ? alpha[states - 2] : -INFINITY, -INFINITY);
}

static void ctc_sample(const void *job, Long n, Real *scratch) {
    const Ctc *c = job;
    Lattice l = lattice_of(c, n, scratch);
    Long width = 2 * c->most + 1;
    Real *alphas = memset(c->alphas + n * c->time * width, 0, c->time * width * sizeof(Real));
    l.now[0] = 0;
    for (Long t = 0; t < c->steps[n]; t++) {
        emit(c, &l, c->log_probs + (t * c->batch + n) * c->classes);
        Real *now = l.now, *next = l.next;
#pragma omp simd
        for (Long s = 0; s < l.padded; s++)
            next[s] = log_sum(now[s], now[s - 1], now[s - 2] + l.skip[s]) + l.emitted[s];
        for (Long s = 0; s < l.states; s++) alphas[t * width + s] = next[s] < NEVER ? NEVER : next[s];
        l.now = next, l.next = now;
    }
    c->losses[n] = -likelihood(l.now, l.states);
}

// As in PyTorch, the probabilities are added to the gradient. Through log_softmax they cancel.
static void ctc_sample_backward(const void *job, Long n, Real *scratch) {
    const Ctc *c = job;
    Lattice l = lattice_of(c, n, scratch);
    Long width = 2 * c->most + 1, steps = c->steps[n];
    const Real *alphas = c->alphas + n * c->time * width;
    Real total = steps ? likelihood(alphas + (steps - 1) * width, l.states) : 0, grad = c->grad[n];
    Real *beta = l.now, *shares = l.next;  // beta is the chance of the steps after this one
    beta[l.states - 1] = beta[MAX(l.states - 2, 0)] = 0;
    for (Long t = c->time - 1; t >= 0; t--) {
        const Real *log_probs = c->log_probs + (t * c->batch + n) * c->classes, *alpha = alphas + t * width;
        Real *out = c->grad_x + (t * c->batch + n) * c->classes, blanks = 0;
        if (t >= steps || total <= NEVER) {
            memset(out, 0, c->classes * sizeof(Real));
            continue;
        }
#pragma omp simd
        for (Long i = 0; i < c->classes; i++) out[i] = vector_exp(log_probs[i]) * grad;
        memcpy(shares, alpha, l.states * sizeof(Real));
        emit(c, &l, log_probs);
#pragma omp simd
        for (Long s = 0; s < l.padded; s++)
            shares[s] = vector_exp(shares[s] + beta[s] - total), l.emitted[s] += beta[s];
        for (Long s = 0; s < l.states; s += 2) blanks += shares[s];
        for (Long s = 1; s < l.states; s += 2) out[l.labels[s / 2]] -= shares[s] * grad;
        out[c->blank] -= blanks * grad;
#pragma omp simd
        for (Long s = 0; s < l.padded; s++)
            beta[s] = log_sum(l.emitted[s], l.emitted[s + 1], l.emitted[s + 2] + l.skip[s + 2]);
    }
}

static int run_ctc(Ctc *c, Task *task, Array *log_probs, Array *targets, Array *steps, Array *lengths, Array *alphas) {
    REQUIRE(dense(log_probs, REAL) && log_probs->ndim == 3 && dense(targets, I64) && targets->ndim == 2);
    c->time = log_probs->shape[0], c->classes = log_probs->shape[2], c->most = targets->shape[1];
    REQUIRE(log_probs->shape[1] == c->batch && targets->shape[0] == c->batch && 0 <= c->blank && c->blank < c->classes);
    REQUIRE(input(steps, I64, c->batch) && input(lengths, I64, c->batch));
    REQUIRE(input(alphas, REAL, c->batch * c->time * (2 * c->most + 1)));
    c->log_probs = log_probs->data, c->targets = targets->data, c->alphas = alphas->data;
    c->steps = steps->data, c->lengths = lengths->data;
    for (Long n = 0; n < c->batch; n++) {
        if (c->steps[n] < 0 || c->steps[n] > c->time || c->lengths[n] < 0 || c->lengths[n] > c->most) return BAD_INDEX;
        for (Long i = n * c->most; i < n * c->most + c->lengths[n]; i++)
            if (c->targets[i] < 0 || c->targets[i] >= c->classes) return BAD_INDEX;
    }
    return mg_parallel(task, c, c->batch, 4 * pitch_of(c->most), 4 * MEMORY_COST * size_of(alphas));
}

KERNEL ctc(Array *log_probs, Array *targets, Array *steps, Array *lengths, Array *losses, Array *alphas, Long blank) {
    REQUIRE(output(losses, REAL, size_of(losses)) && alphas->flags & WRITABLE);
    Ctc c = {.losses = losses->data, .batch = size_of(losses), .blank = blank};
    return run_ctc(&c, ctc_sample, log_probs, targets, steps, lengths, alphas);
}

KERNEL ctc_backward(Array *grad, Array *log_probs, Array *targets, Array *steps, Array *lengths, Array *alphas,
                    Array *grad_x, Long blank) {
    REQUIRE(dense(grad, REAL) && output(grad_x, REAL, size_of(log_probs)));
    Ctc c = {.grad = grad->data, .grad_x = grad_x->data, .batch = size_of(grad), .blank = blank};
    return run_ctc(&c, ctc_sample_backward, log_probs, targets, steps, lengths, alphas);
}
