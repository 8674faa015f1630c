// Whether a planned update may take some arrays.
#include <stdlib.h>

#include "common.h"

typedef struct { uintptr_t start, end; int is_written; } Span;

static int by_start(const void *a, const void *b) {
    uintptr_t one = ((const Span *)a)->start, other = ((const Span *)b)->start;
    return (one > other) - (one < other);
}

// Declines unless each of the first `written` arrays is writable, and has no other array within its span.
KERNEL are_apart(List *arrays, Long written) {
    Span *spans = malloc(arrays->length * sizeof(Span) + 1);
    if (!spans) return NO_MEMORY;
    Long count = 0;
    int status = OK;
    for (Long i = 0; i < arrays->length; i++) {
        const Array *x = arrays->items[i];
        if (!x->data || (i < written && !(x->flags & WRITABLE))) status = DECLINED;
        Span span = {(uintptr_t)x->data, (uintptr_t)x->data + 1, i < written};  // elements are aligned
        for (Long axis = 0; axis < x->ndim; axis++)
            *(x->strides[axis] < 0 ? &span.start : &span.end) += (x->shape[axis] - 1) * x->strides[axis];
        if (size_of(x)) spans[count++] = span;
    }
    qsort(spans, count, sizeof(Span), by_start);
    uintptr_t end = 0, written_end = 0;
    for (const Span *s = spans; s < spans + count; s++) {
        if (s->start < (s->is_written ? end : written_end)) status = DECLINED;
        end = MAX(end, s->end);
        if (s->is_written) written_end = MAX(written_end, s->end);
    }
    free(spans);
    return status;
}
