// Elementwise formulas, casts and copies over any strides.
#include "copy.h"
#include "map.h"

enum { BUFFER = RUN * sizeof(double) };

// The steps are in bytes.
static void copy_block(int item, char *out, Long out_row, Long out_step, const char *in, Long in_row, Long in_step,
                       Long rows, Long n) {
    if (item == 4) copy_matrix(4, out, out_row / 4, out_step / 4, in, in_row / 4, in_step / 4, rows, n);
    else if (item == 8) copy_matrix(8, out, out_row / 8, out_step / 8, in, in_row / 8, in_step / 8, rows, n);
    else if (item == 2) copy_matrix(2, out, out_row / 2, out_step / 2, in, in_row / 2, in_step / 2, rows, n);
    else copy_matrix(1, out, out_row, out_step, in, in_row, in_step, rows, n);
}

// Whether `rows` rows of n elements of an array lie end to end.
INLINE int is_run(const Map *m, int i, Long rows, Long n) {
    return (n == 1 || m->strides[0][i] == m->items[i]) && (rows == 1 || m->strides[1][i] == n * m->items[i]);
}

// A task has whole rows, unless they are long.
INLINE Long share_of(const Map *m) { return m->shape[0] < MAP_SHARE ? round_up(MAP_SHARE, m->shape[0]) : MAP_SHARE; }

// A walk goes a block at a time: part of a row, or several whole ones. Each array that is not a run of the loop's own
// dtype passes through a buffer, which is filled again only if the block has other elements. With no loop it copies.
static void map_share(const void *job, Long index, float *scratch) {
    const Map *m = job;
    const int last = m->operands;
    Long at = index * share_of(m), end = MIN(m->size, at + share_of(m)), width = m->shape[0], place[MOST_AXES];
    char *data[OPERANDS + 1], *staged = (char *)scratch, *buffers = staged + BUFFER, *held[OPERANDS] = {0};
    Long filled[OPERANDS] = {0}, most = PTRDIFF_MAX;
    memcpy(data, m->data, sizeof data);
    for (Long axis = 0, rest = at; axis < m->axes; axis++) {
        place[axis] = 0;
        if (!rest) continue;
        place[axis] = rest % m->shape[axis], rest /= m->shape[axis];
        for (int i = 0; i <= last; i++) data[i] += place[axis] * m->strides[axis][i];
    }
    for (int i = 0; i <= last && m->loop; i++)
        if (m->casts[i] || !is_run(m, i, width < LONG_ROW ? m->shape[1] : 1, width)) most = RUN;
    Long most_rows = width < (m->loop ? LONG_ROW : MAP_SHARE) ? MIN(most, end - at) / width : 1;
    while (at < end) {
        Long n = MIN(most, MIN(end - at, width - place[0])), rows = MIN(most_rows, m->shape[1] - place[1]);
        if (rows * n > end - at) rows = (end - at) / n;
        const char *in[OPERANDS] = {0};
        for (int i = 0; i < last && m->loop; i++) {
            int item = m->items[i], runs = is_run(m, i, rows, n);
            char *buffer = buffers + i * BUFFER;
            in[i] = runs && !m->casts[i] ? data[i] : buffer;
            if (in[i] != buffer || (held[i] == data[i] && filled[i] >= rows * n)) continue;
            char *gathered = runs ? data[i] : m->casts[i] ? staged : buffer;
            if (!runs) copy_block(item, gathered, n * item, item, data[i], m->strides[1][i], m->strides[0][i], rows, n);
            if (m->casts[i]) m->casts[i](rows * n, buffer, gathered, NULL, NULL, NULL);
            held[i] = data[i], filled[i] = rows * n;
        }
        int item = m->items[last];
        Long out_row = m->strides[1][last], out_step = m->strides[0][last];
        if (m->loop) {
            char *out = is_run(m, last, rows, n) ? data[last] : staged, *result = buffers + last * BUFFER;
            m->loop(rows * n, m->casts[last] ? result : out, in[0], in[1], in[2], in[3]);
            if (m->casts[last]) m->casts[last](rows * n, out, result, NULL, NULL, NULL);
            if (out == staged) copy_block(item, data[last], out_row, out_step, staged, n * item, item, rows, n);
        } else {
            copy_block(item, data[last], out_row, out_step, data[0], m->strides[1][0], m->strides[0][0], rows, n);
        }
        at += rows * n;
        for (Long axis = rows > 1, move = rows > 1 ? rows : n; axis < m->axes; axis++, move = 1) {
            int wraps = (place[axis] += move) == m->shape[axis];
            if (wraps) move -= place[axis], place[axis] = 0;
            for (int i = 0; i <= last; i++) data[i] += move * m->strides[axis][i];
            if (!wraps) break;
        }
    }
}

int IN_SET(run_map)(Map *m, Primitive *loop, double cost) {
    m->loop = loop;
    return mg_parallel(map_share, m, pieces(m->size, share_of(m)), (OPERANDS + 2) * BUFFER / sizeof(float),
                       cost * m->size);
}

// The first byte that an array covers, or with `upper` the one after its last.
static const char *bound_of(const Array *x, int upper) {
    const char *bound = (char *)x->data + upper * item_size(x->code);
    for (int i = 0; i < x->ndim; i++)
        if ((x->strides[i] > 0) == upper) bound += (x->shape[i] - 1) * x->strides[i];
    return bound;
}

// Writes to `target` a number or an array. It declines a source that overlaps it or does not broadcast to it.
KERNEL assign(Array *target, Array *source) {
    Map m, merged;
    int order[MOST_AXES];
    if (!(target->flags & WRITABLE) || !read_operands(&m, (Array *[]){source, target}, 2)) return DECLINED;
    if (m.axes != target->ndim || m.size != size_of(target)) return DECLINED;
    if (bound_of(source, 0) < bound_of(target, 1) && bound_of(target, 0) < bound_of(source, 1)) return DECLINED;
    Primitive *cast = source->code == target->code ? NULL : mg_cast(source->code, target->code);
    if (source->code != target->code && !cast) return DECLINED;
    m.operands = 1;
    order_axes(&m, 1, 2, order), merge_axes(&m, order, &merged);
    return IN_SET(run_map)(&merged, cast, MEMORY_COST * MAX(m.items[1], 4) / 4);
}
