// Random numbers.
#include "random.h"

enum { SHARE = 1 << 14 };

typedef struct { void *out; uint64_t key; Long size; char code; } Draw;

static void draw_share(const void *job, Long index, float *scratch) {
    const Draw d = *(const Draw *)job;
    Long i = index * SHARE, end = MIN(d.size, i + SHARE);
    uint64_t z = d.key + i * RANDOM_STEP;
    if (d.code == F32)
        for (; i < end; i++, z += RANDOM_STEP) ((float *)d.out)[i] = uniform(z);
    else if (d.code == F64)
        for (; i < end; i++, z += RANDOM_STEP) ((double *)d.out)[i] = wide_uniform(z);
    else
        for (; i < end; i++, z += RANDOM_STEP) ((int64_t *)d.out)[i] = mixed(z) >> 1;
}

KERNEL draw(Array *out, uint64_t key, Long size) {
    REQUIRE(output(out, F32, size) || output(out, F64, size) || output(out, I64, size));
    Draw d = {out->data, key, size, out->code};
    return mg_parallel(draw_share, &d, pieces(size, SHARE), 0, 2 * MEMORY_COST * size);
}

// libm's log and cos do not vectorise. These are good to a few ulp of float64, so they round to the same float32.
INLINE double logarithm(double x) {  // of a normal number, as 2^n (1 + s) / (1 - s) with a small s
    union { double value; uint64_t bits; } split = {x};
    uint64_t exponent = (split.bits + (0x3FF0000000000000 - 0x3FE6A09E667F3BCD)) >> 52;
    split.bits -= (exponent - 1023) << 52;
    double s = (split.value - 1) / (split.value + 1), series = 0;
#pragma GCC unroll 11
    for (int power = 21; power > 0; power -= 2) series = series * (s * s) + 2. / power;
    return ((int32_t)exponent - 1023) * M_LN2 + s * series;
}

INLINE double cosine(double angle) {  // of 0 to 2 pi, as the sine of its distance from the nearer zero
    const double quarter = 0x1.921FB544p0, rest = 6.077100506506192e-11;  // pi / 2, of which the first triples exactly
    double r = angle < M_PI ? quarter - angle + rest : angle - 3 * quarter - 3 * rest, series = 1;
#pragma GCC unroll 10
    for (int power = 21; power > 1; power -= 2) series = 1 - series * (r * r * (1. / (power * (power - 1))));
    return r * series;
}

// See Backend.normal. The angles are stored first, or their product could be fused into the cosine and round otherwise.
static void normal_share(const void *job, Long index, float *scratch) {
    enum { RUN = 512 };
    const Draw d = *(const Draw *)job;
    for (int64_t first = (int64_t)index * SHARE, end = MIN(d.size, first + SHARE); first < end; first += RUN) {
        double shares[RUN], angles[RUN];
        int count = MIN(RUN, end - first);
        uint64_t z = d.key + first * RANDOM_STEP, later = d.size * RANDOM_STEP;
        for (int i = 0; i < count; i++, z += RANDOM_STEP)
            shares[i] = wide_uniform(z), angles[i] = wide_uniform(z + later) * (2 * M_PI);
        float *out = (float *)d.out + first;
        for (int i = 0; i < count; i++) out[i] = sqrt(-2 * logarithm(1 - shares[i])) * cosine(angles[i]);
    }
}

KERNEL normal(Array *out, uint64_t key) {
    REQUIRE(output(out, F32, size_of(out)));
    Draw d = {out->data, key, size_of(out)};
    return mg_parallel(normal_share, &d, pieces(d.size, SHARE), 0, 8 * MEMORY_COST * d.size);
}
