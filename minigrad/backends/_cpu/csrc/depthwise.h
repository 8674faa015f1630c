// A convolution with one filter for each channel. It writes `out` or, given `grad`, each gradient that is not NULL.
#pragma once
#include "window.h"

typedef struct {
    const Window *window;
    Long images, channels, height, width;
    const Real *x, *weight, *bias, *grad;
    Real *out, *grad_x, *grad_weight;
} Depthwise;

#define mg_depthwise IN_SET(mg_depthwise)
int mg_depthwise(Depthwise d);  // it may decline
