// Matrix products and the linear layer, cut into tasks for the pool.
#include <stdatomic.h>

#include "packed.h"
#include "product.h"
#include "staging.h"

// out = a @ b + bias, where `out` has no gaps in its rows. See packed.h for the dtypes; halves give halves.
typedef struct {
    Matrix a, b, out;
    const void *bias;
    Long m, n, k, batches, left_code, code;
    const Array *stacks[3];  // for a batch of products, the arrays that hold a, b and out
    Long in_order;           // each sum must go through its terms one by one
    Long unit, height, width, depth, tasks, scratch;
    Long serial;  // if not 0, a block of `b` is packed whole
} Product;

INLINE Long result_code(Long code) { return is_float(code) ? code : I32; }

static Matrix in_batch(const Product *p, int which, Long batch) {
    Matrix matrix = which == 0 ? p->a : which == 1 ? p->b : p->out;
    const Array *x = p->stacks[which], *out = p->stacks[2];
    const char *data = (const char *)matrix.data;
    for (int back = 3; batch; back++) {
        Long size = out->shape[out->ndim - back], axis = x->ndim - back;
        if (axis >= 0 && x->shape[axis] > 1) data += batch % size * x->strides[axis];
        batch /= size;
    }
    return (Matrix){(const Real *)data, matrix.row, matrix.column};
}

// Whether `b` is best read where it lies, since one row would use each packed element only once.
INLINE int by_vector(const Product *p) {
    return p->m == 1 && p->code == REAL && (p->b.column == 1 || (p->b.row == 1 && p->a.column == 1));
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
// small, which spares a slow core. Halves are summed in the scratch, after the bias, and rounded once.
static void product_task(const void *job, Long index, Real *scratch) {
    static _Thread_local struct { Long serial, block; Packed packed; } latest;
    const Product *p = job;
    Long across = pieces(p->n, p->width), down = pieces(p->m, p->height), block = index / down, batch = block / across;
    Long i = index % down * p->height, j = block % across * p->width, code = p->code;
    Long height = MIN(p->height, p->m - i), width = MIN(p->width, p->n - j);
    Matrix a = part_of(in_batch(p, 0, batch), code, i, 0), b = part_of(in_batch(p, 1, batch), code, 0, j);
    Matrix out = part_of(in_batch(p, 2, batch), result_code(code), i, j);
    const Real *bias = p->bias ? (const Real *)((const char *)p->bias + j * item_size(code)) : NULL;
    Real *sums = (Real *)out.data;
    Long pitch = out.row;
    if (is_half(code)) {
        if (bias) bias = as_reals(bias, code, 0, width, scratch);
        sums = scratch + p->width, pitch = p->width, scratch = sums + p->height * pitch;
    }
    if (by_vector(p)) {
        for (Long c = 0; c < width; c++) sums[c] = bias ? bias[c] : 0;
        if (b.row == 1 && a.column == 1) row_times_columns(width, p->k, a.data, b, sums);
        else row_times_rows(width, p->k, a, b, sums, scratch);
    }
    for (Long first = 0; first < p->k && !by_vector(p); first += p->depth) {
        if (!p->serial || latest.serial != p->serial || latest.block != block) {
            Long depth = MIN(p->depth, p->k - first);
            latest.packed = (Packed){p->unit, p->left_code, code, depth, width, part_of(b, code, first, 0), scratch};
            mg_prepare(&latest.packed);
        }
        Matrix left = part_of(a, code, 0, first);
        mg_times(&latest.packed, height, left, sums, pitch, first ? sums : bias, first ? pitch : 0);
    }
    for (Long row = 0; is_half(code) && row < height; row++)
        store_reals((void *)out.data, code, row * out.row, width, sums + row * pitch);
    latest.serial = p->serial, latest.block = block;
}

static void transpose(Product *p) {
    *p = (Product){turned(p->b), turned(p->a), turned(p->out), NULL, p->n, p->m, p->k, p->batches, p->code,
                   p->left_code, {p->stacks[1], p->stacks[0], p->stacks[2]}, p->in_order};
}

// Into how many columns to cut a result, so that each thread's share is about square and so packs least.
static Long columns_for(const Product *p, Long threads) {
    Long best = 1;
    for (Long across = 2; across <= threads; across++)
        if (threads % across == 0 && p->n * threads > p->m * across * best) best = across;
    return best;
}

// Cuts a product into tasks for some threads, and returns its work.
static double plan(Product *p, Long threads) {
    static _Atomic Long products;
    if (p->n == 1 && p->m > 1 && p->out.row == 1 && !p->bias) transpose(p);
    Long m = p->m, n = p->n, k = p->k;
    double work = (double)p->batches * MAX(m, 4) * round_up(n, LANES) * (k + 4);
    threads = work < WORTH_SHARING ? 1 : pieces(threads, p->batches);  // for each of the batch
    Long columns = columns_for(p, threads), each = pieces(m * columns, threads);
    p->unit = mg_choose_unit(p->left_code, p->code, p->a, p->b, each, MIN(m, STRIP), k, pieces(n, columns));
    if (p->in_order) p->unit = BY_VECTORS;
    // A block of `b` takes about half of an L2 cache, and a processor with tiles has a large one.
    Long block = (p->unit == BY_TILES ? 768 << 10 : 256 << 10) / packed_bytes(p->unit, p->code);
    Long panel = p->unit == BY_VECTORS ? WIDEST * LANES : STRIP, rows = p->unit == BY_TILES ? STRIP : 4 * ROWS;
    if (by_vector(p)) {
        p->height = 1, p->width = MIN(round_up(pieces(n, threads), PANEL), 2048), p->depth = 1;
    } else if (packed_size(k, MIN(n, 128)) <= (p->a.row == 1 || p->unit != BY_VECTORS ? block : block * 3 / 2)) {
        Long across = round_up(pieces(n, MAX(block / k / panel * panel, 64)), columns);
        p->serial = ++products, p->depth = k;
        p->width = round_up(pieces(n, across), n < across * panel ? PANEL : panel);
        p->height = rows * pieces(1 << 14, k * p->width);
    } else {
        // Each cut makes one operand be read again, so cut the longer side, and only until the threads are evenly fed.
        Long widest = p->unit == BY_VECTORS ? GEMM_WIDTH : 512, across = pieces(n, widest);
        Long down = is_half(p->code) ? pieces(m, 384) : 1;
        Long wanted = work < 1e8 * MAX(threads, 2) ? threads : 2 * threads;
        for (Long count; (count = down * across) < wanted || (count % threads && count < 4 * wanted);) {
            if (m / down > n / across && m / down >= rows) down++;
            else if (n / across >= 2 * PANEL) across++;
            else if (m / down >= rows) down++;
            else break;
        }
        p->height = round_up(pieces(m, down), p->unit == BY_VECTORS ? ROWS : STRIP);
        p->width = round_up(pieces(n, across), p->unit == BY_VECTORS ? PANEL : STRIP);
        Long deepest = p->unit == BY_VECTORS ? GEMM_DEPTH : block / MAX(p->width, 256) / 64 * 64;
        p->depth = MIN(deepest, round_up(pieces(k, pieces(k, deepest)), p->unit == BY_VECTORS ? 8 : 64));
    }
    p->scratch = packed_scratch(p->unit, p->code, p->depth, p->width) + is_half(p->code) * (p->height + 1) * p->width;
    p->tasks = p->batches * pieces(m, p->height) * pieces(n, p->width);
    return work;
}

static int run_product(Product *p) {
    double work = plan(p, mg_threads);
    if (p->unit == BY_VECTORS && !is_float(p->code)) return DECLINED;
    return mg_parallel(product_task, p, p->tasks, p->scratch, work);
}

INLINE Matrix last_axes(const Array *x) {
    Long item = item_size(x->code);
    return (Matrix){x->data, x->strides[x->ndim - 2] / item, x->strides[x->ndim - 1] / item};
}

INLINE int is_byte(Long code) { return code == I8 || code == U8; }

static int broadcasts(const Array *x, const Array *out) {
    if (x->ndim < 2 || x->ndim > out->ndim) return 0;
    for (int back = 3; back <= x->ndim; back++)
        if (x->shape[x->ndim - back] != 1 && x->shape[x->ndim - back] != out->shape[out->ndim - back]) return 0;
    return 1;
}

// out = a @ b, over broadcast batches. It declines an `out` with gaps in both rows and columns, and bytes if the
// processor has no unit for them.
KERNEL matmul(Array *a, Array *b, Array *out, Long in_order) {
    REQUIRE(is_byte(a->code) ? is_byte(b->code) : is_staged_or_real(a->code) && b->code == a->code);
    REQUIRE(out->code == result_code(a->code) && out->flags & WRITABLE);
    REQUIRE(broadcasts(a, out) && broadcasts(b, out) && size_of(out));
    Long m = out->shape[out->ndim - 2], n = out->shape[out->ndim - 1], k = a->shape[a->ndim - 1];
    REQUIRE(k && a->shape[a->ndim - 2] == m && b->shape[b->ndim - 2] == k && b->shape[b->ndim - 1] == n);
    Product p = {last_axes(a), last_axes(b), last_axes(out), NULL, m, n, k, size_of(out) / (m * n), a->code, b->code,
                 {a, b, out}, in_order};
    if (n > 1 && p.out.column != 1) {
        if (m > 1 && p.out.row != 1) return DECLINED;
        transpose(&p);
    }
    return run_product(&p);
}

// An array as rows of its last axis. Only a matrix may be strided.
static int read_rows(Matrix *rows, const Array *x, Long code, Long count, Long width) {
    REQUIRE(is_array(x, code) && x->ndim && x->shape[x->ndim - 1] == width && size_of(x) == count * width);
    REQUIRE(x->ndim == 2 || dense(x, code));
    *rows = x->ndim == 2 ? last_axes(x) : (Matrix){x->data, width, 1};
    return OK;
}

INLINE int is_matrix(const Array *x, Long code) { return is_array(x, code) && x->ndim == 2 && size_of(x); }

// out = x @ weight.T + bias. The bias may be None.
KERNEL linear(Array *x, Array *weight, Array *bias, Array *out) {
    Long code = out->code;
    REQUIRE(is_staged_or_real(code) && is_matrix(weight, code) && size_of(out));
    Long n = weight->shape[0], k = weight->shape[1], m = size_of(out) / n;
    REQUIRE(output(out, code, m * n) && (is_none(bias) || input(bias, code, n)));
    Product p = {{0}, turned(last_axes(weight)), {out->data, n, 1}, data_or_null(bias), m, n, k, 1, code, code};
    REQUIRE(read_rows(&p.a, x, code, m, k) == OK);
    return run_product(&p);
}

typedef struct { Product of_x, of_weight; Matrix grad; void *of_bias; Long rows, outputs, code, each; } Backward;

static void sum_halves(const Backward *b, Long first, Long n) {
    Real rows[STRIP + 1][SUM_COLUMNS] = {0};  // the first has the sums so far
    for (Long top = 0; top < b->rows; top += STRIP) {
        Long count = MIN(STRIP, b->rows - top);
        for (Long i = 0; i < count; i++)
            as_reals(b->grad.data, b->code, (top + i) * b->outputs + first, n, rows[i + 1]);
        mg_sum_columns(rows[0], count + 1, n, SUM_COLUMNS, rows[0]);
    }
    store_reals(b->of_bias, b->code, first, n, rows[0]);
}

static void backward_task(const void *job, Long index, Real *scratch) {
    const Backward *b = job;
    if (index < b->of_weight.tasks) return product_task(&b->of_weight, index, scratch);  // the larger tasks first
    if ((index -= b->of_weight.tasks) < b->of_x.tasks) return product_task(&b->of_x, index, scratch);
    Long first = (index - b->of_x.tasks) * b->each, n = MIN(b->each, b->outputs - first);
    if (is_half(b->code)) sum_halves(b, first, n);
    else mg_sum_columns(b->grad.data + first, b->rows, n, b->outputs, (Real *)b->of_bias + first);
}

// Each gradient that is not None. They make one job, so that half the threads take each product and pack less.
KERNEL linear_backward(Array *grad, Array *x, Array *weight, Array *grad_x, Array *grad_weight, Array *grad_bias) {
    Long code = grad->code;
    REQUIRE(is_staged_or_real(code) && dense(grad, code) && grad->ndim && size_of(grad));
    Long n = grad->shape[grad->ndim - 1], m = size_of(grad) / n;
    Long threads = !is_none(grad_x) && !is_none(grad_weight) ? pieces(mg_threads, 2) : mg_threads;
    Backward b = {.grad = {grad->data, n, 1}, data_or_null(grad_bias), m, n, code};
    b.each = MIN(round_up(pieces(n, mg_threads), 32), SUM_COLUMNS);
    REQUIRE(is_none(grad_bias) || output(grad_bias, code, n));
    double work = 4. * m * n;
    if (!is_none(grad_x)) {
        REQUIRE(is_matrix(weight, code) && weight->shape[0] == n);
        Long k = weight->shape[1];
        REQUIRE(output(grad_x, code, m * k));
        b.of_x = (Product){b.grad, last_axes(weight), {grad_x->data, k, 1}, NULL, m, k, n, 1, code, code};
        work += plan(&b.of_x, threads);
    }
    if (!is_none(grad_weight)) {
        REQUIRE(dense(grad_weight, code) && size_of(grad_weight));
        Long k = size_of(grad_weight) / n;
        b.of_weight = (Product){turned(b.grad), {0}, {grad_weight->data, k, 1}, NULL, n, k, m, 1, code, code};
        REQUIRE(output(grad_weight, code, n * k) && read_rows(&b.of_weight.b, x, code, m, k) == OK);
        work += plan(&b.of_weight, threads);
    }
    Long tasks = b.of_x.tasks + b.of_weight.tasks + (b.of_bias ? pieces(n, b.each) : 0);
    return mg_parallel(backward_task, &b, tasks, MAX(b.of_x.scratch, b.of_weight.scratch), work);
}
