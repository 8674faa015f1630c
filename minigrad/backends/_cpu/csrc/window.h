// What convolution and pooling share.
#pragma once
#include "common.h"

typedef struct { Long size[2], stride[2], padding[2], dilation[2], out[2]; } Window;  // as in _interface.py

// The size of equal pieces that are no larger than `most`.
INLINE Long evenly(Long total, Long most) { return pieces(total, pieces(total, MAX(most, 1))); }

// Whether these are a window and some NCHW images.
INLINE int slides_over(const Array *window, const Array *x) {
    if (!(x->flags & CONTIGUOUS) || x->ndim != 4 || !size_of(x) || !input(window, I64, 10)) return 0;
    const Window *w = window->data;
    for (int i = 0; i < 2; i++)
        if (w->size[i] < 1 || w->stride[i] < 1 || w->padding[i] < 0 || w->dilation[i] < 1 || w->out[i] < 1) return 0;
    return 1;
}

// Every second float. These read nothing past the last that they give.
INLINE Quad four_evens(const Real *in) { return SHUFFLE(QuadOrder, *(Quad *)in, *(Quad *)(in + 3), 0, 2, 5, 7); }
INLINE Vector evens(const Real *in) {
#if LANES == 16
    return SHUFFLE(Mask, AT(in), AT(in + LANES - 1), 0, 2, 4, 6, 8, 10, 12, 14, 17, 19, 21, 23, 25, 27, 29, 31);
#elif LANES == 8
    return SHUFFLE(Mask, AT(in), AT(in + LANES - 1), 0, 2, 4, 6, 9, 11, 13, 15);
#elif LANES == 4
    return four_evens(in);
#else
    return (Vector){in[0], in[2]};
#endif
}
