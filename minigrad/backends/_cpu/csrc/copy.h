// Copies between any strides.
#pragma once
#include "transpose.h"

INLINE void copy_elements(int item, char *out, Long out_row, Long out_step, const char *in, Long in_row, Long in_step,
                          Long rows, Long n) {
    for (Long row = 0; row < rows; row++, out += out_row * item, in += in_row * item) {
#pragma omp simd
        for (Long j = 0; j < n; j++) {
            if (item == 1) out[j * out_step] = in[j * in_step];
            if (item == 2) ((int16_t *)out)[j * out_step] = ((const int16_t *)in)[j * in_step];
            if (item == 4) ((int32_t *)out)[j * out_step] = ((const int32_t *)in)[j * in_step];
            if (item == 8) ((int64_t *)out)[j * out_step] = ((const int64_t *)in)[j * in_step];
        }
    }
}

// `rows` rows of `n` elements of `item` bytes, which is a constant. The steps are in elements.
INLINE void copy_matrix(int item, char *out, Long out_row, Long out_step, const char *in, Long in_row, Long in_step,
                        Long rows, Long n) {
    if (n < 4) {
        copy_elements(item, out, out_step, out_row, in, in_step, in_row, n, rows);
    } else if (out_step == 1 && in_step == 1) {
        for (Long i = 0; i < rows; i++, out += out_row * item, in += in_row * item)
            if (item < sizeof(Real)) memcpy(out, in, n * item);
            else copy_row((Real *)out, (const Real *)in, n * (item / sizeof(Real)));
    } else if (out_step == 1 && in_step == 0) {  // as constants, these steps vectorise
        copy_elements(item, out, out_row, 1, in, in_row, 0, rows, n);
    } else if (item == sizeof(Real) && out_step == 1 && in_row == 1) {
        transpose((Real *)out, out_row, (const Real *)in, in_step, rows, n);
    } else if (item == sizeof(Real) && in_step == 1 && out_row == 1) {
        transpose((Real *)out, out_step, (const Real *)in, in_row, n, rows);
    } else if (out_step == 1 && in_step == -1) {
        copy_elements(item, out, out_row, 1, in, in_row, -1, rows, n);
    } else if (out_step == 1 && in_step == 2) {
        copy_elements(item, out, out_row, 1, in, in_row, 2, rows, n);
    } else {
        copy_elements(item, out, out_row, out_step, in, in_row, in_step, rows, n);
    }
}
