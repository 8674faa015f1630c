// The heart of every product: a tile of the result that stays in registers.
#pragma once
#include "common.h"

enum { ROWS = 6 };
#if defined(__AVX512F__) || defined(__aarch64__)
enum { WIDEST = 4 };  // vectors in a row of a tile: two panels, with 32 registers
#else
enum { WIDEST = 2 };
#endif

// With only 16 registers, a compiler that loads ahead spills the sums or copies them about, which costs up to a third.
#if defined(__FMA__) && !defined(__AVX512F__)
#define ADD_PRODUCT(sum, a, b) \
    __asm__ volatile(BY_REAL("vfmadd231ps", "vfmadd231pd") " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#else
#define ADD_PRODUCT(sum, a, b) (sum += a * b)
#endif

// out[j][i] = in[i][j] for 8 values of i and 4 of j.
#ifdef WIDE
INLINE void transpose_block(Real *out, Long out_row, const Real *in, Long in_row) {
    for (int top = 0; top < 8; top += 4, out += 4, in += 4 * in_row) {
        Quad t[4];
        for (int i = 0; i < 4; i += 2) {
            Quad one = *(Quad *)(in + i * in_row), other = *(Quad *)(in + (i + 1) * in_row);
            t[i] = SHUFFLE(QuadOrder, one, other, 0, 4, 2, 6), t[i + 1] = SHUFFLE(QuadOrder, one, other, 1, 5, 3, 7);
        }
        for (int j = 0; j < 2; j++) {
            *(Quad *)(out + j * out_row) = SHUFFLE(QuadOrder, t[j], t[j + 2], 0, 1, 4, 5);
            *(Quad *)(out + (j + 2) * out_row) = SHUFFLE(QuadOrder, t[j], t[j + 2], 2, 3, 6, 7);
        }
    }
}
#else
typedef float Octet VECTOR_OF(8);
typedef int32_t OctetOrder VECTOR_OF(8);

// Rows i and i + 4 share a register, so no shuffle crosses halves.
INLINE void transpose_block(Real *out, Long out_row, const Real *in, Long in_row) {
    Octet r[4], t[4];
    for (int i = 0; i < 4; i++) {
        Quad low = *(Quad *)(in + i * in_row), high = *(Quad *)(in + (i + 4) * in_row);
#ifdef __AVX__  // where a compiler may load the eight floats one by one
        __asm__("vinsertf128 $1, %2, %t1, %0" : "=x"(r[i]) : "x"(low), "xm"(high));
#else
        r[i] = (Octet){low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
#endif
    }
    for (int i = 0; i < 4; i += 2) {
        t[i] = SHUFFLE(OctetOrder, r[i], r[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        t[i + 1] = SHUFFLE(OctetOrder, r[i], r[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    for (int i = 0; i < 2; i++) {
        *(Octet *)(out + 2 * i * out_row) = SHUFFLE(OctetOrder, t[i], t[i + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        *(Octet *)(out + (2 * i + 1) * out_row) = SHUFFLE(OctetOrder, t[i], t[i + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
}
#endif

// `rows` rows by `vectors` vectors, both constants, of a product k deep. Element p of a left row is at `columns[p]`
// or, without that table, at `p * column`.
INLINE void sum_products(int rows, int vectors, Long k, const Real **left, Long column, const Long *columns, Panels b,
                         Vector (*sums)[WIDEST]) {
    for (int i = 0; i < rows; i++)
        for (int v = 0; v < vectors; v++) sums[i][v] = splat(0);
#pragma GCC unroll 2
    for (Long p = 0; p < k; p++, b.data += b.row) {
        Vector right[WIDEST];
        for (int v = 0; v < vectors; v++) right[v] = AT(b.data + v / 2 * b.panel + v % 2 * LANES);
        Long at = columns ? columns[p] : p * column;
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++) {
            Vector factor = splat(left[i][at]);
            for (int v = 0; v < vectors; v++) ADD_PRODUCT(sums[i][v], factor, right[v]);
        }
    }
}
