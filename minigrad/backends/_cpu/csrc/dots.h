// Products of bytes by instructions that add four products to each 32-bit lane: x86's VNNI, and Arm's dot products.
// Four bytes of depth make a word, and words are packed as floats are.
#pragma once
#include "packed.h"
#include "product.h"

#if !defined(WIDE) && defined(__AVX2__) && KNOWS_TILES
#define HAS_DOTS 1
#define WITH_DOTS
#ifdef __AVX512F__
#define DOT(sum, unsigneds, signeds) __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigneds), "v"(signeds))
#else
#define DOT(sum, unsigneds, signeds) __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(unsigneds), "x"(signeds))
#endif
#define ADD_DOTS(is_signed, sum, a, b) do { if (is_signed) DOT(sum, a, b); else DOT(sum, b, a); } while (0)
// The instruction wants one operand of each kind. If they are alike, the left one's top bits are flipped, which adds
// or takes 128, and each column of the result is then put right by what a row of zeros would give.
INLINE int dots_take(Long left, Long right) { return 1; }
INLINE int flips(const Packed *b) { return b->left_code == b->code; }

#elif !defined(WIDE) && defined(__aarch64__) && (defined(__clang__) || defined(__ARM_FEATURE_DOTPROD))
#define HAS_DOTS 1
#ifdef __ARM_FEATURE_DOTPROD
#define WITH_DOTS
#else
#define WITH_DOTS __attribute__((target("dotprod")))
#endif
#define DOT(name, sum, a, b) __asm__(name " %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b))
#define ADD_DOTS(is_signed, sum, a, b) \
    do { if (is_signed) DOT("sdot", sum, a, b); else DOT("udot", sum, a, b); } while (0)
INLINE int dots_take(Long left, Long right) { return left == right; }
INLINE int flips(const Packed *b) { return 0; }

#else
#define HAS_DOTS 0
INLINE int dots_take(Long left, Long right) { return 0; }
#endif

#if HAS_DOTS
typedef uint32_t Lanes VECTOR_OF(LANES);
typedef uint32_t Word __attribute__((may_alias));

// The rows of `x`, each of k bytes, as words. They are padded with zeros, and then have the bits of `flip` flipped.
static Matrix as_words(Matrix x, Long lines, Long k, uint32_t flip, Real *buffer) {
    const uint8_t *in = (const uint8_t *)x.data;
    Word *out = (Word *)buffer;
    Long words = pieces(k, 4);
    if (x.column == 1) {
        for (Long i = 0; i < lines; i++, out += words) {
            out[words - 1] = 0;
            memcpy(out, in + i * x.row, k);
            for (Long p = 0; flip && p < words; p++) out[p] ^= flip;
        }
        return (Matrix){buffer, words, 1};
    }
    for (Long p = 0; p < k; p += 4, out += lines, in += 4 * x.column) {
        Long last = MIN(k - p, 4) - 1, second = MIN(1, last) * x.column, third = MIN(2, last) * x.column;
        uint32_t kept = UINT32_MAX >> 8 * (3 - last);
#pragma omp simd
        for (Long i = 0; i < lines; i++) {
            uint32_t word = in[i] | in[second + i] << 8 | in[third + i] << 16 | (uint32_t)in[last * x.column + i] << 24;
            out[i] = (word & kept) ^ flip;
        }
    }
    return (Matrix){buffer, 1, lines};
}

INLINE WITH_DOTS void sum_dots(int is_signed, Long m, Long words, Matrix a, const Real *b, Lanes (*out)[2]) {
    Lanes sums[ROWS][2] = {0};
    const Word *left[ROWS];
    for (int i = 0; i < ROWS; i++) left[i] = (const Word *)from(a, MIN(i, m - 1), 0).data;
    for (Long p = 0; p < words; p++, b += PANEL) {
        Lanes right[] = {*(Lanes *)b, *(Lanes *)(b + LANES)};
#pragma GCC unroll 6
        for (int i = 0; i < ROWS; i++) {
            Lanes factor = left[i][p * a.column] + (Lanes){0}, first = sums[i][0], second = sums[i][1];
            ADD_DOTS(is_signed, first, factor, right[0]);
            ADD_DOTS(is_signed, second, factor, right[1]);
            sums[i][0] = first, sums[i][1] = second;
        }
    }
#pragma GCC unroll 6
    for (int i = 0; i < ROWS; i++) out[i][0] = sums[i][0], out[i][1] = sums[i][1];
}

// c = a b + start - excess, where `a` has words and `excess` is a row.
static WITH_DOTS void multiply_dots(const Packed *b, Long m, Matrix a, Word *c, Long c_row, const Word *start,
                                    Long start_row, const Word *excess) {
    Lanes sums[ROWS][2];
    for (Long j = 0; j < b->n; j += PANEL)
        for (Long top = 0; top < m; top += ROWS) {
            const Real *panel = b->panels.data + j / PANEL * b->panels.panel;
            if (b->code == I8) sum_dots(1, m - top, pieces(b->k, 4), from(a, top, 0), panel, sums);
            else sum_dots(0, m - top, pieces(b->k, 4), from(a, top, 0), panel, sums);
            for (Long i = top, n = MIN(PANEL, b->n - j); i < MIN(m, top + ROWS); i++) {
                Lanes *row = sums[i - top];
                for (int v = 0; v < 2 && excess; v++) row[v] -= *(Lanes *)(excess + j + v * LANES);
                for (Long at = 0; start && at < n; at++) ((Word *)row)[at] += start[i * start_row + j + at];
                copy_row((Real *)c + i * c_row + j, (Real *)row, n);
            }
        }
}

// The scratch has the panels, then the excess, and then an operand as words.
INLINE Real *excess_of(const Packed *b) { return b->scratch + packed_size(pieces(b->k, 4), b->n); }
INLINE Real *words_of(const Packed *b) { return excess_of(b) + round_up(b->n, PANEL); }

static void prepare_dots(Packed *b) {
    b->panels = mg_pack(b->scratch, turned(as_words(turned(b->b), b->n, b->k, 0, words_of(b))), pieces(b->k, 4), b->n);
    static const Word zeros = 0x80808080;
    if (flips(b)) multiply_dots(b, 1, (Matrix){(const Real *)&zeros}, (Word *)excess_of(b), 0, NULL, 0, NULL);
}

static void times_by_dots(const Packed *b, Long m, Matrix a, Real *c, Long c_row, const Real *start, Long start_row) {
    for (Long top = 0; top < m; top += 4 * ROWS) {
        Long rows = MIN(4 * ROWS, m - top);
        Matrix left = as_words(part_of(a, I8, top, 0), rows, b->k, flips(b) ? 0x80808080 : 0, words_of(b));
        multiply_dots(b, rows, left, (Word *)c + top * c_row, c_row, start ? (Word *)start + top * start_row : NULL,
                      start_row, flips(b) ? (Word *)excess_of(b) : NULL);
    }
}
#endif
