// Whole-array work: elementwise formulas over any strides, sums, adding rows, and random numbers.
#include "common.h"

enum { OPERANDS = 4, AXES = 64, RUN = 512, SHARE = 1 << 14 };

// A formula's loop, compiled on its own. It sees only contiguous floats: anything else is gathered into a buffer.
typedef void Loop(long n, void *out, const float *a, const float *b, const float *c, const float *d);

typedef struct {
    Loop *loop;
    int operands, axes;
    long size, shape[AXES], strides[OPERANDS + 1][AXES];  // the fastest axis first; the result comes last
    char *data[OPERANDS + 1];
    uint8_t highest[OPERANDS];  // of an operand held in bytes: 1 for bool and 255 for uint8. For floats it is 0.
} Map;

static void copy_loop(long n, void *out, const float *a, const float *b, const float *c, const float *d) {
    memcpy(out, a, n * sizeof(float));
}

static void map_share(const void *job, long index, float *buffers) {
    const Map *m = job;
    long at = index * SHARE, end = MIN(m->size, at + SHARE), place[AXES], filled[OPERANDS] = {0};
    const uint8_t *repeated[OPERANDS] = {0};
    char *data[OPERANDS + 1];
    memcpy(data, m->data, sizeof data);
    for (long axis = 0, rest = at; axis < m->axes; rest /= m->shape[axis++]) {
        place[axis] = rest % m->shape[axis];
        for (int i = 0; i <= m->operands; i++) data[i] += place[axis] * m->strides[i][axis];
    }
    while (at < end) {
        long n = MIN(RUN, MIN(end - at, m->shape[0] - place[0]));
        const float *in[OPERANDS] = {0};
        for (int i = 0; i < m->operands; i++) {
            long stride = m->strides[i][0];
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
            for (int i = 0; i <= m->operands; i++) data[i] += move * m->strides[i][axis];
            if (!wraps) break;
        }
    }
}

// out = formula(operands), which are arrays that do not overlap it, floats, and then Nones. A null `loop` copies.
// It declines operands that do not broadcast to `out`, and rows that are strided or too short to be worth a call.
KERNEL map(void *loop, long count, long cost, Array *out, Array *a, Array *b, Array *c, Array *d) {
    REQUIRE((is_array(out, F32) || (loop && is_array(out, BOOL))) && out->flags & WRITABLE && out->ndim <= AXES);
    REQUIRE(count > 0 && count <= OPERANDS && size_of(out) > 1);
    static const Array no_axes;
    const Array *operands[] = {a, b, c, d};
    float numbers[OPERANDS];
    Map m;
    m.loop = loop ? (Loop *)loop : copy_loop, m.operands = count, m.axes = 0, m.size = size_of(out);
    for (int i = 0; i < count; i++) {
        const Array *x = operands[i];
        m.highest[i] = is_array(x, BOOL) ? 1 : is_array(x, U8) ? 255 : 0;
        if (x->type == mg_float) {
            numbers[i] = ((PythonFloat *)x)->value, m.data[i] = (char *)(numbers + i), operands[i] = &no_axes;
            continue;
        }
        if (!(m.highest[i] || is_array(x, F32)) || x->ndim > out->ndim) return DECLINED;
        for (int back = 1; back <= x->ndim; back++)
            if (x->shape[x->ndim - back] != 1 && x->shape[x->ndim - back] != out->shape[out->ndim - back])
                return DECLINED;
        m.data[i] = x->data;
    }
    m.data[count] = out->data;
    // Walk the result in the order of its memory, and merge the axes that every array steps through evenly.
    for (uint64_t done = 0;;) {
        int next = -1;
        for (int axis = 0; axis < out->ndim; axis++)
            if (out->shape[axis] > 1 && !(done >> axis & 1) && (next < 0 || out->strides[axis] < out->strides[next]))
                next = axis;
        if (next < 0) break;
        done |= 1ull << next;
        int merges = m.axes > 0;
        for (int i = 0; i <= count; i++) {
            const Array *x = i < count ? operands[i] : out;
            int axis = next - (out->ndim - x->ndim);
            long stride = m.strides[i][m.axes] = axis < 0 || x->shape[axis] == 1 ? 0 : x->strides[axis];
            merges = merges && stride == m.strides[i][m.axes - 1] * m.shape[m.axes - 1];
        }
        if (merges) m.shape[m.axes - 1] *= out->shape[next];
        else m.shape[m.axes++] = out->shape[next];
    }
    if (m.strides[count][0] != (is_array(out, BOOL) ? 1 : sizeof(float)) || m.shape[0] < 8) return DECLINED;
    return mg_parallel(map_share, &m, pieces(m.size, SHARE), OPERANDS * RUN, (double)m.size * cost);
}

// Sums go through float32 for a short stretch and float64 beyond it, so their error does not grow with the length.
enum { STRETCH = 32, COLUMNS = 128 };
typedef struct { const float *x; float *out; long outer, length, inner, each; } Sum;

static void sum_rows(const void *job, long index, float *scratch) {
    const Sum *s = job;
    for (long row = index * s->each; row < MIN(s->outer, (index + 1) * s->each); row++) {
        const float *x = s->x + row * s->length;
        double total = 0;
        for (long first = 0; first < s->length; first += STRETCH * LANES) {
            float part = 0;
            long end = MIN(s->length, first + STRETCH * LANES);
#pragma omp simd reduction(+ : part)
            for (long i = first; i < end; i++) part += x[i];
            total += part;
        }
        s->out[row] = total;
    }
}

static void sum_columns(const void *job, long index, float *scratch) {
    const Sum *s = job;
    long across = pieces(s->inner, s->each), block = index / across, left = index % across * s->each;
    long n = MIN(s->each, s->inner - left);
    double totals[COLUMNS] = {0};
    for (long first = 0; first < s->length; first += STRETCH) {
        float parts[COLUMNS] = {0};
        for (long row = first; row < MIN(s->length, first + STRETCH); row++)
            for (long j = 0; j < n; j++) parts[j] += s->x[(block * s->length + row) * s->inner + left + j];
        for (long j = 0; j < n; j++) totals[j] += parts[j];
    }
    for (long j = 0; j < n; j++) s->out[block * s->inner + left + j] = totals[j];
}

// (outer, length, inner) to (outer, inner).
KERNEL sum(Array *x, Array *out, long outer, long length, long inner) {
    REQUIRE(outer > 0 && length > 0 && inner > 0);
    REQUIRE(input(x, F32, outer * length * inner) && output(out, F32, outer * inner));
    Sum s = {x->data, out->data, outer, length, inner, inner == 1 ? pieces(SHARE, length) : COLUMNS};
    return mg_parallel(inner == 1 ? sum_rows : sum_columns, &s,
                       inner == 1 ? pieces(outer, s.each) : outer * pieces(inner, s.each), 0, 4. * size_of(x));
}

// target[indices[i]] += values[i]. A negative index counts from the end.
KERNEL add_rows(Array *target, Array *indices, Array *values, long rows, long count, long width) {
    REQUIRE(output(target, F32, rows * width) && input(indices, I64, count) && input(values, F32, count * width));
    const int64_t *index = indices->data;
    for (long i = 0; i < count; i++)
        if (index[i] < -rows || index[i] >= rows) return BAD_INDEX;
    for (long i = 0; i < count; i++) {
        float *row = (float *)target->data + (index[i] < 0 ? index[i] + rows : index[i]) * width;
        for (long j = 0; j < width; j++) row[j] += ((float *)values->data)[i * width + j];
    }
    return OK;
}

// See Backend.random.
static const uint64_t RANDOM_STEP = 0x9E3779B97F4A7C15;
INLINE uint64_t mixed(uint64_t z) {
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}
INLINE float uniform(uint64_t z) { return (int32_t)(mixed(z) >> 40) * 0x1p-24f; }

typedef struct { void *out; const float *x; uint64_t key; long size; char code; float p, scale; } Draw;

static void draw_share(const void *job, long index, float *scratch) {
    const Draw d = *(const Draw *)job;
    long i = index * SHARE, end = MIN(d.size, i + SHARE);
    uint64_t z = d.key + i * RANDOM_STEP;
    if (d.x)
        for (; i < end; i++, z += RANDOM_STEP) ((float *)d.out)[i] = d.x[i] * (uniform(z) >= d.p ? d.scale : 0);
    else if (d.code == F32)
        for (; i < end; i++, z += RANDOM_STEP) ((float *)d.out)[i] = uniform(z);
    else if (d.code == F64)
        for (; i < end; i++, z += RANDOM_STEP) ((double *)d.out)[i] = (int64_t)(mixed(z) >> 11) * 0x1p-53;
    else
        for (; i < end; i++, z += RANDOM_STEP) ((int64_t *)d.out)[i] = mixed(z) >> 1;
}

KERNEL draw(Array *out, uint64_t key, long size) {
    REQUIRE(output(out, F32, size) || output(out, F64, size) || output(out, I64, size));
    Draw d = {out->data, NULL, key, size, out->dtype->code};
    return mg_parallel(draw_share, &d, pieces(size, SHARE), 0, 2 * MEMORY_COST * size);
}

KERNEL dropout(Array *x, Array *out, uint64_t key, long size, double p) {
    REQUIRE(input(x, F32, size) && output(out, F32, size));
    Draw d = {out->data, x->data, key, size, F32, p, 1 / (1 - p)};
    return mg_parallel(draw_share, &d, pieces(size, SHARE), 0, 2 * MEMORY_COST * size);
}
