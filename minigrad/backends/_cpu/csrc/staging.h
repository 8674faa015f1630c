// For a kernel that takes halves too. It works on float32 copies of a task's pieces, which stay in the cache.
#pragma once
#include "map.h"

INLINE int is_staged_or_real(Long code) { return code == REAL || (REAL == F32 && is_half(code)); }

// n elements from `first` on: where they lie if they are Reals, and else in `buffer`.
INLINE const Real *as_reals(const void *data, Long code, Long first, Long n, Real *buffer) {
#ifndef WIDE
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
