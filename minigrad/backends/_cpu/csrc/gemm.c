// Products on one thread. The right operand is packed into panels that stream from the L2 cache, while a few rows of
// the left stay in L1 and a tile of the result stays in registers.
#include "product.h"

enum { LEFT_BLOCK = 4 * ROWS };

Panels mg_pack(Real *buffer, Matrix b, Long k, Long n) {
    Long whole = b.column == 1 ? n / PANEL * PANEL : 0;
    for (Long top = 0; top < k && whole; top += 8)  // a few rows at a time, so that reads and writes both run on
        for (Long j = 0; j < whole; j += PANEL)
            for (Long p = top; p < MIN(top + 8, k); p++) {
                const Real *in = b.data + p * b.row + j;
                Real *out = buffer + j * k + p * PANEL;
                AT(out) = AT(in), AT(out + LANES) = AT(in + LANES);
            }
    for (Long j = whole; j < n; j += PANEL) {
        Real *out = buffer + j * k;
        Long width = MIN(PANEL, n - j), turned_width = b.row == 1 ? width / 8 * 8 : 0, turned_depth = k / 4 * 4;
        if (width < PANEL) memset(out, 0, k * PANEL * sizeof(Real));
        if (b.column == 1) {
            for (Long p = 0; p < k; p++) copy_row(out + p * PANEL, from(b, p, j).data, width);
            continue;
        }
        for (Long i = 0; i < turned_width; i += 8)
            for (Long p = 0; p < turned_depth; p += 4)
                transpose_block(out + p * PANEL + i, PANEL, from(b, p, j + i).data, b.column);
        for (Long i = 0; i < width; i++)
            for (Long p = i < turned_width ? turned_depth : 0; p < k; p++) out[p * PANEL + i] = *from(b, p, j + i).data;
    }
    return (Panels){buffer, PANEL, k * PANEL};
}

static __attribute__((noinline)) void store_edge(Real (*sums)[PANEL], Long m, Long n, Real *c, Long c_row,
                                                 const Real *start, Long start_row) {
    for (Long i = 0; i < m; i++) {
        for (Long j = 0; start && j < n; j++) sums[i][j] += start[i * start_row + j];
        copy_row(c + i * c_row, sums[i], n);
    }
}

// Up to `rows` rows by `vectors` vectors of the result. Both are constants where it is inlined.
INLINE void tile(int rows, int vectors, Long m, Long n, Long k, Matrix a, Panels b, Real *c, Long c_row,
                 const Real *start, Long start_row) {
    Vector sums[ROWS][WIDEST];
    const Real *left[ROWS];
    for (int i = 0; i < rows; i++) {
        left[i] = a.data + MIN(i, m - 1) * a.row;
        for (int v = 0; v < vectors * LANES; v += 64 / sizeof(Real))
            __builtin_prefetch(c + MIN(i, m - 1) * c_row + v, 1);
    }
    sum_products(rows, vectors, k, left, a.column, NULL, b, sums);
    if (n == vectors * LANES) {
        for (int i = 0; i < rows; i++)
            for (int v = 0; v < vectors && (i < rows - 1 || m == rows); v++) {
                if (start) sums[i][v] += AT(start + i * start_row + v * LANES);
                AT(c + i * c_row + v * LANES) = sums[i][v];
            }
        return;
    }
    Real spilled[ROWS][PANEL];
    for (int i = 0; i < rows; i++)
        for (int v = 0; v < vectors; v++) AT(spilled[i] + v * LANES) = sums[i][v];
    store_edge(spilled, m, n, c, c_row, start, start_row);
}

#define STRIP(name, rows)                                                                                        \
    static __attribute__((noinline)) void name(Long m, Long n, Long k, Matrix a, Panels b, Real *c, Long c_row, \
                                               const Real *start, Long start_row) {                             \
        for (Long j = 0; j < n; j += PANEL, b.data += b.panel) {                                                 \
            const Real *first = start ? start + j : NULL;                                                       \
            if (WIDEST == 4 && n - j >= 2 * PANEL)                                                               \
                tile(rows, WIDEST, m, WIDEST * LANES, k, a, b, c + j, c_row, first, start_row),                  \
                    j += PANEL, b.data += b.panel;                                                               \
            else if (n - j > LANES)                                                                              \
                tile(rows, 2, m, MIN(PANEL, n - j), k, a, b, c + j, c_row, first, start_row);                    \
            else                                                                                                 \
                tile(rows, 1, m, n - j, k, a, b, c + j, c_row, first, start_row);                                \
        }                                                                                                        \
    }
STRIP(strip_of_2, 2)
STRIP(strip_of_4, 4)
STRIP(strip_of_6, 6)

void mg_multiply(Long m, Long n, Long k, Matrix a, Panels b, Real *c, Long c_row, const Real *start, Long start_row) {
    _Alignas(64) Real gathered[GEMM_DEPTH * LEFT_BLOCK];
    // Columns that are far apart would evict each other from L1, so they are gathered first.
    int gather = a.row == 1 && a.column > 64 && n > PANEL;
    for (Long p = 0; p < k; p += GEMM_DEPTH, start = c, start_row = c_row) {
        Long depth = MIN(GEMM_DEPTH, k - p);
        Panels right = {b.data + p * b.row, b.row, b.panel};
        for (Long top = 0; top < m; top += LEFT_BLOCK) {
            Long height = MIN(LEFT_BLOCK, m - top);
            Matrix left = from(a, top, p);
            if (gather) {
                for (Long q = 0; q < depth; q++) {
                    const Real *in = left.data + q * a.column;
                    Real *out = gathered + q * LEFT_BLOCK;
                    __builtin_prefetch(in + LEFT_BLOCK + 8, 0, 2), __builtin_prefetch(in + 2 * LEFT_BLOCK - 1, 0, 2);
                    if (height == LEFT_BLOCK) copy_row(out, in, LEFT_BLOCK);
                    else copy_row(out, in, height);
                }
                left = (Matrix){gathered, 1, LEFT_BLOCK};
            }
            for (Long i = 0, rows; i < height; i += rows) {
                rows = height - i == 8 ? 4 : MIN(ROWS, height - i);  // two rows alone cannot keep the units busy
                (rows > 4 ? strip_of_6 : rows > 2 ? strip_of_4 : strip_of_2)(
                    rows, n, depth, from(left, i, 0), right, c + (top + i) * c_row, c_row,
                    start ? start + (top + i) * start_row : NULL, start_row);
            }
        }
    }
}

void mg_gemm(Long m, Long n, Long k, Matrix a, Matrix b, Real *c, Long c_row, const Real *start, Long start_row,
             Real *scratch) {
    Long depth = MIN(GEMM_DEPTH, round_up(pieces(k, pieces(k, GEMM_DEPTH)), 8));
    for (Long j = 0; j < n; j += GEMM_WIDTH)
        for (Long p = 0; p < k; p += depth) {
            Long width = MIN(GEMM_WIDTH, n - j), part = MIN(depth, k - p);
            Panels right = mg_pack(scratch, from(b, p, j), part, width);
            mg_multiply(m, width, part, from(a, 0, p), right, c + j, c_row, p ? c + j : start ? start + j : NULL,
                        p ? c_row : start_row);
        }
}
