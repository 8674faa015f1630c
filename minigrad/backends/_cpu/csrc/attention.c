// Attention, a head to a task and a few queries at a time, so that the weights never leave the cache. They are held
// with a row for each key, which makes softmax run down the columns, in whole vectors.
#include "common.h"
#include "functions.h"
#include "product.h"
#include "random.h"

enum { QUERIES = 32 };

typedef struct {
    const Array *q, *k, *v, *grad, *out, *grad_q, *grad_k, *grad_v;
    Long heads, queries, keys, width, values, causal;
    Real scale, p, gain;
    const Array *mask;  // or NULL
    int64_t group;      // how many heads of queries share one of keys and values
    uint64_t key;       // of dropout
    Long parts;         // how many tasks share the queries of one head, going forward
} Attention;

static Matrix head_of(const Array *x, Long head) {
    const Real *data = (Real *)x->data + head / x->shape[1] * step(x, 0) + head % x->shape[1] * step(x, 1);
    return (Matrix){data, step(x, 2), step(x, 3)};
}

INLINE Real *row_of(const Array *x, Long head, Long row) { return (Real *)from(head_of(x, head), row, 0).data; }

#define EACH_QUERY _Pragma("omp simd simdlen(32)") for (int i = 0; i < QUERIES; i++)
#define EACH_KEY(row, rows) for (Real *row = rows; row < rows + seen * QUERIES; row += QUERIES)

// out = left @ right.T, where `right` has a row for each query. The columns of absent queries are zero.
static void against_queries(Matrix left, Long seen, Matrix right, Long rows, Long depth, Real *out, Real *buffer) {
    mg_multiply(seen, round_up(rows, PANEL), depth, left, mg_pack(buffer, turned(right), depth, rows), out, QUERIES,
                NULL, 0);
    for (Long i = round_up(rows, PANEL); i < QUERIES; i += LANES) EACH_KEY(row, out) AT(row + i) = splat(0);
}

// Along an axis of size 1 a mask repeats.
INLINE int64_t mask_step(const Array *mask, int axis) { return mask->shape[axis] > 1 ? mask->strides[axis] : 0; }
INLINE Real mask_term(const char *at, int shows) { return shows ? (*at ? 0 : -INFINITY) : *(const Real *)at; }

static void add_mask(const Attention *a, int64_t head, int64_t first, int rows, int64_t seen, Real *scores) {
    const Array *mask = a->mask;
    int64_t heads = a->q->shape[1], down = mask_step(mask, 2), across = mask_step(mask, 3);
    const char *at = (char *)mask->data + head / heads * mask_step(mask, 0) + head % heads * mask_step(mask, 1);
    int shows = mask->code == BOOL;
    at += first * down;
    if (!down) {  // as for padding
        EACH_KEY(row, scores) {
            Real term = mask_term(at, shows);
            EACH_QUERY row[i] += term;
            at += across;
        }
        return;
    }
    enum { RUN = 64 };  // keys at a time: the mask is read along its rows, and then turned
    Real terms[QUERIES][RUN] = {0}, by_key[RUN][QUERIES];
    for (int64_t start = 0; start < seen; start += RUN) {
        int count = MIN(RUN, seen - start);
        for (int i = 0; i < rows; i++) {
            const char *run = at + i * down + start * across;
            if (shows && across == 1)
                for (int j = 0; j < count; j++) terms[i][j] = mask_term(run + j, 1);
            else if (!shows && across == sizeof(Real))
                copy_row(terms[i], (const Real *)run, count);
            else
                for (int j = 0; j < count; j++) terms[i][j] = mask_term(run + j * across, shows);
        }
        for (int i = 0; i < QUERIES; i += 8)
            for (int j = 0; j < count; j += 4) transpose_block(by_key[j] + i, QUERIES, terms[i] + j, RUN);
        for (int j = 0; j < count; j++) EACH_QUERY scores[(start + j) * QUERIES + i] += by_key[j][i];
    }
}

// What dropout multiplies one key's weights by.
INLINE void keep_or_drop(const Attention *a, int64_t head, int64_t first, int64_t key, Real *factors) {
    uint64_t z = a->key + ((uint64_t)(head * a->queries + first) * a->keys + key) * RANDOM_STEP;
    uint64_t apart = a->keys * RANDOM_STEP;
    float p = a->p;
    Real gain = a->gain;
    EACH_QUERY factors[i] = uniform(z + i * apart) >= p ? gain : 0;
}

// The weights of `rows` queries from `first` on, before dropout. Returns how many keys any of them sees.
static Long weigh(const Attention *a, Long head, Long first, Long rows, Real *weights, Real *buffer) {
    Long seen = a->causal ? MIN(a->keys, first + rows) : a->keys;
    Matrix k = head_of(a->k, head / a->group), q = from(head_of(a->q, head), first, 0);
    against_queries(k, seen, q, rows, a->width, weights, buffer);
    Real top[QUERIES], total[QUERIES] = {0}, scale = a->scale;
    if (a->mask) {
        EACH_KEY(row, weights) EACH_QUERY row[i] *= scale;
        add_mask(a, head, first, rows, seen, weights);
        scale = 1;
    }
    int first_to_see = a->causal ? -first : -seen;
    EACH_QUERY top[i] = -INFINITY;
    EACH_KEY(row, weights) {
        EACH_QUERY {
            row[i] = i < first_to_see ? -INFINITY : row[i] * scale;
            top[i] = MAX(row[i], top[i]);
        }
        first_to_see++;
    }
    if (a->mask) EACH_QUERY top[i] = top[i] == -INFINITY ? 0 : top[i];  // a query that sees no key takes nothing
    EACH_KEY(row, weights) EACH_QUERY total[i] += row[i] = vector_exp(row[i] - top[i]);
    EACH_QUERY total[i] = total[i] == 0 ? 0 : 1 / total[i];
    EACH_KEY(row, weights) EACH_QUERY row[i] *= total[i];
    return seen;
}

static void attend(const void *job, Long index, Real *weights) {
    const Attention *a = job;
    Long head = index / a->parts;
    Real *packed = weights + a->keys * QUERIES, *buffer = packed + packed_size(a->keys, a->values), factors[QUERIES];
    Panels values = mg_pack(packed, head_of(a->v, head / a->group), a->keys, a->values);
    for (Long first = index % a->parts * QUERIES; first < a->queries; first += a->parts * QUERIES) {
        Long rows = MIN(QUERIES, a->queries - first), seen = weigh(a, head, first, rows, weights, buffer);
        if (a->p) EACH_KEY(row, weights) {
            keep_or_drop(a, head, first, (row - weights) / QUERIES, factors);
            EACH_QUERY row[i] *= factors[i];
        }
        mg_multiply(rows, a->values, seen, (Matrix){weights, 1, QUERIES}, values,
                    row_of(a->out, head, first), step(a->out, 2), NULL, 0);
    }
}

// From the gradient of the weights after dropout to that of the scores, in place. The weights are left after dropout.
static void through_softmax(const Attention *a, int64_t head, int64_t first, int64_t seen, Real *grads,
                            Real *weights) {
    Real mean[QUERIES] = {0}, factors[QUERIES], scale = a->scale;
    int64_t to_weight = weights - grads;
    if (!a->p) {
        EACH_KEY(row, grads) EACH_QUERY mean[i] += row[i] * row[i + to_weight];
        EACH_KEY(row, grads) EACH_QUERY row[i] = (row[i] - mean[i]) * row[i + to_weight] * scale;
        return;
    }
    EACH_KEY(row, grads) {  // a weight is never negative, so its sign can note that it was dropped
        keep_or_drop(a, head, first, (row - grads) / QUERIES, factors);
        EACH_QUERY {
            mean[i] += (row[i] *= factors[i]) * row[i + to_weight];
            row[i + to_weight] = factors[i] ? row[i + to_weight] : -row[i + to_weight];
        }
    }
    Real gain = a->gain;
    EACH_KEY(row, grads) EACH_QUERY {
        Real weight = row[i + to_weight];
        row[i] = (row[i] - mean[i]) * LIBM(fabs)(weight) * scale, row[i + to_weight] = weight < 0 ? 0 : weight * gain;
    }
}

// A task has one head of keys and values, and sums their gradients over the heads of queries that share it.
static void attend_backward(const void *job, Long shared, Real *weights) {
    const Attention *a = job;
    Real *grad_scores = weights + a->keys * QUERIES, *packed = grad_scores + a->keys * QUERIES;
    Real *grad_k = packed + packed_size(a->keys, a->width), *grad_v = grad_k + round_up(a->keys * a->width, 16);
    Real *buffer = grad_v + round_up(a->keys * a->values, 16);
    Panels keys = mg_pack(packed, head_of(a->k, shared), a->keys, a->width);
    memset(grad_k, 0, (buffer - grad_k) * sizeof(Real));
    for (int64_t head = shared * a->group; head < (shared + 1) * a->group; head++)
        for (Long first = 0; first < a->queries; first += QUERIES) {
            Long rows = MIN(QUERIES, a->queries - first), seen = weigh(a, head, first, rows, weights, buffer);
            Matrix q = from(head_of(a->q, head), first, 0), grad = from(head_of(a->grad, head), first, 0);
            against_queries(head_of(a->v, shared), seen, grad, rows, a->values, grad_scores, buffer);
            through_softmax(a, head, first, seen, grad_scores, weights);
            mg_multiply(seen, a->values, rows, (Matrix){weights, QUERIES, 1}, mg_pack(buffer, grad, rows, a->values),
                        grad_v, a->values, grad_v, a->values);
            mg_multiply(rows, a->width, seen, (Matrix){grad_scores, 1, QUERIES}, keys,
                        row_of(a->grad_q, head, first), step(a->grad_q, 2), NULL, 0);
            mg_multiply(seen, a->width, rows, (Matrix){grad_scores, QUERIES, 1}, mg_pack(buffer, q, rows, a->width),
                        grad_k, a->width, grad_k, a->width);
        }
    Matrix out_k = head_of(a->grad_k, shared), out_v = head_of(a->grad_v, shared);
    for (Long key = 0; key < a->keys; key++) {
        copy_row((Real *)out_k.data + key * out_k.row, grad_k + key * a->width, a->width);
        copy_row((Real *)out_v.data + key * out_v.row, grad_v + key * a->values, a->values);
    }
}

static int alike(const Array *x, const Array *q, Long rows, Long columns) {
    return strided(x, 4) && x->shape[0] == q->shape[0] && x->shape[1] == q->shape[1] && x->shape[2] == rows
        && x->shape[3] == columns;
}

static int result(const Array *x, const Array *q, Long rows, Long columns) {
    return alike(x, q, rows, columns) && x->flags & WRITABLE && (columns == 1 || step(x, 3) == 1);
}

static int read_attention(Attention *a, Array *q, Array *k, Array *v, Array *mask, double scale, Long causal,
                          uint64_t key, double p) {
    REQUIRE(strided(q, 4) && strided(v, 4) && size_of(q) && size_of(v) && p >= 0 && p < 1);
    REQUIRE(v->shape[0] == q->shape[0] && q->shape[1] % v->shape[1] == 0);
    *a = (Attention){q, k, v, .heads = q->shape[0] * q->shape[1], q->shape[2], v->shape[2], q->shape[3], v->shape[3],
                     causal, scale, p, 1 / (1 - p), is_none(mask) ? NULL : mask, q->shape[1] / v->shape[1], key};
    REQUIRE(alike(k, v, a->keys, a->width));
    if (a->mask) {
        REQUIRE((is_array(mask, BOOL) || is_array(mask, REAL)) && mask->ndim == 4);
        for (int axis = 0; axis < 4; axis++)
            REQUIRE(mask->shape[axis] == 1 || mask->shape[axis] == (axis < 3 ? q->shape[axis] : a->keys));
    }
    return OK;
}

static int run(Task *task, const Attention *a, Long count) {
    Long wide = round_up(MAX(a->width, a->values), PANEL);
    return mg_parallel(task, a, count, a->keys * (2 * QUERIES + 3 * wide) + QUERIES * wide + 32,
                       (double)a->heads * a->queries * a->keys * (2 * wide + MEMORY_COST));
}

KERNEL attention(Array *q, Array *k, Array *v, Array *mask, Array *out, double scale, Long causal, uint64_t key,
                 double p) {
    Attention a;
    REQUIRE(read_attention(&a, q, k, v, mask, scale, causal, key, p) == OK && result(out, q, a.queries, a.values));
    a.out = out, a.parts = MIN(pieces(2 * mg_threads - 1, a.heads), pieces(a.queries, QUERIES));
    return run(attend, &a, a.heads * a.parts);
}

KERNEL attention_backward(Array *grad, Array *q, Array *k, Array *v, Array *mask, Array *grad_q, Array *grad_k,
                          Array *grad_v, double scale, Long causal, uint64_t key, double p) {
    Attention a;
    REQUIRE(read_attention(&a, q, k, v, mask, scale, causal, key, p) == OK && alike(grad, q, a.queries, a.values));
    REQUIRE(result(grad_q, q, a.queries, a.width) && result(grad_k, v, a.keys, a.width));
    REQUIRE(result(grad_v, v, a.keys, a.values));
    a.grad = grad, a.grad_q = grad_q, a.grad_k = grad_k, a.grad_v = grad_v;
    return run(attend_backward, &a, a.heads / a.group);
}
