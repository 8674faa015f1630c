// Products on one thread. The right operand is packed into panels that stream from the L2 cache, while a few rows of
// the left stay in L1 and a tile of the result stays in registers.
#include "common.h"

enum { ROWS = 6, LEFT_BLOCK = 4 * ROWS };

// With only 16 registers, a compiler that loads ahead spills the sums or copies them about, which costs up to a third.
#if defined(__FMA__) && LANES == 8
#define ADD_PRODUCT(sum, a, b) __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#else
#define ADD_PRODUCT(sum, a, b) (sum += a * b)
#endif

typedef float Octet __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t OctetOrder __attribute__((vector_size(32)));

// out[j][i] = in[i][j] for 8 values of i and 4 of j. Rows i and i + 4 share a register, so no shuffle crosses halves.
INLINE void transpose_block(float *out, long out_row, const float *in, long in_row) {
    Octet r[4], t[4];
    for (int i = 0; i < 4; i++) {
        Quad low = *(Quad *)(in + i * in_row), high = *(Quad *)(in + (i + 4) * in_row);
        r[i] = (Octet){low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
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

Panels mg_pack(float *buffer, Matrix b, long k, long n) {
    long whole = b.column == 1 ? n / PANEL * PANEL : 0;
    for (long top = 0; top < k && whole; top += 8)  // a few rows at a time, so that reads and writes both run on
        for (long j = 0; j < whole; j += PANEL)
            for (long p = top; p < MIN(top + 8, k); p++) {
                const float *in = b.data + p * b.row + j;
                float *out = buffer + j * k + p * PANEL;
                AT(out) = AT(in), AT(out + LANES) = AT(in + LANES);
            }
    for (long j = whole; j < n; j += PANEL) {
        float *out = buffer + j * k;
        long width = MIN(PANEL, n - j), turned_width = b.row == 1 ? width / 8 * 8 : 0, turned_depth = k / 4 * 4;
        if (width < PANEL) memset(out, 0, k * PANEL * sizeof(float));
        if (b.column == 1) {
            for (long p = 0; p < k; p++) copy_row(out + p * PANEL, from(b, p, j).data, width);
            continue;
        }
        for (long i = 0; i < turned_width; i += 8)
            for (long p = 0; p < turned_depth; p += 4)
                transpose_block(out + p * PANEL + i, PANEL, from(b, p, j + i).data, b.column);
        for (long i = 0; i < width; i++)
            for (long p = i < turned_width ? turned_depth : 0; p < k; p++) out[p * PANEL + i] = *from(b, p, j + i).data;
    }
    return (Panels){buffer, PANEL, k * PANEL};
}

static __attribute__((noinline)) void store_edge(float (*sums)[PANEL], long m, long n, float *c, long c_row,
                                                 const float *start, long start_row) {
    for (long i = 0; i < m; i++) {
        for (long j = 0; start && j < n; j++) sums[i][j] += start[i * start_row + j];
        copy_row(c + i * c_row, sums[i], n);
    }
}

// Up to `rows` rows by `vectors` vectors of the result. Both are constants where it is inlined.
INLINE void tile(int rows, int vectors, long m, long n, long k, Matrix a, const float *b, long b_row, float *c,
                 long c_row, const float *start, long start_row) {
    Vector sums[ROWS][2];
    const float *left[ROWS];
    for (int i = 0; i < rows; i++) {
        left[i] = a.data + MIN(i, m - 1) * a.row;
        sums[i][0] = sums[i][1] = splat(0);
        __builtin_prefetch(c + MIN(i, m - 1) * c_row, 1);
    }
#pragma GCC unroll 2
    for (long p = 0, at = 0; p < k; p++, at += a.column, b += b_row) {
        Vector right[2] = {AT(b), AT(b + (vectors - 1) * LANES)};
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++) {
            Vector factor = splat(left[i][at]);
            for (int v = 0; v < vectors; v++) ADD_PRODUCT(sums[i][v], factor, right[v]);
        }
    }
    if (n == vectors * LANES) {
        for (int i = 0; i < rows; i++)
            for (int v = 0; v < vectors && (i < rows - 1 || m == rows); v++) {
                if (start) sums[i][v] += AT(start + i * start_row + v * LANES);
                AT(c + i * c_row + v * LANES) = sums[i][v];
            }
        return;
    }
    float spilled[ROWS][PANEL];
    for (int i = 0; i < rows; i++)
        for (int v = 0; v < vectors; v++) AT(spilled[i] + v * LANES) = sums[i][v];
    store_edge(spilled, m, n, c, c_row, start, start_row);
}

#define STRIP(name, rows)                                                                                        \
    static __attribute__((noinline)) void name(long m, long n, long k, Matrix a, Panels b, float *c, long c_row, \
                                               const float *start, long start_row) {                             \
        for (long j = 0; j < n; j += PANEL, b.data += b.panel) {                                                 \
            const float *first = start ? start + j : NULL;                                                       \
            if (n - j > LANES)                                                                                   \
                tile(rows, 2, m, MIN(PANEL, n - j), k, a, b.data, b.row, c + j, c_row, first, start_row);        \
            else                                                                                                 \
                tile(rows, 1, m, n - j, k, a, b.data, b.row, c + j, c_row, first, start_row);                    \
        }                                                                                                        \
    }
STRIP(strip_of_2, 2)
STRIP(strip_of_4, 4)
STRIP(strip_of_6, 6)

void mg_multiply(long m, long n, long k, Matrix a, Panels b, float *c, long c_row, const float *start, long start_row) {
    _Alignas(64) float gathered[GEMM_DEPTH * LEFT_BLOCK];
    // Columns that are far apart would evict each other from L1, so they are gathered first.
    int gather = a.row == 1 && a.column > 64 && n > PANEL;
    for (long p = 0; p < k; p += GEMM_DEPTH, start = c, start_row = c_row) {
        long depth = MIN(GEMM_DEPTH, k - p);
        Panels right = {b.data + p * b.row, b.row, b.panel};
        for (long top = 0; top < m; top += LEFT_BLOCK) {
            long height = MIN(LEFT_BLOCK, m - top);
            Matrix left = from(a, top, p);
            if (gather) {
                for (long q = 0; q < depth; q++) {
                    const float *in = left.data + q * a.column;
                    float *out = gathered + q * LEFT_BLOCK;
                    __builtin_prefetch(in + LEFT_BLOCK + 8, 0, 2), __builtin_prefetch(in + 2 * LEFT_BLOCK - 1, 0, 2);
                    if (height == LEFT_BLOCK)
                        for (int i = 0; i < LEFT_BLOCK; i += 8) *(Octet *)(out + i) = *(Octet *)(in + i);
                    else
                        copy_row(out, in, height);
                }
                left = (Matrix){gathered, 1, LEFT_BLOCK};
            }
            for (long i = 0, rows; i < height; i += rows) {
                rows = height - i == 8 ? 4 : MIN(ROWS, height - i);  // two rows alone cannot keep the units busy
                (rows > 4 ? strip_of_6 : rows > 2 ? strip_of_4 : strip_of_2)(
                    rows, n, depth, from(left, i, 0), right, c + (top + i) * c_row, c_row,
                    start ? start + (top + i) * start_row : NULL, start_row);
            }
        }
    }
}

void mg_gemm(long m, long n, long k, Matrix a, Matrix b, float *c, long c_row, const float *start, long start_row,
             float *scratch) {
    long depth = MIN(GEMM_DEPTH, round_up(pieces(k, pieces(k, GEMM_DEPTH)), 8));
    for (long j = 0; j < n; j += GEMM_WIDTH)
        for (long p = 0; p < k; p += depth) {
            long width = MIN(GEMM_WIDTH, n - j), part = MIN(depth, k - p);
            Panels right = mg_pack(scratch, from(b, p, j), part, width);
            mg_multiply(m, width, part, from(a, 0, p), right, c + j, c_row, p ? c + j : start ? start + j : NULL,
                        p ? c_row : start_row);
        }
}
