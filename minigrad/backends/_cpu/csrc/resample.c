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

typedef Real Eight VECTOR_OF(ROWS);
typedef double Sums __attribute__((vector_size(ROWS * sizeof(double))));

// Output i of eight signals that lie side by side, with `pitch` from one input to the next.
INLINE void mix_eight(const Taps *t, Long i, const Real *in, Long pitch, Real *out) {
    Sums sums = {0};
    if (t->starts[i] < t->starts[i + 1]) sums = -sums;  // so that a copy keeps the sign of a zero
    for (Long k = t->starts[i]; k < t->starts[i + 1]; k++) {
        const Real *x = in + t->sources[k] * pitch;
        sums += t->weights[k] * (Sums){x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]};
    }
    *(Eight *)out = __builtin_convertvector(sums, Eight);
}

INLINE Real mix_one(const Taps *t, Long i, const Real *in, Long pitch) {
    double sum = t->starts[i] < t->starts[i + 1] ? -0. : 0;
    for (Long k = t->starts[i]; k < t->starts[i + 1]; k++) sum += t->weights[k] * in[t->sources[k] * pitch];
    return sum;
}

// Row y of a plane with only the taps down applied: in the plane if it is a copy, and else in `spare`.
INLINE const Real *mixed_row(const Taps *t, const Real *plane, Long y, Long width, Real *spare) {
    if (!t->starts) return plane + y * width;
    Long k = t->starts[y];
    if (t->starts[y + 1] == k + 1 && t->weights[k] == 1) return plane + t->sources[k] * width;
    for (Long i = 0; i < width; i += width < ROWS ? 1 : ROWS)
        if (width < ROWS) spare[i] = mix_one(t, y, plane + i, width);
        else mix_eight(t, y, plane + MIN(i, width - ROWS), width, spare + MIN(i, width - ROWS));
    return spare;
}

// Where most of a row is a copy.
static void copy_rows(const void *job, Long index, Real *scratch) {
    const Resampling r = *(const Resampling *)job;
    const Taps *t = &r.across;
    Long row = index * r.each, plane = row / r.out_height, y = row % r.out_height;
    Long from = t->starts ? t->sources[t->starts[t->first]] : 0;
    for (; row < MIN(r.rows, (index + 1) * r.each); row++, y = y + 1 < r.out_height ? y + 1 : (plane++, 0)) {
        Real *out = r.out + row * r.out_width;
        const Real *in = mixed_row(&r.down, r.x + plane * r.height * r.width, y, r.width, t->starts ? scratch : out);
        if (in != out) copy_row(out + t->first, in + from, t->last - t->first);
        for (Long i = 0; i < t->first; i++) out[i] = mix_one(t, i, in, 1);
        for (Long i = t->last; i < r.out_width; i++) out[i] = mix_one(t, i, in, 1);
    }
}

INLINE void turn_quads(Quad *q) {
    Quad a = SHUFFLE(QuadOrder, q[0], q[1], 0, 4, 1, 5), b = SHUFFLE(QuadOrder, q[0], q[1], 2, 6, 3, 7);
    Quad c = SHUFFLE(QuadOrder, q[2], q[3], 0, 4, 1, 5), d = SHUFFLE(QuadOrder, q[2], q[3], 2, 6, 3, 7);
    q[0] = SHUFFLE(QuadOrder, a, c, 0, 1, 4, 5), q[1] = SHUFFLE(QuadOrder, a, c, 2, 3, 6, 7);
    q[2] = SHUFFLE(QuadOrder, b, d, 0, 1, 4, 5), q[3] = SHUFFLE(QuadOrder, b, d, 2, 3, 6, 7);
}

// Lays eight rows of n side by side in `columns`, or takes them back out.
INLINE void interleave(Real *const *rows, Real *columns, Long n, int back) {
    Long i = 0;
    for (; i + 4 <= n; i += 4)
        for (int top = 0; top < ROWS; top += 4) {
            Quad q[4];
            for (int j = 0; j < 4; j++) q[j] = *(Quad *)(back ? columns + (i + j) * ROWS + top : rows[top + j] + i);
            turn_quads(q);
            for (int j = 0; j < 4; j++) *(Quad *)(back ? rows[top + j] + i : columns + (i + j) * ROWS + top) = q[j];
        }
    for (; i < n; i++)
        for (int j = 0; j < ROWS; j++)
            if (back) rows[j][i] = columns[i * ROWS + j];
            else columns[i * ROWS + j] = rows[j][i];
}

static void blend_rows(const void *job, Long index, Real *scratch) {
    const Resampling r = *(const Resampling *)job;
    Real *columns = scratch + ROWS * r.width, *results = columns + ROWS * r.width;
    Long top = index * r.each, plane = top / r.out_height, y = top % r.out_height;
    for (Long stop = MIN(r.rows, top + r.each); top < stop; top += ROWS) {
        Real *in[ROWS], *out[ROWS];
        Long j = 0;
        for (; j < MIN(ROWS, stop - top); j++, y = y + 1 < r.out_height ? y + 1 : (plane++, 0)) {
            in[j] = (Real *)mixed_row(&r.down, r.x + plane * r.height * r.width, y, r.width, scratch + j * r.width);
            out[j] = r.out + (top + j) * r.out_width;
        }
        for (; j < ROWS; j++) in[j] = in[0], out[j] = out[0];
        interleave(in, columns, r.width, 0);
        for (Long i = 0; i < r.out_width; i++) mix_eight(&r.across, i, columns, ROWS, results + i * ROWS);
        interleave(out, results, r.out_width, 1);
    }
}

// Either pair of tables may be None.
KERNEL resample(Array *x, Array *out, Array *down, Array *down_weights, Array *across, Array *across_weights) {
    REQUIRE(dense(x, REAL) && x->ndim >= 2 && size_of(x) && out->ndim == x->ndim && size_of(out));
    Long top = x->ndim - 2, planes = size_of(x) / x->shape[top] / x->shape[top + 1];
    Resampling r = {x->data, out->data, x->shape[top], x->shape[top + 1], out->shape[top], out->shape[top + 1]};
    REQUIRE(output(out, REAL, planes * r.out_height * r.out_width));
    REQUIRE(read_taps(&r.down, down, down_weights, r.out_height, r.height));
    REQUIRE(read_taps(&r.across, across, across_weights, r.out_width, r.width));
    r.rows = planes * r.out_height, r.each = round_up(pieces(1 << 13, MAX(r.width, r.out_width)), ROWS);
    int copies = 2 * (r.across.last - r.across.first) >= r.out_width;
    Long scratch = copies ? r.width : ROWS * (2 * r.width + r.out_width);
    return mg_parallel(copies ? copy_rows : blend_rows, &r, pieces(r.rows, r.each), scratch,
                       MEMORY_COST * MAX(size_of(x), size_of(out)));
}
