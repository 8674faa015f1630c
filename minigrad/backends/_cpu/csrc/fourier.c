// Fourier transforms along one axis. Each lane of a vector holds another signal, so no butterfly needs a shuffle.
#include "common.h"

enum { FFT, IFFT, RFFT, IRFFT, MOST_RADIX = 127 };
typedef struct __attribute__((may_alias)) { Vector re, im; } Point;
typedef struct { float re, im; } Root;
typedef struct { float *x, *out; const Root *roots; Long lines, n, inner, kind; float scale, mirrored; } Job;

INLINE Point plus(Point a, Point b) { return (Point){a.re + b.re, a.im + b.im}; }
INLINE Point minus(Point a, Point b) { return (Point){a.re - b.re, a.im - b.im}; }
INLINE Point times(Point a, Root w) { return (Point){a.re * w.re - a.im * w.im, a.re * w.im + a.im * w.re}; }
INLINE Point over_i(Point a) { return (Point){a.im, -a.re}; }
INLINE Point scaled(Point a, float re, float im) { return (Point){a.re * re, a.im * im}; }

// Of the lanes of two vectors: every second one from `i` on, and those from `i` on of each in turn.
#if LANES == 16
#define ALTERNATE(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14, i + 16, i + 18, i + 20, i + 22, i + 24, \
                     i + 26, i + 28, i + 30
#define IN_TURN(i) i, i + 16, i + 1, i + 17, i + 2, i + 18, i + 3, i + 19, i + 4, i + 20, i + 5, i + 21, i + 6, \
                   i + 22, i + 7, i + 23
#elif LANES == 8
#define ALTERNATE(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14
#define IN_TURN(i) i, i + 8, i + 1, i + 9, i + 2, i + 10, i + 3, i + 11
#else
#define ALTERNATE(i) i, i + 2, i + 4, i + 6
#define IN_TURN(i) i, i + 4, i + 1, i + 5
#endif
INLINE Point unzipped(Vector a, Vector b) {
    return (Point){SHUFFLE(Mask, a, b, ALTERNATE(0)), SHUFFLE(Mask, a, b, ALTERNATE(1))};
}
INLINE Point zipped(Vector a, Vector b) {
    return (Point){SHUFFLE(Mask, a, b, IN_TURN(0)), SHUFFLE(Mask, a, b, IN_TURN(LANES / 2))};
}

INLINE void transpose(float *out, Long out_row, const float *in, Long in_row) {
    Vector rows[LANES], next[LANES];
    for (int i = 0; i < LANES; i++) rows[i] = AT(in + i * in_row);
#pragma GCC unroll 4
    for (int round = 1; round < LANES; round *= 2) {
        for (int i = 0; i < LANES / 2; i++) {
            Point pair = zipped(rows[i], rows[i + LANES / 2]);
            next[2 * i] = pair.re, next[2 * i + 1] = pair.im;
        }
        for (int i = 0; i < LANES; i++) rows[i] = next[i];
    }
    for (int i = 0; i < LANES; i++) AT(out + i * out_row) = rows[i];
}

// Between memory and the lanes, for the signals from `first` on. Each has `width` floats. Unused lanes get zeros.
static void exchange(const Job *j, float *memory, Point *points, Long first, Long width, int loads) {
    Long count = MIN(LANES, j->lines - first), inner = j->inner;
    float *lanes = (float *)points;
    if (loads && count < LANES) memset(lanes, 0, width * sizeof(Vector));
    if (inner == 1) {
        Long at = 0;
        for (memory += first * width; count == LANES && at + LANES <= width; at += LANES) {
            // The processor foresees nothing in this order, so ask for as much of the next signals.
            for (Long i = 0; i < LANES * LANES; i += 16) __builtin_prefetch(memory + (width + at) * LANES + i);
            if (loads) transpose(lanes + at * LANES, LANES, memory + at, width);
            else transpose(memory + at, width, lanes + at * LANES, LANES);
        }
        for (; at < width; at++)
            for (Long lane = 0; lane < count; lane++)
                if (loads) lanes[at * LANES + lane] = memory[lane * width + at];
                else memory[lane * width + at] = lanes[at * LANES + lane];
        return;
    }
    int is_whole = first % inner + LANES <= inner;
    for (Long k = 0; !loads && !is_whole && k < j->n; k++) points[k] = zipped(points[k].re, points[k].im);
    for (Long lane = 0, run; lane < count; lane += run) {  // each run of signals that lie side by side
        Long column = (first + lane) % inner;
        float *top = memory + (first + lane - column) * width + 2 * column;
        run = MIN(count - lane, inner - column);
        for (Long k = 0; k < j->n; k++) {
            float *next = top + (inner < 256 ? inner * width + 2 * k * inner : 2 * (k * inner + LANES));
            for (Long i = 0; i < 2 * run; i += 16) __builtin_prefetch(next + i);
            float *row = top + 2 * k * inner;
            if (is_whole && loads) points[k] = unzipped(AT(row), AT(row + LANES));
            else if (is_whole) *(Point *)row = zipped(points[k].re, points[k].im);
            else if (loads) copy_row(lanes + 2 * (k * LANES + lane), row, 2 * run);
            else copy_row(row, lanes + 2 * (k * LANES + lane), 2 * run);
        }
    }
    for (Long k = 0; loads && !is_whole && k < j->n; k++) points[k] = unzipped(points[k].re, points[k].im);
}

// One of Stockham's passes, from `s` transforms of `radix * m` points to `radix * s` of `m`.
// The roots of unity for the former are `apart` in the table.
INLINE void pass(Point *restrict y, const Point *x, Long radix, Long m, Long s, const Root *roots, Long apart) {
    for (Long p = 0, gap = s * m; p < m; p++)
        for (Long q = 0; q < s; q++) {
            const Point *a = x + s * p + q;
            Point *b = y + s * radix * p + q;
            if (radix == 4) {
                Point even = plus(a[0], a[2 * gap]), odd = plus(a[gap], a[3 * gap]);
                Point across = minus(a[0], a[2 * gap]), turned = over_i(minus(a[gap], a[3 * gap]));
                b[0] = plus(even, odd), b[s] = plus(across, turned);
                b[2 * s] = minus(even, odd), b[3 * s] = minus(across, turned);
            } else if (radix == 2) {
                b[0] = plus(a[0], a[gap]), b[s] = minus(a[0], a[gap]);
            } else {
                for (Long k = 0; k <= radix / 2; k++) {  // bins k and -k share their cosines and their sines
                    Point cosines = a[0], sines = {0};
                    for (Long i = 1, turn = k; i <= radix / 2; i++, turn += k - (turn + k >= radix) * radix) {
                        Root w = roots[turn * m * apart];
                        cosines = plus(cosines, scaled(plus(a[i * gap], a[(radix - i) * gap]), w.re, w.re));
                        sines = plus(sines, scaled(minus(a[i * gap], a[(radix - i) * gap]), w.im, w.im));
                    }
                    b[k * s] = k ? minus(cosines, over_i(sines)) : cosines;
                    if (k) b[(radix - k) * s] = plus(cosines, over_i(sines));
                }
            }
            for (Long k = 1; p && k < radix; k++) b[k * s] = times(b[k * s], roots[k * p * apart]);
        }
}

// Between the spectrum of a real signal and that of its even points plus i times its odd ones, but for a factor of 2.
INLINE Point untangled(Point own, Point mirror, Root w) {
    return plus(plus(own, mirror), over_i(times(minus(own, mirror), w)));
}

static Long radix_of(Long n) {
    for (Long radix = 2; radix <= MOST_RADIX; radix++)
        if (n % radix == 0) return n % 4 ? radix : 4;
    return 0;
}

static void transform_lines(const void *job, Long index, float *scratch) {
    const Job *j = job;
    Long n = j->n, half = n / 2, kind = j->kind, bins = kind >= RFFT ? half + 1 : n;
    // A real signal of even length goes as a complex one of half that. An inverse reads the result backwards.
    Long is_packed = kind >= RFFT && n % 2 == 0, length = is_packed ? half : n;
    Point *x = (Point *)scratch, *y = x + n + 1, *spare;
#define SWAP() (spare = x, x = y, y = spare)
#define WEIGHT(k) ((k) == 0 || 2 * (k) == n ? 1.f : j->mirrored)
    exchange(j, j->x, x, index * LANES, kind == RFFT ? n : 2 * bins, 1);
    if (kind == IRFFT) x[0].im = x[is_packed ? half : 0].im = splat(0);
    for (Long k = 0; kind == IRFFT && k < length; k++) {
        Point bin = k <= half ? x[k] : scaled(x[n - k], 1, -1);
        if (is_packed) bin = scaled(untangled(scaled(bin, 1, -1), x[half - k], j->roots[k]), 1, -1);
        y[k] = scaled(bin, WEIGHT(k), WEIGHT(k));
    }
    for (Long k = 0; kind == RFFT && !is_packed && k < n; k++) y[k] = (Point){((Vector *)x)[k], splat(0)};
    if (kind == IRFFT || (kind == RFFT && !is_packed)) SWAP();

    for (Long m = length, s = 1, radix; m > 1; s *= radix, SWAP()) {
        Long apart = n / m;
        m /= radix = radix_of(m);
        if (radix == 4) pass(y, x, 4, m, s, j->roots, apart);  // as constants, the usual ones are unrolled
        else if (radix == 2) pass(y, x, 2, m, s, j->roots, apart);
        else if (radix == 3) pass(y, x, 3, m, s, j->roots, apart);
        else if (radix == 5) pass(y, x, 5, m, s, j->roots, apart);
        else pass(y, x, radix, m, s, j->roots, apart);
    }

    if (kind == FFT && j->scale == 1) return exchange(j, j->out, x, index * LANES, 2 * n, 0);
    for (Long k = 0; k < (kind == RFFT ? bins : length); k++) {
        float scale = j->scale * (kind == RFFT ? WEIGHT(k) / (1 + is_packed) : 1);
        Point bin = x[k == 0 || k == length ? 0 : kind == FFT || kind == RFFT ? k : length - k];
        if (kind == RFFT && is_packed) bin = untangled(bin, scaled(x[k ? half - k : 0], 1, -1), j->roots[k]);
        if (kind == RFFT && (k == 0 || 2 * k == n)) bin.im = splat(0);
        if (kind == IRFFT && !is_packed) ((Vector *)y)[k] = bin.re * scale;
        else y[k] = scaled(bin, scale, scale);
    }
    exchange(j, j->out, y, index * LANES, kind == IRFFT ? n : 2 * bins, 0);
}

// Along the middle axis of (outer, n, inner): see `Transform`. Complex numbers are pairs, and `out` may be `x`.
// `roots` are exp(-2 pi i k / n). A real signal must lie along the last axis.
KERNEL fourier(Array *x, Array *out, Array *roots, Long outer, Long n, Long inner, Long kind, double scale,
               double mirrored) {
    REQUIRE(outer > 0 && n > 0 && inner > 0 && kind >= FFT && kind <= IRFFT && (inner == 1 || kind < RFFT));
    REQUIRE((double)outer * inner * n <= 2.0 * size_of(x));  // so that no product below overflows
    Long lines = outer * inner, spectrum = 2 * (kind >= RFFT ? n / 2 + 1 : n);
    REQUIRE(input(x, F32, lines * (kind == RFFT ? n : spectrum)) && input(roots, F32, 2 * n));
    REQUIRE(output(out, F32, lines * (kind == IRFFT ? n : spectrum)));
    for (Long m = n; m > 1; m /= radix_of(m)) REQUIRE(radix_of(m));
    Job j = {x->data, out->data, roots->data, lines, n, inner, kind, scale, mirrored};
    return mg_parallel(transform_lines, &j, pieces(lines, LANES), 4 * (n + 1) * LANES, 2 * MEMORY_COST * size_of(x));
}
