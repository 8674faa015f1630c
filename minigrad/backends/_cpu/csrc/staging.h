// For a kernel that takes halves too. It works on float32 copies of a task's pieces, which stay in the cache.
#pragma once
#include "map.h"

INLINE int is_staged_or_real(Long code) { return code == REAL || (REAL == F32 && is_half(code)); }

#ifndef WIDE
INLINE Vector widened_vector(const uint16_t *bfloat16s) {
    typedef uint16_t Halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
    typedef uint32_t Words VECTOR_OF(LANES);
    Words words;
#ifdef __AVX2__  // where gcc would take it in two pieces
    __asm__("vpmovzxwd %1, %0" : "=v"(words) : "m"(*(const Halves *)bfloat16s));
#else
    for (int i = 0; i < LANES; i++) words[i] = (*(const Halves *)bfloat16s)[i];
#endif
    return (Vector)(words << 16);
}
#endif

// n elements from `first` on: where they lie if they are Reals, and else in `buffer`.
INLINE const Real *as_reals(const void *data, Long code, Long first, Long n, Real *buffer) {
#ifndef WIDE
    if (code == BF16 && n >= LANES) {  // which takes less than a call would
        for (Long i = 0; i < n; i += LANES) {
            Long at = MIN(i, n - LANES);
            AT(buffer + at) = widened_vector((const uint16_t *)data + first + at);
        }
        return buffer;
    }
    if (code != REAL) return mg_cast(code, REAL)(n, buffer, (const uint16_t *)data + first, NULL, NULL, NULL), buffer;
#endif
    return (const Real *)data + first;
}

// `rows` runs of n elements that are `apart` from each other, in the same way.
INLINE Matrix as_real_rows(const void *data, Long code, Long first, Long apart, Long rows, Long n, Real *buffer) {
    if (code == REAL) return (Matrix){(const Real *)data + first, apart, 1};
    if (apart == n) as_reals(data, code, first, rows * n, buffer);
    for (Long i = 0; apart != n && i < rows; i++) as_reals(data, code, first + i * apart, n, buffer + i * n);
    return (Matrix){buffer, n, 1};
}

// Where to compute the elements from `first` on. `store_reals` then puts them in their place, unless they are there.
INLINE Real *room_for(void *data, Long code, Long first, Real *buffer) {
    return code == REAL ? (Real *)data + first : buffer;
}

INLINE void store_reals(void *data, Long code, Long first, Long n, const Real *values) {
#ifndef WIDE
    if (code != REAL) return mg_cast(REAL, code)(n, (uint16_t *)data + first, values, NULL, NULL, NULL);
#endif
    if (values != (Real *)data + first) copy_row((Real *)data + first, values, n);
}
