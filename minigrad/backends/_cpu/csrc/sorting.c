// The keys that indices are sorted by. A key is an integer with an element's rank above its place in the row.
#include <stdlib.h>

#include "common.h"

enum { SHARE = 1 << 13, MOST_PICKED = 32, CHUNK = 16 };

typedef struct { const void *x; int64_t *keys; Long code, rows, length, kept, each, flip, bits; } Ranking;

// An integer that sorts as the element does, with NaN last and both zeros alike.
INLINE int64_t rank_of(const Ranking *r, int code, Long at) {
    if (code == I64) return ((const int64_t *)r->x)[at] ^ r->flip;
    if (code == F32) {
        int32_t bits = ((const int32_t *)r->x)[at], size = bits & INT32_MAX;
        return (size > 0x7F800000 ? INT32_MAX : bits < 0 ? -size : size) ^ (int32_t)r->flip;
    }
    int64_t bits = ((const int64_t *)r->x)[at], size = bits & INT64_MAX;
    return (size > 0x7FF0000000000000 ? INT64_MAX : bits < 0 ? -size : size) ^ r->flip;
}

// The lowest rank of a row, and how many low bits the distance from it must drop to leave room for the place.
INLINE int64_t lowest_rank(const Ranking *r, int code, Long start, int *dropped) {
    int64_t low = INT64_MAX, high = INT64_MIN;
    if (code == F32) return *dropped = 0, INT32_MIN;
    for (Long i = start; i < start + r->length; i++) {
        int64_t rank = rank_of(r, code, i);
        low = MIN(low, rank), high = MAX(high, rank);
    }
    *dropped = MAX(0, 1 + r->bits - __builtin_clzll(((uint64_t)high - low) | 1));
    return low;
}

// A rank that at least `kept` elements of a row do not exceed, and few others: it is among the lowest of each lane.
INLINE int64_t first_bar(const Ranking *r, int code, Long start) {
    int64_t lowest[MOST_PICKED], bar = INT64_MAX;
    if (r->length < 4 * MOST_PICKED) return bar;
    for (Long j = 0; j < MOST_PICKED; j++) lowest[j] = INT64_MAX;
    for (Long first = 0; first + MOST_PICKED <= r->length; first += MOST_PICKED)
#pragma omp simd
        for (Long j = 0; j < MOST_PICKED; j++) lowest[j] = MIN(lowest[j], rank_of(r, code, start + first + j));
    for (Long i = 0; i < MOST_PICKED; i++) {
        Long within = 0;
#pragma omp simd reduction(+ : within)
        for (Long j = 0; j < MOST_PICKED; j++) within += lowest[j] <= lowest[i];
        bar = MIN(bar, within >= r->kept ? lowest[i] : INT64_MAX);
    }
    return bar;
}

// The places of the few lowest, in order. Most chunks have none within the bar, which falls as they are found.
INLINE void pick_row(const Ranking *r, int code, Long start, int64_t *places) {
    int64_t ranks[MOST_PICKED], bar = first_bar(r, code, start);
    for (Long first = 0, held = 0; first < r->length; first += CHUNK) {
        uint32_t within = 0, n = MIN(CHUNK, r->length - first);
        if (n < CHUNK) within = (1 << n) - 1;
        else
#pragma omp simd reduction(| : within)
            for (uint32_t i = 0; i < CHUNK; i++) within |= (uint32_t)(rank_of(r, code, start + first + i) <= bar) << i;
        for (; within; within &= within - 1) {
            Long i = first + __builtin_ctz(within);
            int64_t rank = rank_of(r, code, start + i);
            if (held == r->kept && rank >= ranks[held - 1]) continue;
            Long j = held < r->kept ? held++ : held - 1;
            for (; j && ranks[j - 1] > rank; j--) ranks[j] = ranks[j - 1], places[j] = places[j - 1];
            ranks[j] = rank, places[j] = i;
            if (held == r->kept) bar = MIN(bar, ranks[held - 1]);
        }
    }
}

static int compare(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

// Keys that tie only since bits were dropped are sorted again by those bits. Then only the places are left.
INLINE void finish_row(const Ranking *r, int code, Long start, int64_t *keys) {
    int dropped;
    uint64_t low = lowest_rank(r, code, start, &dropped), place_bits = ((uint64_t)1 << r->bits) - 1;
    for (Long first = 0, end; dropped && first < r->length; first = end) {
        for (end = first + 1; end < r->length && keys[end] >> r->bits == keys[first] >> r->bits;) end++;
        int in_order = 1;
        for (Long i = first; i < end && end - first > 1; i++) {
            uint64_t place = MIN(keys[i] & place_bits, r->length - 1);
            keys[i] = (rank_of(r, code, start + place) - low) << (64 - dropped) >> 1 | place;
            in_order &= i == first || keys[i - 1] < keys[i];
        }
        if (!in_order) qsort(keys + first, end - first, sizeof *keys, compare);
    }
    for (Long i = 0; i < r->length; i++) keys[i] &= place_bits;
}

INLINE void rank_rows(const Ranking *r, int code, Long index, int finishing) {
    for (Long row = index * r->each; row < MIN(r->rows, (index + 1) * r->each); row++) {
        int64_t *keys = r->keys + row * r->kept;
        Long start = row * r->length;
        if (r->kept < r->length) {
            pick_row(r, code, start, keys);
        } else if (finishing) {
            finish_row(r, code, start, keys);
        } else {
            int dropped;
            uint64_t low = lowest_rank(r, code, start, &dropped);
            for (Long i = 0; i < r->length; i++)
                keys[i] = (rank_of(r, code, start + i) - low) >> dropped << r->bits | i;
        }
    }
}

typedef struct { Ranking ranking; int finishing; } Pass;

static void rank_share(const void *job, Long index, float *scratch) {
    const Pass p = *(const Pass *)job;
    if (p.ranking.code == F32) rank_rows(&p.ranking, F32, index, p.finishing);
    else if (p.ranking.code == F64) rank_rows(&p.ranking, F64, index, p.finishing);
    else rank_rows(&p.ranking, I64, index, p.finishing);
}

// If `keys` has shorter rows than `x`, it gets the places of the lowest few of each row. Otherwise it gets a key for
// each element; and once the caller has sorted those, a second call that is `finishing` turns them into places.
KERNEL sort_keys(Array *x, Array *keys, Long descending, Long finishing) {
    REQUIRE((dense(x, F32) || dense(x, F64) || dense(x, I64)) && x->ndim && size_of(x));
    REQUIRE(dense(keys, I64) && keys->ndim && size_of(keys));
    Long length = x->shape[x->ndim - 1], rows = size_of(x) / length, kept = keys->shape[keys->ndim - 1];
    REQUIRE((kept == length || kept <= MIN(length, MOST_PICKED)) && length <= INT32_MAX);
    REQUIRE(output(keys, I64, rows * kept));
    Long each = pieces(SHARE, length), bits = 64 - __builtin_clzll((length - 1) | 1);
    Pass p = {{x->data, keys->data, x->code, rows, length, kept, each, -!!descending, bits}, finishing};
    return mg_parallel(rank_share, &p, pieces(rows, each), 0, 2 * MEMORY_COST * size_of(x));
}
