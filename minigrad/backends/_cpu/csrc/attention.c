// Attention, a head to a task and a few queries at a time, so that the weights never leave the cache.
#include "softmax.h"

enum { QUERIES = 32 };

typedef struct {
    const Array *q, *k, *v, *grad;
    float *out, *grad_q, *grad_k, *grad_v;
    long heads, queries, keys, width, values, pitch, causal;
    float scale;
} Attention;

static Matrix head_of(const Array *x, long head) {
    const float *data = (float *)x->data + head / x->shape[1] * step(x, 0) + head % x->shape[1] * step(x, 1);
    return (Matrix){data, step(x, 2), step(x, 3)};
}

static Panels pack_next(float **scratch, Matrix b, long k, long n) {
    Panels packed = mg_pack(*scratch, b, k, n);
    *scratch += packed_size(k, n);
    return packed;
}

// The weights of `rows` queries from `first` on. Returns how many keys any of them sees.
static long weigh(const Attention *a, Matrix q, Panels keys, long first, long rows, float *weights) {
    long seen = a->causal ? MIN(a->keys, first + rows) : a->keys;
    mg_multiply(rows, seen, a->width, from(q, first, 0), keys, weights, a->pitch, NULL, 0);
    for (long i = 0; i < rows; i++) {
        float *row = weights + i * a->pitch;
        long n = a->causal ? MIN(seen, first + i + 1) : seen, whole = round_up(n, LANES);
        for (long j = 0; j < whole; j += LANES)  // whole vectors, with the keys that are hidden at -inf
            AT(row + j) = choose(first_lanes(n - j), AT(row + j) * a->scale, splat(-INFINITY));
        softmax_row(row, row, whole);
        for (long j = whole; j < seen; j += LANES) AT(row + j) = splat(0);
    }
    return seen;
}

static void attend(const void *job, long head, float *scratch) {
    const Attention *a = job;
    Panels keys = pack_next(&scratch, turned(head_of(a->k, head)), a->width, a->keys);
    Panels values = pack_next(&scratch, head_of(a->v, head), a->keys, a->values);
    for (long first = 0; first < a->queries; first += QUERIES) {
        long rows = MIN(QUERIES, a->queries - first), seen = weigh(a, head_of(a->q, head), keys, first, rows, scratch);
        mg_multiply(rows, a->values, seen, (Matrix){scratch, a->pitch, 1}, values,
                    a->out + (head * a->queries + first) * a->values, a->values, NULL, 0);
    }
}

static void attend_backward(const void *job, long head, float *scratch) {
    const Attention *a = job;
    Matrix q = head_of(a->q, head), k = head_of(a->k, head), grad = head_of(a->grad, head);
    Panels keys_turned = pack_next(&scratch, turned(k), a->width, a->keys);
    Panels keys = pack_next(&scratch, k, a->keys, a->width);
    Panels values_turned = pack_next(&scratch, turned(head_of(a->v, head)), a->values, a->keys);
    float *weights = scratch, *grad_scores = weights + QUERIES * a->pitch, *rest = grad_scores + QUERIES * a->pitch;
    float *grad_k = memset(a->grad_k + head * a->keys * a->width, 0, a->keys * a->width * sizeof(float));
    float *grad_v = memset(a->grad_v + head * a->keys * a->values, 0, a->keys * a->values * sizeof(float));
    for (long first = 0; first < a->queries; first += QUERIES) {
        long rows = MIN(QUERIES, a->queries - first), seen = weigh(a, q, keys_turned, first, rows, weights);
        mg_multiply(seen, a->values, rows, (Matrix){weights, 1, a->pitch},
                    mg_pack(rest, from(grad, first, 0), rows, a->values), grad_v, a->values, grad_v, a->values);
        mg_multiply(rows, seen, a->values, from(grad, first, 0), values_turned, grad_scores, a->pitch, NULL, 0);
        for (long at = 0; at < rows * a->pitch; at += a->pitch)
            softmax_row_backward(grad_scores + at, weights + at, grad_scores + at, seen, a->scale);
        mg_multiply(rows, a->width, seen, (Matrix){grad_scores, a->pitch, 1}, keys,
                    a->grad_q + (head * a->queries + first) * a->width, a->width, NULL, 0);
        mg_multiply(seen, a->width, rows, (Matrix){grad_scores, 1, a->pitch},
                    mg_pack(rest, from(q, first, 0), rows, a->width), grad_k, a->width, grad_k, a->width);
    }
}

static int alike(const Array *x, const Array *q, long rows, long columns) {
    return strided(x, 4) && x->shape[0] == q->shape[0] && x->shape[1] == q->shape[1] && x->shape[2] == rows
        && x->shape[3] == columns;
}

static int read_attention(Attention *a, Array *q, Array *k, Array *v, double scale, long causal) {
    REQUIRE(strided(q, 4) && strided(v, 4) && size_of(q) && size_of(v));
    *a = (Attention){q, k, v, .heads = q->shape[0] * q->shape[1], q->shape[2], v->shape[2], q->shape[3], v->shape[3],
                     round_up(v->shape[2], PANEL) + LANES, causal, scale};
    REQUIRE(alike(k, q, a->keys, a->width) && alike(v, q, a->keys, a->values));
    return OK;
}

static int run(Task *task, const Attention *a) {
    long wide = round_up(MAX(a->width, a->values), PANEL);
    return mg_parallel(task, a, a->heads, 3 * wide * a->pitch + QUERIES * (2 * a->pitch + wide),
                       (double)a->heads * a->queries * a->keys * (2 * wide + MEMORY_COST));
}

KERNEL attention(Array *q, Array *k, Array *v, Array *out, double scale, long causal) {
    Attention a;
    REQUIRE(read_attention(&a, q, k, v, scale, causal) == OK && output(out, F32, a.heads * a.queries * a.values));
    a.out = out->data;
    return run(attend, &a);
}

KERNEL attention_backward(Array *grad, Array *q, Array *k, Array *v, Array *grad_q, Array *grad_k, Array *grad_v,
                          double scale, long causal) {
    Attention a;
    REQUIRE(read_attention(&a, q, k, v, scale, causal) == OK && alike(grad, q, a.queries, a.values));
    REQUIRE(output(grad_q, F32, size_of(q)) && output(grad_k, F32, size_of(k)) && output(grad_v, F32, size_of(v)));
    a.grad = grad, a.grad_q = grad_q->data, a.grad_k = grad_k->data, a.grad_v = grad_v->data;
    return run(attend_backward, &a);
}
