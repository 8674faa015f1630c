// Means, from sums that may have overflowed.
#include "common.h"

// The mean of the terms of one total, which are first made too small for any sum of them to overflow.
static Real mean_with_headroom(const Array *x, Long axes, Long total, Long count) {
    double sum = 0;
    for (Long term = 0; term < count; term++) {
        Long at = 0, places[] = {total, term};
        for (int axis = x->ndim - 1; axis >= 0; axis--) {
            Long *place = &places[axes >> axis & 1];
            at += *place % x->shape[axis] * step(x, axis), *place /= x->shape[axis];
        }
        sum += ((const Real *)x->data)[at] * 0x1p-40;
        if (sum != sum) break;
    }
    return sum / (count * 0x1p-40);
}

// `totals` are the sums of `x` over the axes whose bits are set in `axes`. `out` may be `totals`.
KERNEL divide_totals(Array *x, Array *totals, Array *out, Long axes) {
    REQUIRE(is_array(x, REAL) && size_of(x));
    Long count = 1;
    for (int axis = 0; axis < x->ndim; axis++) count *= axes >> axis & 1 ? x->shape[axis] : 1;
    Long size = size_of(x) / count;
    REQUIRE(input(totals, REAL, size) && output(out, REAL, size));
    const Real *sums = totals->data;
    Real *means = out->data;
    RealBits failed = 0;
#pragma omp simd reduction(| : failed)
    for (Long i = 0; i < size; i++) failed |= sums[i] - sums[i] != 0, means[i] = sums[i] / (Real)count;
    for (Long i = 0; failed && i < size; i++)
        if (means[i] - means[i] != 0) means[i] = mean_with_headroom(x, axes, i, count);
    return OK;
}
