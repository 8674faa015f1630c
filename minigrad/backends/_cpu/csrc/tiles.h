// Products on Intel's AMX, whose registers are tiles of 16 x 16 words. A word holds two bfloat16s or four bytes that
// are summed together. A left tile has a row of words for each row, and a right one a column for each column.
//
// A float32 is the exact sum of three bfloat16s. Of the nine products of two numbers' parts, the three smallest are
// below the rounding of their sum, and are left out. The other six take less time than one product on vectors.
#pragma once
#include "packed.h"

#if defined(__AVX512F__) && !defined(WIDE) && KNOWS_TILES
#define HAS_TILES 1
#include <immintrin.h>

enum { TILE = 1024 };  // bytes
typedef uint32_t Words VECTOR_OF(16);

// A packed strip has, for each 64 bytes of depth and each part, the tiles of its first and its last 16 lines.
INLINE int parts_of(Long code) { return code == F32 ? 3 : 1; }
INLINE Long tile_depth(Long code) { return item_size(code) == 1 ? 64 : 32; }
INLINE Long strip_bytes(Long code, Long k) { return pieces(k, tile_depth(code)) * parts_of(code) * 2 * TILE; }

static void transpose_tile(Words *tile) {
    Words v[16], zipped[16];
    for (int i = 0; i < 16; i++) v[i] = tile[i];
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < 8; i++) {
            zipped[2 * i] = SHUFFLE(Words, v[i], v[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            zipped[2 * i + 1] =
                SHUFFLE(Words, v[i], v[i + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
        }
        for (int i = 0; i < 16; i++) v[i] = zipped[i];
    }
    for (int i = 0; i < 16; i++) tile[i] = v[i];
}

INLINE uint64_t first_bits(Long n) { return n >= 64 ? ~0ull : n > 0 ? (1ull << n) - 1 : 0; }
INLINE Words rounded(Vector x) { return ((Words)x + 0x8000) & 0xFFFF0000; }
INLINE Words paired(Words low, Words high) { return low >> 16 | high; }

// One tile of each part, as the operand lies in memory: with `by_line`, a row of words for each of 16 lines, and else
// a column. Its runs are `apart` bytes from each other. Elements p and p + 16 of a line of float32 share a word.
INLINE void read_tile(int item, int by_line, Words *out, const char *in, Long apart, Long lines, Long depth,
                      __m512i *range) {
    for (int v = 0; v < 16; v++) {
        if (item == 4) {
            uint64_t of_run = v < lines ? first_bits(depth) : 0;
            __mmask16 masks[] = {by_line ? of_run : v < depth ? first_bits(lines) : 0,
                                 by_line ? of_run >> 16 : v + 16 < depth ? first_bits(lines) : 0};
            Vector x[2];
            for (int i = 0; i < 2; i++) {
                x[i] = (Vector)_mm512_maskz_loadu_ps(masks[i], in + v * apart + i * (by_line ? 64 : 16 * apart));
                Words size = (Words)x[i] & INT32_MAX;
                range[0] = _mm512_min_epu32(range[0], (__m512i)(size - 1));
                range[1] = _mm512_max_epu32(range[1], (__m512i)size);
            }
            for (int part = 0; part < 3; part++) {
                Words low = part < 2 ? rounded(x[0]) : (Words)x[0], high = part < 2 ? rounded(x[1]) : (Words)x[1];
                out[32 * part + v] = paired(low, high);
                x[0] -= (Vector)low, x[1] -= (Vector)high;
            }
        } else if (by_line) {
            out[v] = (Words)_mm512_maskz_loadu_epi8(v < lines ? first_bits(depth * item) : 0, in + v * apart);
        } else {
            Words words = {0};
            for (int i = 0, p = v * 4 / item; i < 4 / item; i++, p++) {
                __mmask16 mask = p < depth ? first_bits(lines) : 0;
                __m512i run = item == 2 ? _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, in + p * apart))
                                        : _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(mask, in + p * apart));
                words |= (Words)run << 8 * item * i;
            }
            out[v] = words;
        }
    }
}

INLINE void pack_items(int item, int by_line, char *out, Matrix x, Long lines, Long k, int is_right, __m512i *range) {
    Long code = item == 4 ? F32 : item == 2 ? BF16 : I8, each = tile_depth(code), strip = strip_bytes(code, k);
    Long apart = (by_line ? x.row : x.column) * item, padded = round_up(lines, is_right ? STRIP : 16);
    for (Long outer = 0; outer < (by_line ? padded : k); outer += by_line ? 16 : each)  // in the order of memory
        for (Long inner = 0; inner < (by_line ? k : padded); inner += by_line ? each : 16) {
            Long line = by_line ? outer : inner, p = by_line ? inner : outer;
            Words *tile = (Words *)(out + line / STRIP * strip + strip_bytes(code, p) + line % STRIP / 16 * TILE);
            const char *in = (const char *)part_of(x, code, line, p).data;
            if (line + 16 <= lines && p + each <= k) read_tile(item, by_line, tile, in, apart, 16, each, range);
            else read_tile(item, by_line, tile, in, apart, lines - line, k - p, range);
            for (int part = 0; by_line == is_right && part < parts_of(code); part++) transpose_tile(tile + 32 * part);
        }
}

// Packs the rows of `x`, which are a left operand's rows or a right one's columns, and pads them with zeros.
static Range pack_words(void *out, Matrix x, Long code, Long lines, Long k, int is_right) {
    __m512i range[] = {_mm512_set1_epi32(INT32_MAX), _mm512_setzero_si512()};
#define PACK(item) (x.column == 1 ? pack_items(item, 1, out, x, lines, k, is_right, range) \
                                  : pack_items(item, 0, out, x, lines, k, is_right, range))
    code == F32 ? PACK(4) : code == BF16 ? PACK(2) : PACK(1);
    return (Range){_mm512_reduce_min_epu32(range[0]), _mm512_reduce_max_epu32(range[1])};
}

// Tiles flush subnormal parts and products to zero, and an infinity has no parts. Vectors take over if that could show.
INLINE int splits_well(Range a, Range b) {
    int one = (a.least >> 23) - 127, other = (b.least >> 23) - 127;
    return MIN(one, other) >= -102 && one + other >= -100 && MAX(a.most, b.most) >> 23 < 127 + 56;
}

// Another library may have its own shapes in this thread's tiles before and after.
INLINE void claim_tiles(void) {
    static const struct { uint8_t palette, unused[15]; uint16_t bytes[16]; uint8_t rows[16]; } shapes = {
        1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}
INLINE void release_tiles(void) { __asm__ volatile("tilerelease"); }

// Tiles 0 to 3 hold 32 x 32 sums, 4 and 5 the left operand, and 6 and 7 the right.
#define LOAD_TILE(tile, from) \
    __asm__ volatile("tileloadd (%0,%1), %%tmm" #tile : : "r"(from), "r"((Long)64) : "memory")
#define STORE_TILE(tile, to, row) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1)" : : "r"(to), "r"((row) * (Long)sizeof(float)) : "memory")
#define ADD_BY(instruction, sum, a, b) __asm__ volatile(instruction " %tmm" #b ", %tmm" #a ", %tmm" #sum)
#define ADD_TILES(...)                                                   \
    do {                                                                 \
        if (is_float(kind >> 8)) ADD_BY("tdpbf16ps", __VA_ARGS__);       \
        else if (kind == (I8 << 8 | I8)) ADD_BY("tdpbssd", __VA_ARGS__); \
        else if (kind == (I8 << 8 | U8)) ADD_BY("tdpbsud", __VA_ARGS__); \
        else if (kind == (U8 << 8 | I8)) ADD_BY("tdpbusd", __VA_ARGS__); \
        else ADD_BY("tdpbuud", __VA_ARGS__);                             \
    } while (0)

#define LOAD_LEFT(part) LOAD_TILE(4, a + 2 * part * TILE); LOAD_TILE(5, a + (2 * part + 1) * TILE)
#define LOAD_RIGHT(part) LOAD_TILE(6, b + 2 * part * TILE); LOAD_TILE(7, b + (2 * part + 1) * TILE)
#define ADD_TOP(left) ADD_TILES(0, left, 6); ADD_TILES(1, left, 7)
#define ADD_ALL(step) ADD_TOP(4); ADD_TILES(2, 5, 6); ADD_TILES(3, 5, 7); fetch_tile(b + (6 + step) * TILE)

// While the core's other thread is busy, a load waits for the cache in full.
INLINE void fetch_tile(const char *tile) {
#pragma GCC unroll 16
    for (int i = 0; i < TILE; i += 64) __builtin_prefetch(tile + i);
}

// The operand's next strip, which is fetched during this one's products. It has a run for each of STRIP lines, or else
// for each step of depth.
typedef struct { const char *data; Long apart, deeper; } Ahead;

// The parts' products go from the smallest to the largest, and each changes only one operand.
INLINE void sum_tiles(int kind, int tall, const char *a, const char *b, Long bytes, Ahead next) {
    __asm__ volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
    int splits = kind >> 8 == F32, each = (splits ? 6 : 2) * TILE;
    for (const char *end = a + bytes; a < end; a += each, b += each) {
        for (int i = 0; i < 8 && next.data; i++)
            for (int j = 0; j <= splits; j++) __builtin_prefetch(next.data + i * next.apart + 64 * j, 0, 2);
        if (next.data) next.data += next.deeper;
        if (splits && tall) {
            LOAD_LEFT(0); LOAD_RIGHT(2); ADD_ALL(0);
            LOAD_RIGHT(1); ADD_ALL(1);
            LOAD_LEFT(1); ADD_ALL(2);
            LOAD_RIGHT(0); ADD_ALL(3);
            LOAD_LEFT(2); ADD_ALL(4);
            LOAD_LEFT(0); ADD_ALL(5);
        } else if (splits) {  // with half the sums, there is room for every part of the left
            LOAD_TILE(4, a); LOAD_TILE(5, a + 2 * TILE); LOAD_TILE(3, a + 4 * TILE);
            LOAD_RIGHT(2); ADD_TOP(4);
            LOAD_RIGHT(1); ADD_TOP(5); ADD_TOP(4);
            LOAD_RIGHT(0); ADD_TOP(3); ADD_TOP(5); ADD_TOP(4);
        } else {
            LOAD_TILE(4, a); LOAD_RIGHT(0); ADD_TOP(4);
            if (!tall) continue;
            LOAD_TILE(5, a + TILE); ADD_TILES(2, 5, 6); ADD_TILES(3, 5, 7);
        }
    }
}

// c = sums + start, for up to 32 x 32 of them.
static void add_start(int of_bytes, const float *sums, Long m, Long n, float *c, Long c_row, const float *start,
                      Long start_row) {
    uint64_t mask = first_bits(n);
    for (Long i = 0; i < m; i++)
        for (int j = 0; j < STRIP; j += 16) {
            Vector sum = AT(sums + i * STRIP + j), first = {0};
            if (start) first = (Vector)_mm512_maskz_loadu_ps(mask >> j, start + i * start_row + j);
            if (of_bytes) sum = (Vector)((Words)sum + (Words)first);
            else sum += first;
            _mm512_mask_storeu_ps(c + i * c_row + j, mask >> j, (__m512)sum);
        }
}

// `following` is the next strip of the left operand, if it has data.
static void multiply_tiles(const Packed *b, Long m, const char *left, const char *right, float *c, Long c_row,
                           const float *start, Long start_row, Matrix following) {
    _Alignas(64) float sums[STRIP * STRIP];
    Long bytes = strip_bytes(b->code, b->k), kind = b->left_code << 8 | b->code, item = item_size(b->code);
    Long apart = (following.column == 1 ? following.row : following.column) * item;
    for (Long j = 0; j < b->n; j += STRIP, right += bytes) {
        Ahead next = {NULL, apart, following.column * tile_depth(b->code) * item};
        if (following.data && j < 4 * STRIP) next.data = (const char *)following.data + j / 4 * apart;
        for (Long i = 0; i < 2 * m; i++) __builtin_prefetch(c + i / 2 * c_row + j + i % 2 * 16, 1);
        if (b->code == F32) sum_tiles(F32 << 8, m > 16, left, right, bytes, next);
        else if (b->code == BF16) sum_tiles(BF16 << 8, m > 16, left, right, bytes, next);
        else sum_tiles(kind, m > 16, left, right, bytes, next);
        int direct = !start && m == STRIP && j + STRIP <= b->n;
        float *to = direct ? c + j : sums;
        Long row = direct ? c_row : STRIP;
        STORE_TILE(0, to, row);
        STORE_TILE(1, to + 16, row);
        if (m > 16) STORE_TILE(2, to + 16 * row, row);
        if (m > 16) STORE_TILE(3, to + 16 * row + 16, row);
        if (direct) continue;
        add_start(!is_float(b->code), sums, m, b->n - j, c + j, c_row, start ? start + j : NULL, start_row);
    }
}
#else
#define HAS_TILES 0
#endif
