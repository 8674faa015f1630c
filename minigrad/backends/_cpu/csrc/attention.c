// Attention, a head to a task and a few queries at a time, so that the weights never leave the cache. They are held
// with a row for each key, which makes softmax run down the columns, in whole vectors.
#include "common.h"
#include "functions.h"

enum { QUERIES = 32 };

typedef struct {
    const Array *q, *k, *v, *grad, *out, *grad_q, *grad_k, *grad_v;
    long heads, queries, keys, width, values, causal;
    float scale;
} Attention;

static Matrix head_of(const Array *x, long head) {
    const float *data = (float *)x->data + head / x->shape[1] * step(x, 0) + head % x->shape[1] * step(x, 1);
    return (Matrix){data, step(x, 2), step(x, 3)};
}

INLINE float *row_of(const Array *x, long head, long row) { return (float *)from(head_of(x, head), row, 0).data; }

#define EACH_QUERY _Pragma("omp simd simdlen(32)") for (int i = 0; i < QUERIES; i++)
#define EACH_KEY(row, rows) for (float *row = rows; row < rows + seen * QUERIES; row += QUERIES)

// out = left @ right.T, where `right` has a row for each query. The columns of absent queries are zero.
static void against_queries(Matrix left, long seen, Matrix right, long rows, long depth, float *out, float *buffer) {
    mg_multiply(seen, round_up(rows, PANEL), depth, left, mg_pack(buffer, turned(right), depth, rows), out, QUERIES,
                NULL, 0);
    for (long i = round_up(rows, PANEL); i < QUERIES; i += LANES) EACH_KEY(row, out) AT(row + i) = splat(0);
}

// The weights of `rows` queries from `first` on. Returns how many keys any of them sees.
static long weigh(const Attention *a, long head, long first, long rows, float *weights, float *buffer) {
    long seen = a->causal ? MIN(a->keys, first + rows) : a->keys;
    against_queries(head_of(a->k, head), seen, from(head_of(a->q, head), first, 0), rows, a->width, weights, buffer);
    float top[QUERIES], total[QUERIES] = {0}, scale = a->scale;
    int first_to_see = a->causal ? -first : -seen;
    EACH_QUERY top[i] = -INFINITY;
    EACH_KEY(row, weights) {
        EACH_QUERY {
            row[i] = i < first_to_see ? -INFINITY : row[i] * scale;
            top[i] = MAX(row[i], top[i]);
        }
        first_to_see++;
    }
    EACH_KEY(row, weights) EACH_QUERY total[i] += row[i] = vector_exp(row[i] - top[i]);
    EACH_QUERY total[i] = 1 / total[i];
    EACH_KEY(row, weights) EACH_QUERY row[i] *= total[i];
    return seen;
}

static void attend(const void *job, long head, float *weights) {
    const Attention *a = job;
    float *packed = weights + a->keys * QUERIES, *buffer = packed + packed_size(a->keys, a->values);
    Panels values = mg_pack(packed, head_of(a->v, head), a->keys, a->values);
    for (long first = 0; first < a->queries; first += QUERIES) {
        long rows = MIN(QUERIES, a->queries - first), seen = weigh(a, head, first, rows, weights, buffer);
        mg_multiply(rows, a->values, seen, (Matrix){weights, 1, QUERIES}, values,
                    row_of(a->out, head, first), step(a->out, 2), NULL, 0);
    }
}

static void attend_backward(const void *job, long head, float *weights) {
    const Attention *a = job;
    float *grad_scores = weights + a->keys * QUERIES, *packed = grad_scores + a->keys * QUERIES;
    float *grad_k = packed + packed_size(a->keys, a->width), *grad_v = grad_k + round_up(a->keys * a->width, 16);
    float *buffer = grad_v + round_up(a->keys * a->values, 16), scale = a->scale;
    Panels keys = mg_pack(packed, head_of(a->k, head), a->keys, a->width);
    memset(grad_k, 0, (buffer - grad_k) * sizeof(float));
    for (long first = 0; first < a->queries; first += QUERIES) {
        long rows = MIN(QUERIES, a->queries - first), seen = weigh(a, head, first, rows, weights, buffer);
        Matrix q = from(head_of(a->q, head), first, 0), grad = from(head_of(a->grad, head), first, 0);
        mg_multiply(seen, a->values, rows, (Matrix){weights, QUERIES, 1}, mg_pack(buffer, grad, rows, a->values),
                    grad_v, a->values, grad_v, a->values);
        against_queries(head_of(a->v, head), seen, grad, rows, a->values, grad_scores, buffer);
        float mean[QUERIES] = {0};
        long to_weight = weights - grad_scores;
        EACH_KEY(row, grad_scores) EACH_QUERY mean[i] += row[i] * row[i + to_weight];
        EACH_KEY(row, grad_scores) EACH_QUERY row[i] = (row[i] - mean[i]) * row[i + to_weight] * scale;
        mg_multiply(rows, a->width, seen, (Matrix){grad_scores, 1, QUERIES}, keys,
                    row_of(a->grad_q, head, first), step(a->grad_q, 2), NULL, 0);
        mg_multiply(seen, a->width, rows, (Matrix){grad_scores, QUERIES, 1}, mg_pack(buffer, q, rows, a->width), grad_k,
                    a->width, grad_k, a->width);
    }
    Matrix out_k = head_of(a->grad_k, head), out_v = head_of(a->grad_v, head);
    for (long key = 0; key < a->keys; key++) {
        copy_row((float *)out_k.data + key * out_k.row, grad_k + key * a->width, a->width);
        copy_row((float *)out_v.data + key * out_v.row, grad_v + key * a->values, a->values);
    }
}

static int alike(const Array *x, const Array *q, long rows, long columns) {
    return strided(x, 4) && x->shape[0] == q->shape[0] && x->shape[1] == q->shape[1] && x->shape[2] == rows
        && x->shape[3] == columns;
}

static int result(const Array *x, const Array *q, long rows, long columns) {
    return alike(x, q, rows, columns) && x->flags & WRITABLE && (columns == 1 || step(x, 3) == 1);
}

static int read_attention(Attention *a, Array *q, Array *k, Array *v, double scale, long causal) {
    REQUIRE(strided(q, 4) && strided(v, 4) && size_of(q) && size_of(v));
    *a = (Attention){q, k, v, .heads = q->shape[0] * q->shape[1], q->shape[2], v->shape[2], q->shape[3], v->shape[3],
                     causal, scale};
    REQUIRE(alike(k, q, a->keys, a->width) && alike(v, q, a->keys, a->values));
    return OK;
}

static int run(Task *task, const Attention *a) {
    long wide = round_up(MAX(a->width, a->values), PANEL);
    return mg_parallel(task, a, a->heads, a->keys * (2 * QUERIES + 3 * wide) + QUERIES * wide + 32,
                       (double)a->heads * a->queries * a->keys * (2 * wide + MEMORY_COST));
}

KERNEL attention(Array *q, Array *k, Array *v, Array *out, double scale, long causal) {
    Attention a;
    REQUIRE(read_attention(&a, q, k, v, scale, causal) == OK && result(out, q, a.queries, a.values));
    a.out = out;
    return run(attend, &a);
}

KERNEL attention_backward(Array *grad, Array *q, Array *k, Array *v, Array *grad_q, Array *grad_k, Array *grad_v,
                          double scale, long causal) {
    Attention a;
    REQUIRE(read_attention(&a, q, k, v, scale, causal) == OK && alike(grad, q, a.queries, a.values));
    REQUIRE(result(grad_q, q, a.queries, a.width) && result(grad_k, q, a.keys, a.width));
    REQUIRE(result(grad_v, q, a.keys, a.values));
    a.grad = grad, a.grad_q = grad_q, a.grad_k = grad_k, a.grad_v = grad_v;
    return run(attend_backward, &a);
}
