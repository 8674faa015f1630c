// Random numbers, and dropout.
#include "common.h"

enum { SHARE = 1 << 14 };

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
