// Matrix products. The right operand is packed into panels that stream from the L2 cache, while a few rows of the
// left stay in L1 and a tile of the result stays in registers.
#include <stdatomic.h>

#include "common.h"

enum { ROWS = 6, LEFT_BLOCK = 4 * ROWS };
enum { WHOLE_BLOCK = 100 << 10, GOOD_BLOCK = 64 << 10 };  // in floats: most of an L2 cache, and half of it

// With only 16 registers, a compiler that loads ahead has to spill the sums, which costs a third of the speed.
#if defined(__AVX__) && !defined(__AVX512F__)
#define KEEP_IN_REGISTER(x) __asm__ volatile("" : "+x"(x))
#else
#define KEEP_IN_REGISTER(x)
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
            for (int v = 0; v < vectors; v++) {
                sums[i][v] += factor * right[v];
                KEEP_IN_REGISTER(sums[i][v]);
            }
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

typedef struct {
    const Array *a, *b, *out;
    const float *bias;
    long m, n, k, turn, height, width;  // with `turn`, the transposed product, for a result that is stored by columns
    long serial;                        // if not 0, a block of `b` is packed whole, and tasks go down before across
} Product;

static Matrix in_batch(const Product *p, const Array *x, long batch) {
    const float *data = x->data;
    for (int back = 3; back <= p->out->ndim; back++) {
        long size = p->out->shape[p->out->ndim - back], axis = x->ndim - back;
        if (axis >= 0 && x->shape[axis] > 1) data += batch % size * step(x, axis);
        batch /= size;
    }
    Matrix matrix = {data, step(x, x->ndim - 2), step(x, x->ndim - 1)};
    return p->turn ? turned(matrix) : matrix;
}

static void product_block(const void *job, long index, float *scratch) {
    const Product *p = job;
    long across = pieces(p->n, p->width), down = pieces(p->m, p->height), batch = index / across / down;
    long i = index / across % down * p->height, j = index % across * p->width;
    Matrix out = from(in_batch(p, p->out, batch), i, j);
    mg_gemm(MIN(p->height, p->m - i), MIN(p->width, p->n - j), p->k, from(in_batch(p, p->a, batch), i, 0),
            from(in_batch(p, p->b, batch), 0, j), (float *)out.data, out.row, p->bias ? p->bias + j : NULL, 0, scratch);
}

// A thread packs a block of `b` once for all the rows that it takes. So tasks can be small, which spares a slow core.
static void product_rows(const void *job, long index, float *scratch) {
    static _Thread_local struct { long serial, block; Panels panels; } packed;
    const Product *p = job;
    long across = pieces(p->n, p->width), down = pieces(p->m, p->height), block = index / down, batch = block / across;
    long i = index % down * p->height, j = block % across * p->width, width = MIN(p->width, p->n - j);
    if (packed.serial != p->serial || packed.block != block) {
        packed.panels = mg_pack(scratch, from(in_batch(p, p->b, batch), 0, j), p->k, width);
        packed.serial = p->serial, packed.block = block;
    }
    Matrix out = from(in_batch(p, p->out, batch), i, j);
    mg_multiply(MIN(p->height, p->m - i), width, p->k, from(in_batch(p, p->a, batch), i, 0), packed.panels,
                (float *)out.data, out.row, p->bias ? p->bias + j : NULL, 0);
}

static int broadcasts(const Array *x, const Array *out) {
    if (!is_array(x, F32) || x->ndim < 2 || x->ndim > out->ndim) return 0;
    for (int back = 3; back <= x->ndim; back++)
        if (x->shape[x->ndim - back] != 1 && x->shape[x->ndim - back] != out->shape[out->ndim - back]) return 0;
    return 1;
}

// out = a @ b + bias, over broadcast batches. The bias is a row, or None. It declines an `out` with gaps in both rows
// and columns.
KERNEL matmul(Array *a, Array *b, Array *bias, Array *out) {
    REQUIRE(is_array(out, F32) && out->flags & WRITABLE && broadcasts(a, out) && broadcasts(b, out));
    long m = out->shape[out->ndim - 2], n = out->shape[out->ndim - 1], k = a->shape[a->ndim - 1];
    REQUIRE(m && n && k && a->shape[a->ndim - 2] == m && b->shape[b->ndim - 2] == k && b->shape[b->ndim - 1] == n);
    REQUIRE(bias == mg_none || input(bias, F32, n));
    long turn = n > 1 && step(out, out->ndim - 1) != 1;
    if (turn && (bias != mg_none || step(out, out->ndim - 2) != 1)) return DECLINED;
    if (turn) m = n, n = out->shape[out->ndim - 2];
    long batches = size_of(out) / (m * n), down = 1, across = pieces(n, GEMM_WIDTH);
    double work = (double)batches * m * round_up(n, LANES) * (k + 4);
    Product p = {turn ? b : a, turn ? a : b, out, data_or_null(bias), m, n, k, turn};
    if (packed_size(k, MIN(n, 128)) <= WHOLE_BLOCK) {
        static atomic_long products;
        across = pieces(n, MAX(GOOD_BLOCK / k / PANEL * PANEL, 64));
        if (batches == 1 && work >= 4e5 && (across > 1 || n > m)) across = round_up(across, mg_threads);
        p.serial = ++products, p.width = round_up(pieces(n, across), PANEL);
        p.height = LEFT_BLOCK * pieces(1 << 14, k * p.width);
        return mg_parallel(product_rows, &p, batches * pieces(m, p.height) * pieces(n, p.width),
                           packed_size(k, p.width), work);
    }
    // Each cut makes one operand be read again, so cut the longer side, and only until the threads are evenly fed.
    long wanted = work < 2e8 ? mg_threads : 2 * mg_threads;
    for (long count; (count = batches * down * across) < wanted || (count % mg_threads && count < 4 * wanted);) {
        if (m / down > n / across && m / down >= 2 * ROWS) down++;
        else if (n / across >= 2 * PANEL) across++;
        else break;
    }
    p.height = round_up(pieces(m, down), ROWS), p.width = round_up(pieces(n, across), PANEL);
    return mg_parallel(product_block, &p, batches * pieces(m, p.height) * pieces(n, p.width), GEMM_SCRATCH, work);
}
