// A sparse matrix times a dense one, and the gradient of its values. The entries may repeat and come in any order, so
// that neither a new graph nor a transpose needs sorting.
#include "common.h"

enum { BLOCK = 256 };

typedef struct {
    const Real *x, *y;
    const int64_t *rows, *columns;
    Real *values, *out;
    Long count, width, each, height;
} Entries;

static int all_below(const int64_t *places, Long count, Long limit) {
    Long wrong = 0;
    for (Long i = 0; i < count; i++) wrong |= (uint64_t)places[i] >= (uint64_t)limit;
    return !wrong;
}

// A task has some rows of the result, and picks their entries out of all. So each row is summed in the entries' order.
static void multiply_rows(const void *job, Long index, Real *scratch) {
    const Entries e = *(const Entries *)job;
    Long first = index * e.each, height = MIN(e.each, e.height - first), picked[BLOCK];
    memset(e.out + first * e.width, 0, height * e.width * sizeof(Real));
    for (Long start = 0; start < e.count; start += BLOCK) {
        Long found = 0;
        for (Long i = start; i < MIN(e.count, start + BLOCK); i++) {
            picked[found] = i;
            found += (uint64_t)(e.rows[i] - first) < (uint64_t)height;
        }
        for (Long turn = 0; turn < found; turn++) {
            Long i = picked[turn], j = 0;
            const Real *x = e.x + e.columns[i] * e.width, value = e.values[i];
            Real *out = e.out + e.rows[i] * e.width;
            for (; j + LANES <= e.width; j += LANES) AT(out + j) += value * AT(x + j);
            for (; j + 4 <= e.width; j += 4) *(Quad *)(out + j) += value * *(Quad *)(x + j);
            for (Long last = 0; last < 3; last++)
                if (j + last < e.width) out[j + last] += value * x[j + last];
        }
    }
}

KERNEL sparse_matmul(Array *values, Array *x, Array *rows, Array *columns, Array *out) {
    REQUIRE(dense(values, REAL) && dense(x, REAL) && x->ndim == 2 && out->ndim == 2);
    Long count = size_of(values), width = x->shape[1], height = out->shape[0];
    REQUIRE(input(rows, I64, count) && input(columns, I64, count) && output(out, REAL, height * width));
    if (!all_below(rows->data, count, height) || !all_below(columns->data, count, x->shape[0])) return BAD_INDEX;
    if (!height) return OK;
    double work = MEMORY_COST / 2 * (count + height) * (width + LANES);
    Long each = pieces(height, work < WORTH_SHARING ? 1 : MIN(mg_threads, pieces(width, 4) + 1));
    Entries e = {x->data, NULL, rows->data, columns->data, values->data, out->data, count, width, each, height};
    return mg_parallel(multiply_rows, &e, pieces(height, each), 0, work);
}

static void sample_block(const void *job, Long index, Real *scratch) {
    const Entries e = *(const Entries *)job;
    for (Long i = index * BLOCK; i < MIN(e.count, (index + 1) * BLOCK); i++) {
        const Real *x = e.x + e.rows[i] * e.width, *y = e.y + e.columns[i] * e.width;
        Vector sums = {0};
        Long j = 0;
        for (; j + LANES <= e.width; j += LANES) sums += AT(x + j) * AT(y + j);
        Real sum = sum_of_lanes(sums);
        for (; j < e.width; j++) sum += x[j] * y[j];
        e.values[i] = sum;
    }
}

KERNEL sampled_matmul(Array *x, Array *y, Array *rows, Array *columns, Array *values) {
    REQUIRE(dense(x, REAL) && dense(y, REAL) && x->ndim == 2 && y->ndim == 2 && x->shape[1] == y->shape[1]);
    Long count = size_of(values), width = x->shape[1];
    REQUIRE(input(rows, I64, count) && input(columns, I64, count) && output(values, REAL, count));
    if (!all_below(rows->data, count, x->shape[0]) || !all_below(columns->data, count, y->shape[0])) return BAD_INDEX;
    Entries e = {x->data, y->data, rows->data, columns->data, values->data, NULL, count, width};
    return mg_parallel(sample_block, &e, pieces(count, BLOCK), 0, MEMORY_COST / 2 * count * (width + LANES));
}
