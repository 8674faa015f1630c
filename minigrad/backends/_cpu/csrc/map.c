// Elementwise formulas and copies over any strides.
#include "copy.h"
#include "map.h"

static void map_share(const void *job, Long index, float *buffers) {
    const Map *m = job;
    Long at = index * MAP_SHARE, end = MIN(m->size, at + MAP_SHARE), place[MOST_AXES], filled[OPERANDS] = {0};
    Long longest = MAP_SHARE;
    const uint8_t *repeated[OPERANDS] = {0};
    char *data[OPERANDS + 1];
    memcpy(data, m->data, sizeof data);
    for (Long axis = 0, rest = at; axis < m->axes; rest /= m->shape[axis++]) {
        place[axis] = rest % m->shape[axis];
        for (int i = 0; i <= m->operands; i++) data[i] += place[axis] * m->strides[axis][i];
    }
    for (int i = 0; i < m->operands; i++)
        if (m->highest[i] || m->strides[0][i] != sizeof(float)) longest = RUN;  // it passes through a buffer
    while (at < end) {
        Long n = MIN(longest, MIN(end - at, m->shape[0] - place[0]));
        const float *in[OPERANDS] = {0};
        for (int i = 0; i < m->operands; i++) {
            Long stride = m->strides[0][i];
            const uint8_t *source = (uint8_t *)data[i], highest = m->highest[i];
            float *buffer = buffers + i * RUN;
            in[i] = buffer;
            if (stride == 0) {
                if (repeated[i] == source && filled[i] >= n) continue;
                float value = highest ? MIN(*source, highest) : *(float *)source;
                for (Long j = 0; j < n; j++) buffer[j] = value;
                repeated[i] = source, filled[i] = n;
            } else if (highest) {
                for (Long j = 0; j < n && stride == 1; j++) buffer[j] = MIN(source[j], highest);  // this one vectorises
                for (Long j = 0; j < n && stride != 1; j++) buffer[j] = MIN(source[j * stride], highest);
            } else if (stride == sizeof(float)) {
                in[i] = (float *)source;
            } else {
                for (Long j = 0; j < n; j++) buffer[j] = *(float *)(source + j * stride);
            }
        }
        m->loop(n, data[m->operands], in[0], in[1], in[2], in[3]);
        at += n;
        for (Long axis = 0, move = n; axis < m->axes; axis++, move = 1) {
            int wraps = (place[axis] += move) == m->shape[axis];
            if (wraps) move -= place[axis], place[axis] = 0;
            for (int i = 0; i <= m->operands; i++) data[i] += move * m->strides[axis][i];
            if (!wraps) break;
        }
    }
}

int IN_SET(run_map)(Map *m, Primitive *loop, double cost) {
    m->loop = loop;
    return mg_parallel(map_share, m, pieces(m->size, MAP_SHARE), OPERANDS * RUN, cost * m->size);
}

static void copy_loop(Long n, void *out, const void *a, const void *b, const void *c, const void *d) {
    memcpy(out, a, n * sizeof(float));
}

// Copies floats two axes at a time, for rows that are strided, or too short to be worth a step of the walk each.
static void copy_share(const void *job, Long index, float *scratch) {
    const Map *m = job;
    Long n = m->shape[0], each = pieces(MAP_SHARE, n), end = MIN(m->size / n, (index + 1) * each), f = sizeof(float);
    Long in_step = m->strides[0][0] / f, out_step = m->strides[0][1] / f;
    Long in_row = m->strides[1][0] / f, out_row = m->strides[1][1] / f;
    for (Long row = index * each, rows; row < end; row += rows) {
        const float *in = (float *)m->data[0];
        float *out = (float *)m->data[1];
        rows = MIN(end - row, m->shape[1] - row % m->shape[1]);
        for (Long axis = 1, rest = row; rest; rest /= m->shape[axis++]) {
            Long place = rest % m->shape[axis];
            in += place * m->strides[axis][0] / f, out += place * m->strides[axis][1] / f;
        }
        copy_matrix(sizeof(float), (char *)out, out_row, out_step, (char *)in, in_row, in_step, rows, n);
    }
}

// Writes to `target` a float, or an array that does not overlap it. It declines a source that does not broadcast to
// it, and bytes if the rows are strided or too short.
KERNEL assign(Array *target, Array *source) {
    REQUIRE(is_array(target, F32) && target->flags & WRITABLE);
    Map m, merged;
    int order[MOST_AXES];
    if (!read_operands(&m, (Array *[]){source, target}, 2) || m.axes != target->ndim || m.size != size_of(target))
        return DECLINED;
    m.operands = 1;
    order_axes(&m, 1, 2, order);
    int has_rows = merge_axes(&m, order, &merged) && merged.strides[0][1] == sizeof(float);
    if (has_rows && (m.highest[0] || merged.shape[0] > RUN)) return IN_SET(run_map)(&merged, copy_loop, 8);
    if (m.highest[0]) return DECLINED;
    if (merged.axes == 1) merged.shape[1] = 1, merged.strides[1][0] = merged.strides[1][1] = 0;
    Long n = merged.shape[0];
    return mg_parallel(copy_share, &merged, pieces(m.size / n, pieces(MAP_SHARE, n)), 0, MEMORY_COST * m.size);
}
