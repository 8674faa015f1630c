// A convolution with one filter for each channel. It writes `out` or, given `grad`, each gradient that is not NULL.
#pragma once
#include "window.h"

typedef struct {
    const Window *window;
    Long images, channels, height, width, code;  // the last is that of the images, which may be halves
    const Real *weight, *bias;
    const void *x, *grad;
    void *out, *grad_x;
    Real *grad_weight;
} Depthwise;

#define mg_depthwise IN_SET(mg_depthwise)
int mg_depthwise(Depthwise d);  // it may decline
