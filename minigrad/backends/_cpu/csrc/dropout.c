// Dropout, which draws its mask as it goes.
#include "random.h"

enum { SHARE = 1 << 14 };

typedef struct { const Real *x; Real *out, scale; uint64_t key; Long size; float p; } Dropout;

static void drop_share(const void *job, Long index, Real *scratch) {
    const Dropout d = *(const Dropout *)job;
    Long i = index * SHARE, end = MIN(d.size, i + SHARE);
    for (uint64_t z = d.key + i * RANDOM_STEP; i < end; i++, z += RANDOM_STEP)
        d.out[i] = d.x[i] * (uniform(z) >= d.p ? d.scale : 0);
}

KERNEL dropout(Array *x, Array *out, uint64_t key, Long size, double p) {
    REQUIRE(input(x, REAL, size) && output(out, REAL, size));
    Dropout d = {x->data, out->data, 1 / (1 - p), key, size, p};
    return mg_parallel(drop_share, &d, pieces(size, SHARE), 0, 2 * MEMORY_COST * size);
}
