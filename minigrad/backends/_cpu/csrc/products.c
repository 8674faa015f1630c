// Matrix products and the linear layer, cut into tasks for the pool.
#include <stdatomic.h>

#include "common.h"

enum { TASK_ROWS = 24 };
enum { WHOLE_BLOCK = (400 << 10) / sizeof(Real), GOOD_BLOCK = (256 << 10) / sizeof(Real) };  // most and half of L2

// out = a @ b + bias, where `out` has no gaps in its rows.
typedef struct {
    Matrix a, b, out;
    const Real *bias;
    Long m, n, k;
    const Array *stacks[3];  // for a batch of products, the arrays that hold a, b and out
    Long batches, height, width, tasks, scratch;
    Long serial;  // if not 0, a block of `b` is packed whole
} Product;

static Matrix in_batch(const Product *p, int which, Long batch) {
    Matrix matrix = which == 0 ? p->a : which == 1 ? p->b : p->out;
    const Array *x = p->stacks[which], *out = p->stacks[2];
    for (int back = 3; batch; back++) {
        Long size = out->shape[out->ndim - back], axis = x->ndim - back;
        if (axis >= 0 && x->shape[axis] > 1) matrix.data += batch % size * step(x, axis);
        batch /= size;
    }
    return matrix;
}

// Whether `b` is best read where it lies, since one row would use each packed element only once.
INLINE int by_vector(const Product *p) {
    return p->m == 1 && (p->b.column == 1 || (p->b.row == 1 && p->a.column == 1));
}

static void row_times_columns(Long n, Long k, const Real *a, Matrix b, Real *out) {
    for (Long j = 0; j < n; j += 4) {
        const Real *column[4];
        for (int i = 0; i < 4; i++) column[i] = b.data + MIN(j + i, n - 1) * b.column;
        double totals[4] = {0};
        for (Long first = 0; first < k; first += GEMM_DEPTH * LANES) {
            Real w = 0, x = 0, y = 0, z = 0;
            Long end = MIN(k, first + GEMM_DEPTH * LANES);
#pragma omp simd reduction(+ : w, x, y, z)
            for (Long p = first; p < end; p++)
                w += a[p] * column[0][p], x += a[p] * column[1][p], y += a[p] * column[2][p], z += a[p] * column[3][p];
            totals[0] += w, totals[1] += x, totals[2] += y, totals[3] += z;
        }
        for (int i = 0; i < MIN(4, n - j); i++) out[j + i] += totals[i];
    }
}

static void row_times_rows(Long n, Long k, Matrix a, Matrix b, Real *restrict out, Real *restrict part) {
    for (Long first = 0; first < k; first += GEMM_DEPTH) {
        memset(part, 0, n * sizeof(Real));
        for (Long p = first; p < MIN(k, first + GEMM_DEPTH); p++)
            for (Long j = 0; j < n; j++) part[j] += a.data[p * a.column] * b.data[p * b.row + j];
        for (Long j = 0; j < n; j++) out[j] += part[j];
    }
}

// Tasks go down before across, and a thread packs a block of `b` once for all the rows that it takes. So tasks can be
// small, which spares a slow core.
static void product_task(const void *job, Long index, Real *scratch) {
    static _Thread_local struct { Long serial, block; Panels panels; } packed;
    const Product *p = job;
    Long across = pieces(p->n, p->width), down = pieces(p->m, p->height), block = index / down, batch = block / across;
    Long i = index % down * p->height, j = block % across * p->width;
    Long height = MIN(p->height, p->m - i), width = MIN(p->width, p->n - j);
    Matrix a = from(in_batch(p, 0, batch), i, 0), b = from(in_batch(p, 1, batch), 0, j);
    Real *out = (Real *)from(in_batch(p, 2, batch), i, j).data;
    const Real *bias = p->bias ? p->bias + j : NULL;
    if (p->serial) {
        if (packed.serial != p->serial || packed.block != block) packed.panels = mg_pack(scratch, b, p->k, width);
        mg_multiply(height, width, p->k, a, packed.panels, out, p->out.row, bias, 0);
    } else if (by_vector(p)) {
        for (Long c = 0; c < width; c++) out[c] = bias ? bias[c] : 0;
        if (b.row == 1 && a.column == 1) row_times_columns(width, p->k, a.data, b, out);
        else row_times_rows(width, p->k, a, b, out, scratch);
    } else {
        mg_gemm(height, width, p->k, a, b, out, p->out.row, bias, 0, scratch);
    }
    packed.serial = p->serial, packed.block = block;
}

static void transpose(Product *p) {
    *p = (Product){turned(p->b), turned(p->a), turned(p->out), NULL, p->n, p->m, p->k,
                   {p->stacks[1], p->stacks[0], p->stacks[2]}, p->batches};
}

// Cuts a product into tasks for some threads, and returns its work.
static double plan(Product *p, Long threads) {
    static _Atomic Long products;
    if (p->n == 1 && p->m > 1 && p->out.row == 1 && !p->bias) transpose(p);
    Long m = p->m, n = p->n, k = p->k, down = 1, across = pieces(n, GEMM_WIDTH);
    double work = (double)p->batches * MAX(m, 4) * round_up(n, LANES) * (k + 4);
    if (work < WORTH_SHARING) threads = 1;
    if (by_vector(p)) {
        p->height = 1, p->scratch = p->width = MIN(round_up(pieces(n, threads), PANEL), 2048);
    } else if (packed_size(k, MIN(n, 128)) <= (p->a.row == 1 ? GOOD_BLOCK : WHOLE_BLOCK)) {
        across = pieces(n, MAX(GOOD_BLOCK / k / PANEL * PANEL, 64));
        if (p->batches == 1 && (across > 1 || n > m)) across = round_up(across, threads);
        p->serial = ++products, p->width = round_up(pieces(n, across), PANEL);
        p->height = TASK_ROWS * pieces(1 << 14, k * p->width), p->scratch = packed_size(k, p->width);
    } else {
        // Each cut makes one operand be read again, so cut the longer side, and only until the threads are evenly fed.
        Long wanted = work < 2e8 ? threads : 2 * threads;
        for (Long count; (count = p->batches * down * across) < wanted || (count % threads && count < 4 * wanted);) {
            if (m / down > n / across && m / down >= 12) down++;
            else if (n / across >= 2 * PANEL) across++;
            else break;
        }
        p->height = round_up(pieces(m, down), 6), p->width = round_up(pieces(n, across), PANEL);
        p->scratch = GEMM_SCRATCH;
    }
    p->tasks = p->batches * pieces(m, p->height) * pieces(n, p->width);
    return work;
}

static int run_product(Product *p) {
    double work = plan(p, mg_threads);
    return mg_parallel(product_task, p, p->tasks, p->scratch, work);
}

INLINE Matrix last_axes(const Array *x) { return (Matrix){x->data, step(x, x->ndim - 2), step(x, x->ndim - 1)}; }

static int broadcasts(const Array *x, const Array *out) {
    if (!is_array(x, REAL) || x->ndim < 2 || x->ndim > out->ndim) return 0;
    for (int back = 3; back <= x->ndim; back++)
        if (x->shape[x->ndim - back] != 1 && x->shape[x->ndim - back] != out->shape[out->ndim - back]) return 0;
    return 1;
}

// out = a @ b, over broadcast batches. It declines an `out` with gaps in both rows and columns.
KERNEL matmul(Array *a, Array *b, Array *out) {
    REQUIRE(is_array(out, REAL) && out->flags & WRITABLE && broadcasts(a, out) && broadcasts(b, out) && size_of(out));
    Long m = out->shape[out->ndim - 2], n = out->shape[out->ndim - 1], k = a->shape[a->ndim - 1];
    REQUIRE(k && a->shape[a->ndim - 2] == m && b->shape[b->ndim - 2] == k && b->shape[b->ndim - 1] == n);
    Product p = {last_axes(a), last_axes(b), last_axes(out), NULL, m, n, k, {a, b, out}, size_of(out) / (m * n)};
    if (n > 1 && p.out.column != 1) {
        if (m > 1 && p.out.row != 1) return DECLINED;
        transpose(&p);
    }
    return run_product(&p);
}

// An array as rows of its last axis. Only a matrix may be strided.
static int read_rows(Matrix *rows, const Array *x, Long count, Long width) {
    REQUIRE(is_array(x, REAL) && x->ndim && x->shape[x->ndim - 1] == width && size_of(x) == count * width);
    REQUIRE(x->ndim == 2 || dense(x, REAL));
    *rows = x->ndim == 2 ? last_axes(x) : (Matrix){x->data, width, 1};
    return OK;
}

// out = x @ weight.T + bias. The bias may be None.
KERNEL linear(Array *x, Array *weight, Array *bias, Array *out) {
    REQUIRE(strided(weight, 2) && size_of(weight) && dense(out, REAL) && size_of(out));
    Long n = weight->shape[0], k = weight->shape[1], m = size_of(out) / n;
    REQUIRE(output(out, REAL, m * n) && (is_none(bias) || input(bias, REAL, n)));
    Product p = {{0}, turned(last_axes(weight)), {out->data, n, 1}, data_or_null(bias), m, n, k, .batches = 1};
    REQUIRE(read_rows(&p.a, x, m, k) == OK);
    return run_product(&p);
}

typedef struct { Product of_x, of_weight; const Real *grad; Real *of_bias; Long rows, outputs; } Backward;

static void backward_task(const void *job, Long index, Real *scratch) {
    const Backward *b = job;
    if (index < b->of_weight.tasks) return product_task(&b->of_weight, index, scratch);  // the larger tasks first
    if ((index -= b->of_weight.tasks) < b->of_x.tasks) return product_task(&b->of_x, index, scratch);
    Long first = (index - b->of_x.tasks) * SUM_COLUMNS;
    mg_sum_columns(b->grad + first, b->rows, MIN(SUM_COLUMNS, b->outputs - first), b->outputs, b->of_bias + first);
}

// Each gradient that is not None. They make one job, so that half the threads take each product and pack less.
KERNEL linear_backward(Array *grad, Array *x, Array *weight, Array *grad_x, Array *grad_weight, Array *grad_bias) {
    REQUIRE(dense(grad, REAL) && grad->ndim && size_of(grad));
    Long n = grad->shape[grad->ndim - 1], m = size_of(grad) / n;
    Long threads = !is_none(grad_x) && !is_none(grad_weight) ? pieces(mg_threads, 2) : mg_threads;
    Backward b = {.grad = grad->data, .of_bias = data_or_null(grad_bias), m, n};
    REQUIRE(is_none(grad_bias) || output(grad_bias, REAL, n));
    Matrix rows = {grad->data, n, 1};
    double work = 4. * m * n;
    if (!is_none(grad_x)) {
        REQUIRE(strided(weight, 2) && weight->shape[0] == n && size_of(weight));
        Long k = weight->shape[1];
        REQUIRE(output(grad_x, REAL, m * k));
        b.of_x = (Product){rows, last_axes(weight), {grad_x->data, k, 1}, NULL, m, k, n, .batches = 1};
        work += plan(&b.of_x, threads);
    }
    if (!is_none(grad_weight)) {
        REQUIRE(dense(grad_weight, REAL) && size_of(grad_weight));
        Long k = size_of(grad_weight) / n;
        b.of_weight = (Product){turned(rows), {0}, {grad_weight->data, k, 1}, NULL, n, k, m, .batches = 1};
        REQUIRE(output(grad_weight, REAL, n * k) && read_rows(&b.of_weight.b, x, m, k) == OK);
        work += plan(&b.of_weight, threads);
    }
    Long tasks = b.of_x.tasks + b.of_weight.tasks + (b.of_bias ? pieces(n, SUM_COLUMNS) : 0);
    return mg_parallel(backward_task, &b, tasks, MAX(b.of_x.scratch, b.of_weight.scratch), work);
}
