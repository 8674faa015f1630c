// Multiplies the columns and the rows of planes by two sparse matrices: padding, resizing and average pooling.
// Sums are in double precision, so that the mean of equal floats is that float.
#include "common.h"

enum { ROWS = 8 };  // this many rows go side by side through the taps across

// Output i is the sum of weights[k] times input sources[k], for k from starts[i] to starts[i + 1]. Those from `first`
// to `last` are copies of a run of inputs. The table has these two numbers, the starts and the sources.
typedef struct { Long first, last; const int32_t *starts, *sources; const double *weights; } Taps;

typedef struct {
    const Real *x;
    Real *out;
    Long height, width, out_height, out_width, rows, each;
    Taps down, across;
} Resampling;

static int read_taps(Taps *t, Array *index, Array *weights, Long size, Long length) {
    if (is_none(index)) {
        *t = (Taps){0, size};
        return size == length;
    }
    if (!dense(weights, F64) || !input(index, I32, size + 3 + size_of(weights))) return 0;
    const int32_t *table = index->data;
    *t = (Taps){table[0], table[1], table + 2, table + size + 3, weights->data};
    int fits = !t->starts[0] && t->starts[size] == size_of(weights) && 0 <= t->first && t->last <= size;
    for (Long i = 0; i < size; i++) fits &= t->starts[i] <= t->starts[i + 1];
    for (Long k = 0; k < size_of(weights); k++) fits &= 0 <= t->sources[k] && t->sources[k] < length;
    if (!fits || t->first >= t->last) return fits && t->first == t->last;
    return t->starts[t->first] < size_of(weights) && t->sources[t->starts[t->first]] + t->last - t->first <= length;
}

// Row y of a plane, with only the taps down applied.
INLINE void mix_rows(const Taps *t, const Real *plane, Long y, Long width, double *restrict sums) {
    Long k = t->starts ? t->starts[y] : 0, stop = t->starts ? t->starts[y + 1] : 1;
    if (k == stop) memset(sums, 0, width * sizeof(double));
    for (Long first = k; k < stop; k++) {
        const Real *row = plane + (t->starts ? t->sources[k] : y) * width;
        double weight = t->starts ? t->weights[k] : 1;
        if (k == first)
            for (Long i = 0; i < width; i++) sums[i] = weight * row[i];
        else
            for (Long i = 0; i < width; i++) sums[i] += weight * row[i];
    }
}

// Where most of a row is a copy. `row` holds doubles if `is_mixed`, and else Reals.
INLINE void copy_across(const Taps *t, const void *row, int is_mixed, Real *restrict out, Long size) {
    const double *sums = row;
    const Real *plain = row;
    Long from = t->starts ? t->sources[t->starts[t->first]] : 0;
    if (is_mixed)
        for (Long i = t->first; i < t->last; i++) out[i] = sums[from + i - t->first];
    else
        copy_row(out + t->first, plain + from, t->last - t->first);
    for (Long i = t->first ? 0 : t->last; i < size; i = i + 1 == t->first ? t->last : i + 1) {
        double sum = t->starts[i] < t->starts[i + 1] ? -0. : 0;
        for (Long k = t->starts[i]; k < t->starts[i + 1]; k++)
            sum += t->weights[k] * (is_mixed ? sums[t->sources[k]] : plain[t->sources[k]]);
        out[i] = sum;
    }
}

static void copy_rows(const void *job, Long index, Real *scratch) {
    const Resampling r = *(const Resampling *)job;
    Long row = index * r.each, plane = row / r.out_height, y = row % r.out_height;
    for (; row < MIN(r.rows, (index + 1) * r.each); row++, y = y + 1 < r.out_height ? y + 1 : (plane++, 0)) {
        const Real *x = r.x + plane * r.height * r.width;
        Real *out = r.out + row * r.out_width;
        Long k = r.down.starts ? r.down.starts[y] : 0;
        if (!r.down.starts || (r.down.starts[y + 1] == k + 1 && r.down.weights[k] == 1)) {
            copy_across(&r.across, x + (r.down.starts ? r.down.sources[k] : y) * r.width, 0, out, r.out_width);
        } else {
            mix_rows(&r.down, x, y, r.width, (double *)scratch);
            copy_across(&r.across, scratch, 1, out, r.out_width);
        }
    }
}

typedef double Column __attribute__((vector_size(ROWS * sizeof(double)), aligned(8), may_alias));
typedef Real OutColumn VECTOR_OF(ROWS);

static void blend_rows(const void *job, Long index, Real *scratch) {
    const Resampling r = *(const Resampling *)job;
    double *restrict rows = (double *)scratch, *restrict columns = rows + ROWS * r.width;
    Real *restrict results = (Real *)(columns + ROWS * r.width);
    Long top = index * r.each, plane = top / r.out_height, y = top % r.out_height;
    for (Long stop = MIN(r.rows, top + r.each); top < stop; top += ROWS) {
        Long count = MIN(ROWS, stop - top);
        for (Long j = 0; j < count; j++, y = y + 1 < r.out_height ? y + 1 : (plane++, 0))
            mix_rows(&r.down, r.x + plane * r.height * r.width, y, r.width, rows + j * r.width);
        memset(rows + count * r.width, 0, (ROWS - count) * r.width * sizeof(double));
#pragma omp simd
        for (Long i = 0; i < r.width; i++)
            for (int j = 0; j < ROWS; j++) columns[i * ROWS + j] = rows[j * r.width + i];
        for (Long i = 0, k = 0; i < r.out_width; i++) {
            Column sum = {0};
            if (k < r.across.starts[i + 1]) sum = -sum;  // so that a copy keeps the sign of a zero
            for (; k < r.across.starts[i + 1]; k++) sum += r.across.weights[k] * ((Column *)columns)[r.across.sources[k]];
            ((OutColumn *)results)[i] = __builtin_convertvector(sum, OutColumn);
        }
        Real *restrict out = r.out + top * r.out_width;
        if (count == ROWS) {
#pragma omp simd
            for (Long i = 0; i < r.out_width; i++)
                for (int j = 0; j < ROWS; j++) out[j * r.out_width + i] = results[i * ROWS + j];
        } else {
            for (Long j = 0; j < count; j++)
                for (Long i = 0; i < r.out_width; i++) out[j * r.out_width + i] = results[i * ROWS + j];
        }
    }
}

// Either pair of tables may be None.
KERNEL resample(Array *x, Array *out, Array *down, Array *down_weights, Array *across, Array *across_weights) {
    REQUIRE(dense(x, REAL) && x->ndim == 3 && size_of(x) && out->ndim == 3 && output(out, REAL, size_of(out)));
    REQUIRE(out->shape[0] == x->shape[0] && size_of(out));
    Resampling r = {x->data, out->data, x->shape[1], x->shape[2], out->shape[1], out->shape[2]};
    REQUIRE(read_taps(&r.down, down, down_weights, r.out_height, r.height));
    REQUIRE(read_taps(&r.across, across, across_weights, r.out_width, r.width));
    r.rows = x->shape[0] * r.out_height, r.each = round_up(pieces(1 << 13, MAX(r.width, r.out_width)), ROWS);
    int copies = 2 * (r.across.last - r.across.first) >= r.out_width;
    Long scratch = copies ? 2 * r.width : ROWS * (4 * r.width + r.out_width);
    return mg_parallel(copies ? copy_rows : blend_rows, &r, pieces(r.rows, r.each), scratch,
                       MEMORY_COST * MAX(size_of(x), size_of(out)));
}
