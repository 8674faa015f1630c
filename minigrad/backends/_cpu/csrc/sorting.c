// The keys that indices are sorted by.
#include "common.h"

enum { SHARE = 1 << 13 };

typedef struct { const float *x; int64_t *keys; Long rows, length, kept, each; int32_t flip; } Ranking;

// An integer that sorts as the float does, with NaN last and both zeros alike, and then by its place.
INLINE int64_t key_of(const float *x, Long place, int32_t flip) {
    int32_t bits;
    memcpy(&bits, x + place, sizeof bits);
    int32_t size = bits & INT32_MAX, rank = size > 0x7F800000 ? INT32_MAX : bits < 0 ? -size : size;
    return (rank ^ flip) * ((int64_t)1 << 32) + place;
}

static void rank_rows(const void *job, Long index, float *scratch) {
    const Ranking r = *(const Ranking *)job;
    for (Long row = index * r.each; row < MIN(r.rows, (index + 1) * r.each); row++) {
        const float *x = r.x + row * r.length;
        int64_t *keys = r.keys + row * r.kept;
        for (Long i = 0; i < r.kept; i++) keys[i] = r.kept < r.length ? INT64_MAX : key_of(x, i, r.flip);
        for (Long i = 0; i < r.length && r.kept < r.length; i++) {
            int64_t key = key_of(x, i, r.flip);
            if (key > keys[r.kept - 1]) continue;
            for (Long j = 0; j < r.kept; j++) {
                int64_t held = keys[j];
                keys[j] = MIN(key, held), key = MAX(key, held);
            }
        }
    }
}

// A key for each element or, if `keys` has shorter rows than `x`, the lowest keys of each row.
KERNEL sort_keys(Array *x, Array *keys, Long descending) {
    REQUIRE(dense(x, F32) && x->ndim && size_of(x) && dense(keys, I64) && keys->ndim && size_of(keys));
    Long length = x->shape[x->ndim - 1], rows = size_of(x) / length, kept = keys->shape[keys->ndim - 1];
    REQUIRE(kept <= length && length <= INT32_MAX && output(keys, I64, rows * kept));
    Ranking r = {x->data, keys->data, rows, length, kept, pieces(SHARE, length), -!!descending};
    return mg_parallel(rank_rows, &r, pieces(rows, r.each), 0, 2 * MEMORY_COST * size_of(x));
}
