// Elementwise formulas and copies over any strides.
#include <stdlib.h>

#include "python.h"

enum { OPERANDS = 4, RUN = 512, MAP_SHARE = 1 << 14, SHORTEST_ROW = 8 };

// A walk over broadcast operands. Its axes go from the fastest to the slowest, and the result comes last.
typedef struct {
    Formula *loop;
    int operands, axes;
    long size, shape[MOST_AXES], strides[MOST_AXES][OPERANDS + 1];
    char *data[OPERANDS + 1];
    float numbers[OPERANDS];
    uint8_t highest[OPERANDS];  // of an operand held in bytes: 1 for bool and 255 for uint8. For floats it is 0.
} Map;

static void map_share(const void *job, long index, float *buffers) {
    const Map *m = job;
    long at = index * MAP_SHARE, end = MIN(m->size, at + MAP_SHARE), place[MOST_AXES], filled[OPERANDS] = {0};
    long longest = MAP_SHARE;
    const uint8_t *repeated[OPERANDS] = {0};
    char *data[OPERANDS + 1];
    memcpy(data, m->data, sizeof data);
    for (long axis = 0, rest = at; axis < m->axes; rest /= m->shape[axis++]) {
        place[axis] = rest % m->shape[axis];
        for (int i = 0; i <= m->operands; i++) data[i] += place[axis] * m->strides[axis][i];
    }
    for (int i = 0; i < m->operands; i++)
        if (m->highest[i] || m->strides[0][i] != sizeof(float)) longest = RUN;  // it passes through a buffer
    while (at < end) {
        long n = MIN(longest, MIN(end - at, m->shape[0] - place[0]));
        const float *in[OPERANDS] = {0};
        for (int i = 0; i < m->operands; i++) {
            long stride = m->strides[0][i];
            const uint8_t *source = (uint8_t *)data[i], highest = m->highest[i];
            float *buffer = buffers + i * RUN;
            in[i] = buffer;
            if (stride == 0) {
                if (repeated[i] == source && filled[i] >= n) continue;
                float value = highest ? MIN(*source, highest) : *(float *)source;
                for (long j = 0; j < n; j++) buffer[j] = value;
                repeated[i] = source, filled[i] = n;
            } else if (highest) {
                for (long j = 0; j < n && stride == 1; j++) buffer[j] = MIN(source[j], highest);  // this one vectorises
                for (long j = 0; j < n && stride != 1; j++) buffer[j] = MIN(source[j * stride], highest);
            } else if (stride == sizeof(float)) {
                in[i] = (float *)source;
            } else {
                for (long j = 0; j < n; j++) buffer[j] = *(float *)(source + j * stride);
            }
        }
        m->loop(n, data[m->operands], in[0], in[1], in[2], in[3]);
        at += n;
        for (long axis = 0, move = n; axis < m->axes; axis++, move = 1) {
            int wraps = (place[axis] += move) == m->shape[axis];
            if (wraps) move -= place[axis], place[axis] = 0;
            for (int i = 0; i <= m->operands; i++) data[i] += move * m->strides[axis][i];
            if (!wraps) break;
        }
    }
}

// Makes an array operand i, and grows the shape to fit it. Says whether it broadcasts.
static int join(Map *m, int i, const Array *x) {
    for (; m->axes < x->ndim; m->axes++) m->shape[m->axes] = 1, memset(m->strides[m->axes], 0, sizeof *m->strides);
    for (int axis = 0; axis < x->ndim; axis++) {
        long n = x->shape[x->ndim - 1 - axis];
        if (n == 1) continue;
        if (m->shape[axis] != 1 && m->shape[axis] != n) return 0;
        m->shape[axis] = n, m->strides[axis][i] = x->strides[x->ndim - 1 - axis];
    }
    m->data[i] = x->data;
    return 1;
}

// Says whether we can take these operands: arrays of floats or bytes, and Python numbers.
static int read_operands(Map *m, Array **operands, long count) {
    m->operands = count, m->axes = 0, m->size = 1;
    for (int i = 0; i < count; i++) {
        Array *x = operands[i];
        m->highest[i] = is_array(x, BOOL) ? 1 : is_array(x, U8) ? 255 : 0;
        m->data[i] = (char *)(m->numbers + i);
        int unfit = 0;
        if (x->type == mg_float) m->numbers[i] = ((PythonFloat *)x)->value;
        else if (x->type == mg_int) m->numbers[i] = (double)PyLong_AsLongAndOverflow(x, &unfit);
        else unfit = !(m->highest[i] || is_array(x, F32)) || !join(m, i, x);
        if (unfit) return 0;
    }
    for (int axis = 0; axis < m->axes; axis++)
        if (__builtin_mul_overflow(m->size, m->shape[axis], &m->size)) return 0;
    return m->size >= SHORTEST_ROW;
}

// The axes from the fastest to the slowest, as the operands from `first` to before `end` have them in memory. This is
// NumPy's rule, so that a view that works on its result works on ours: axes change places only if no operand objects.
static void order_axes(const Map *m, int first, int end, int *order) {
    for (int axis = 0; axis < m->axes; axis++) {
        int place = axis;
        for (int earlier = axis - 1, against = 0; earlier >= 0 && !against; earlier--) {
            int wanted = 0;
            for (int i = first; i < end; i++) {
                long own = labs(m->strides[axis][i]), other = labs(m->strides[order[earlier]][i]);
                if (own && other) wanted |= own < other, against |= own >= other;
            }
            if (wanted && !against) place = earlier;
        }
        for (int i = axis; i > place; i--) order[i] = order[i - 1];
        order[place] = axis;
    }
}

// The same walk with its axes in this order, and those merged that every array steps through evenly. Says whether its
// rows are worth a call each.
static int merge_axes(const Map *m, const int *order, Map *merged) {
    merged->operands = m->operands, merged->size = m->size;
    memcpy(merged->data, m->data, sizeof m->data), memcpy(merged->highest, m->highest, sizeof m->highest);
    int last = -1;
    for (const int *axis = order; axis < order + m->axes; axis++) {
        if (m->shape[*axis] == 1) continue;
        int merges = last >= 0;
        for (int i = 0; merges && i <= m->operands; i++)
            merges = m->strides[*axis][i] == merged->strides[last][i] * merged->shape[last];
        if (!merges) merged->shape[++last] = 1, memcpy(merged->strides[last], m->strides[*axis], sizeof *m->strides);
        merged->shape[last] *= m->shape[*axis];
    }
    merged->axes = last + 1;
    return merged->shape[0] >= SHORTEST_ROW;
}

static int run_map(Map *m, Formula *loop, double cost) {
    m->loop = loop;
    return mg_parallel(map_share, m, pieces(m->size, MAP_SHARE), OPERANDS * RUN, cost * m->size);
}

static void *none(void) { return Py_IncRef(mg_none), mg_none; }

void *mg_evaluate(Formula *loop, char code, long least, long cost, void *fail, Array **operands, long count) {
    Map m, merged;
    long largest = 0, floats = 0, shape[MOST_AXES], strides[MOST_AXES];
    int order[MOST_AXES];
    for (int i = 0; i < count; i++)
        if (operands[i]->type == mg_ndarray)
            largest = MAX(largest, size_of(operands[i])), floats += is_array(operands[i], F32);
    if (largest < least || !floats || count > OPERANDS || !read_operands(&m, operands, count)) return none();
    order_axes(&m, 0, count, order);
    for (long i = 0, stride = code == BOOL ? 1 : sizeof(float); i < m.axes; stride *= m.shape[order[i++]]) {
        shape[m.axes - 1 - order[i]] = m.shape[order[i]];
        strides[m.axes - 1 - order[i]] = m.strides[order[i]][count] = stride;
    }
    if (!merge_axes(&m, order, &merged)) return none();
    Array *out = new_pooled_array(code, m.axes, shape, strides);
    if (!out) return NULL;
    merged.data[count] = out->data;
    void *state = m.size > MAP_SHARE ? PyEval_SaveThread() : NULL;
    int status = run_map(&merged, loop, cost);
    if (state) PyEval_RestoreThread(state);
    return status ? Py_DecRef(out), mg_outcome(status, fail, operands, count) : out;
}

static void copy_loop(long n, void *out, const float *a, const float *b, const float *c, const float *d) {
    memcpy(out, a, n * sizeof(float));
}

INLINE void copy_block(float *out, long out_row, long out_step, const float *in, long in_row, long in_step, long rows,
                       long n) {
    for (long row = 0; row < rows; row++, out += out_row, in += in_row)
        for (long j = 0; j < n; j++) out[j * out_step] = in[j * in_step];
}

// Copies floats two axes at a time, for rows that are strided, or too short to be worth a step of the walk each.
static void copy_share(const void *job, long index, float *scratch) {
    const Map *m = job;
    long n = m->shape[0], each = pieces(MAP_SHARE, n), end = MIN(m->size / n, (index + 1) * each), f = sizeof(float);
    long in_step = m->strides[0][0] / f, out_step = m->strides[0][1] / f;
    long in_row = m->strides[1][0] / f, out_row = m->strides[1][1] / f;
    for (long row = index * each, rows; row < end; row += rows) {
        const float *in = (float *)m->data[0];
        float *out = (float *)m->data[1];
        rows = MIN(end - row, m->shape[1] - row % m->shape[1]);
        for (long axis = 1, rest = row; rest; rest /= m->shape[axis++]) {
            long place = rest % m->shape[axis];
            in += place * m->strides[axis][0] / f, out += place * m->strides[axis][1] / f;
        }
        if (n < 4) {
            copy_block(out, out_step, out_row, in, in_step, in_row, n, rows);
        } else if (out_step == 1 && in_step == 1) {
            for (long i = 0; i < rows; i++) copy_row(out + i * out_row, in + i * in_row, n);
        } else if (out_step == 1 && (in_step == 0 || in_step == -1)) {  // as constants, these vectorise
            in_step ? copy_block(out, out_row, 1, in, in_row, -1, rows, n)
                    : copy_block(out, out_row, 1, in, in_row, 0, rows, n);
        } else {
            copy_block(out, out_row, out_step, in, in_row, in_step, rows, n);
        }
    }
}

// Writes to `target` a float, or an array that does not overlap it. It declines a source that does not broadcast to
// it, and bytes if the rows are strided or too short.
KERNEL assign(Array *target, Array *source) {
    REQUIRE(is_array(target, F32) && target->flags & WRITABLE && source->type != mg_int);  // which needs the GIL
    Map m, merged;
    int order[MOST_AXES];
    if (!read_operands(&m, (Array *[]){source, target}, 2) || m.axes != target->ndim || m.size != size_of(target))
        return DECLINED;
    m.operands = 1;
    order_axes(&m, 1, 2, order);
    int has_rows = merge_axes(&m, order, &merged) && merged.strides[0][1] == sizeof(float);
    if (has_rows && (m.highest[0] || merged.shape[0] > RUN)) return run_map(&merged, copy_loop, 8);
    if (m.highest[0]) return DECLINED;
    if (merged.axes == 1) merged.shape[1] = 1, merged.strides[1][0] = merged.strides[1][1] = 0;
    long n = merged.shape[0];
    return mg_parallel(copy_share, &merged, pieces(m.size / n, pieces(MAP_SHARE, n)), 0, MEMORY_COST * m.size);
}
