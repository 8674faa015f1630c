// The transpose of a matrix of Reals.
#pragma once
#include "product.h"

// out[j][i] = in[i][j] for j below `rows` and i below n. The last blocks overlap those before them.
static __attribute__((noinline, unused)) void transpose(Real *out, Long out_row, const Real *in, Long in_row, Long rows,
                                                        Long n) {
    if (rows < 4 || n < 8) {
        for (Long j = 0; j < rows; j++)
            for (Long i = 0; i < n; i++) out[j * out_row + i] = in[i * in_row + j];
        return;
    }
    for (Long top = 0; top < rows; top += 8)
        for (Long left = 0; left < n; left += 8)
            for (Long row = top, i = MIN(left, n - 8); row < MIN(rows, top + 8); row += 4) {
                Long j = MIN(row, rows - 4);
                transpose_block(out + j * out_row + i, out_row, in + i * in_row + j, in_row);
            }
}
