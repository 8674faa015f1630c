// Plans a walk over broadcast operands with any strides, which map.c then takes.
#pragma once
#include <stdlib.h>

#include "common.h"

enum { OPERANDS = 4, RUN = 512, MAP_SHARE = 1 << 14, LONG_ROW = 128 };

// A walk over broadcast operands. Its axes go from the fastest to the slowest, and the result comes last.
typedef struct {
    Primitive *loop;
    int operands, axes;
    Long size, shape[MOST_AXES], strides[MOST_AXES][OPERANDS + 1];
    char *data[OPERANDS + 1];
    int items[OPERANDS + 1];         // the bytes of an element
    Primitive *casts[OPERANDS + 1];  // to the loop's dtype or, for the result, from it. NULL if they are the same.
} Map;

// The build writes this. It gives NULL for a cast that C leaves undefined, or would round twice.
#define mg_cast IN_SET(mg_cast)
Primitive *mg_cast(Long from, Long to);

// Makes an array operand i, and grows the shape to fit it. Says whether it broadcasts.
static int join(Map *m, int i, const Array *x) {
    for (; m->axes < x->ndim; m->axes++) m->shape[m->axes] = 1, memset(m->strides[m->axes], 0, sizeof *m->strides);
    for (int axis = 0; axis < x->ndim; axis++) {
        Long n = x->shape[x->ndim - 1 - axis];
        if (n == 1) continue;
        if (m->shape[axis] != 1 && m->shape[axis] != n) return 0;
        m->shape[axis] = n, m->strides[axis][i] = x->strides[x->ndim - 1 - axis];
    }
    m->data[i] = x->data;
    return 1;
}

// Says whether we can take these operands.
static int read_operands(Map *m, Array **operands, Long count) {
    m->operands = count, m->axes = 0, m->size = 1;
    memset(m->casts, 0, sizeof m->casts);
    for (int i = 0; i < count; i++)
        if (!(m->items[i] = item_size(operands[i]->code)) || !join(m, i, operands[i])) return 0;
    for (int axis = 0; axis < m->axes; axis++)
        if (__builtin_mul_overflow(m->size, m->shape[axis], &m->size)) return 0;
    return m->size > 0;
}

// The axes from the fastest to the slowest, as the operands from `first` to before `end` have them in memory. This is
// NumPy's rule, so that a view that works on its result works on ours: axes change places only if no operand objects.
static void order_axes(const Map *m, int first, int end, int *order) {
    for (int axis = 0; axis < m->axes; axis++) {
        int place = axis;
        for (int earlier = axis - 1, against = 0; earlier >= 0 && !against; earlier--) {
            int wanted = 0;
            for (int i = first; i < end; i++) {
                Long own = llabs(m->strides[axis][i]), other = llabs(m->strides[order[earlier]][i]);
                if (own && other) wanted |= own < other, against |= own >= other;
            }
            if (wanted && !against) place = earlier;
        }
        for (int i = axis; i > place; i--) order[i] = order[i - 1];
        order[place] = axis;
    }
}

// The same walk with its axes in this order, and those merged that every array steps through evenly. Two stay at least.
static void merge_axes(const Map *m, const int *order, Map *merged) {
    merged->operands = m->operands, merged->size = m->size;
    memcpy(merged->data, m->data, sizeof m->data), memcpy(merged->items, m->items, sizeof m->items);
    memcpy(merged->casts, m->casts, sizeof m->casts);
    int last = -1;
    for (const int *axis = order; axis < order + m->axes; axis++) {
        if (m->shape[*axis] == 1) continue;
        int merges = last >= 0;
        for (int i = 0; merges && i <= m->operands; i++)
            merges = m->strides[*axis][i] == merged->strides[last][i] * merged->shape[last];
        if (!merges) merged->shape[++last] = 1, memcpy(merged->strides[last], m->strides[*axis], sizeof *m->strides);
        merged->shape[last] *= m->shape[*axis];
    }
    while (last < 1) merged->shape[++last] = 1, memset(merged->strides[last], 0, sizeof *m->strides);
    merged->axes = last + 1;
}
