// Reads images at the points of a grid, a block of points at a time.
#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "common.h"

enum { NEAREST, BILINEAR, BICUBIC };
enum { ZEROS, BORDER, REFLECTION };
enum { BLOCK = 64 };

typedef struct {
    const Real *x, *grid, *grad;
    Real *out, *grad_x, *grad_grid;
    Long axes, lengths[3], channels, pixels, points, blocks, taps, corners;  // the last axis is the first here
    Long mode, padding, aligned;
} Warp;

// For each tap along an axis: its pixel or -1, its weight, and the slope of that by the coordinate.
typedef struct { int32_t pixel[4][BLOCK]; Real weight[4][BLOCK], slope[4][BLOCK]; } Axis;

// Moves places into the image, unless it is padded with zeros. `slope` is multiplied by the slope of that.
INLINE void confine(const Warp *w, Real length, Real *restrict at, Real *restrict slope) {
    Real low = w->aligned ? 0 : -0.5f, span = w->aligned ? length - 1 : length;
    if (w->padding == REFLECTION && length > 1)
        for (Long i = 0; i < BLOCK; i++) {
            Real off = at[i] - low, past = off - 2 * span * LIBM(floor)(off / (2 * span)) - span;
            at[i] = span + low - LIBM(fabs)(past), slope[i] = past < 0 ? slope[i] : -slope[i];
        }
    if (w->padding != ZEROS)
        for (Long i = 0; i < BLOCK; i++) {
            slope[i] = (at[i] <= 0) | (at[i] >= length - 1) ? 0 : slope[i];
            at[i] = at[i] < 0 ? 0 : at[i] > length - 1 ? length - 1 : at[i];
        }
}

// Not inlined: its twelve copies would take a sixth of the whole build.
__attribute__((noinline)) static void find_taps(const Warp *w, const Real *grid, Long axis, Axis *restrict a) {
    Real length = w->lengths[axis], scale = (w->aligned ? length - 1 : length) / 2, shift = w->aligned ? 0 : 0.5f;
    Real at[BLOCK], slope[BLOCK], first[BLOCK];
    for (Long i = 0; i < BLOCK; i++) at[i] = (grid[i * w->axes + axis] + 1) * scale, slope[i] = scale;
    __asm__("" : : "r"(at) : "memory");  // the product is rounded, as in PyTorch, so that ties fall as they do there
    for (Long i = 0; i < BLOCK; i++) at[i] -= shift;
    if (w->padding != REFLECTION)  // further out nothing changes, and infinity would have no fraction
        for (Long i = 0; i < BLOCK; i++) at[i] = at[i] < -3 ? -3 : at[i] > length + 2 ? length + 2 : at[i];
    if (w->mode != BICUBIC) confine(w, length, at, slope);
    if (w->mode == NEAREST)
        for (Long i = 0; i < BLOCK; i++)
            first[i] = LIBM(rint)(at[i]), a->weight[0][i] = at[i] * 0 + 1, a->slope[0][i] = 0;
    if (w->mode == BILINEAR)
        for (Long i = 0; i < BLOCK; i++) {
            Real t = at[i] - (first[i] = LIBM(floor)(at[i]));
            a->weight[0][i] = 1 - t, a->weight[1][i] = t, a->slope[0][i] = -slope[i], a->slope[1][i] = slope[i];
        }
    if (w->mode == BICUBIC)
        for (Long i = 0; i < BLOCK; i++) {
            Real whole = LIBM(floor)(at[i]), t = at[i] - whole, u = 1 - t, far = -0.75f * t * u, s = slope[i];
            first[i] = whole - 1;
            a->weight[0][i] = far * u, a->slope[0][i] = -0.75f * u * (u - 2 * t) * s;
            a->weight[1][i] = (1.25f * t - 2.25f) * t * t + 1, a->slope[1][i] = (3.75f * t - 4.5f) * t * s;
            a->weight[2][i] = (1.25f * u - 2.25f) * u * u + 1, a->slope[2][i] = (4.5f - 3.75f * u) * u * s;
            a->weight[3][i] = far * t, a->slope[3][i] = -0.75f * t * (2 * u - t) * s;
        }
    int32_t pixels = w->lengths[axis];
    for (Long k = 0; k < w->taps; k++) {
        for (Long i = 0; i < BLOCK; i++) at[i] = first[i] + k;
        if (w->mode == BICUBIC) confine(w, length, at, slope);
        for (Long i = 0; i < BLOCK; i++) {
            int32_t pixel = (at[i] >= 0) & (at[i] < length) ? at[i] : -1;
            a->pixel[k][i] = pixel < pixels ? pixel : -1;  // `length` may have been rounded up
        }
    }
}

// The pixel, or -1, and the weight of one choice of a tap along each axis.
INLINE void find_corner(const Warp *w, const Axis *axes, const Long *tap, int32_t *restrict pixel,
                        Real *restrict weight) {
    for (Long i = 0; i < BLOCK; i++) pixel[i] = axes[0].pixel[tap[0]][i], weight[i] = axes[0].weight[tap[0]][i];
    int32_t stride = 1;
    for (Long axis = 1; axis < w->axes; axis++) {
        const int32_t *along = axes[axis].pixel[tap[axis]];
        stride *= w->lengths[axis - 1];
        for (Long i = 0; i < BLOCK; i++) {
            pixel[i] = (pixel[i] | along[i]) < 0 ? -1 : pixel[i] + along[i] * stride;
            weight[i] *= axes[axis].weight[tap[axis]][i];
        }
    }
}

// Of the n points from `first` on. A short block is filled up, so that every loop has one length.
INLINE void find_all_taps(const Warp *w, Long first, Long n, Axis *axes) {
    Real filled[3 * BLOCK];
    const Real *grid = w->grid + first * w->axes;
    if (n < BLOCK) grid = memcpy(memset(filled, 0, sizeof filled), grid, n * w->axes * sizeof(Real));
    find_taps(w, grid, 0, axes), find_taps(w, grid, 1, axes + 1);
    if (w->axes == 3) find_taps(w, grid, 2, axes + 2);
}

INLINE void clear(Real *block) {
    Vector zero = {0};
    __asm__("" : "+m"(zero));  // or the compiler calls on a string instruction, which is slow to start
    for (Long i = 0; i < BLOCK; i += LANES) AT(block + i) = zero;
}

// sums += factors * image[pixel]
INLINE void add_pixels(Real *restrict sums, const Real *factors, const Real *image, const int32_t *pixel, Long n) {
    Long i = 0;
#if defined(__AVX512F__) && !defined(WIDE)  // compilers do not choose these instructions by themselves
    for (; i + LANES <= n; i += LANES) {
        __m512i at = _mm512_loadu_si512(pixel + i);
        __mmask16 inside = ~_mm512_movepi32_mask(at);
        AT(sums + i) += AT(factors + i) * (Vector)_mm512_mask_i32gather_ps(_mm512_setzero_ps(), inside, at, image, 4);
    }
#elif defined(__AVX2__) && !defined(WIDE)
    for (; i + LANES <= n; i += LANES) {
        __m256i at = _mm256_loadu_si256((const __m256i *)(pixel + i));
        __m256 inside = (__m256)~(Mask)at;
        AT(sums + i) += AT(factors + i) * (Vector)_mm256_mask_i32gather_ps(_mm256_setzero_ps(), image, at, inside, 4);
    }
#endif
    for (; i < n; i++) sums[i] += factors[i] * (pixel[i] < 0 ? 0 : image[pixel[i]]);
}

INLINE void sample_block(const Warp *w, Long index) {
    Long image = index / w->blocks, start = index % w->blocks * BLOCK, n = MIN(BLOCK, w->points - start);
    Axis axes[3];
    find_all_taps(w, image * w->points + start, n, axes);
    int32_t pixel[16][BLOCK];
    Real weight[16][BLOCK];
    for (Long k = 0; k < w->corners; k++)
        find_corner(w, axes, (Long[]){k % w->taps, k / w->taps % w->taps, k / w->taps / w->taps}, pixel[k], weight[k]);
    for (Long plane = image * w->channels; plane < (image + 1) * w->channels; plane++) {
        Real sums[BLOCK];
        clear(sums);
        for (Long k = 0; k < w->corners; k++) add_pixels(sums, weight[k], w->x + plane * w->pixels, pixel[k], n);
        copy_row(w->out + plane * w->points + start, sums, n);
    }
}

INLINE void sample_block_backward(const Warp *w, Long image, Long start) {
    Long n = MIN(BLOCK, w->points - start), first = image * w->points + start;
    Axis axes[3];
    find_all_taps(w, first, n, axes);
    Real totals[3][BLOCK];
    for (Long a = 0; a < w->axes; a++) clear(totals[a]);
    for (Long k = 0; k < w->corners; k++) {
        Long tap[] = {k % w->taps, k / w->taps % w->taps, k / w->taps / w->taps};
        int32_t pixel[BLOCK];
        Real weight[BLOCK], dots[BLOCK];
        clear(dots);
        find_corner(w, axes, tap, pixel, weight);
        for (Long plane = image * w->channels; plane < (image + 1) * w->channels; plane++) {
            const Real *grad = w->grad + plane * w->points + start;
            if (w->grad_grid && w->mode != NEAREST) add_pixels(dots, grad, w->x + plane * w->pixels, pixel, n);
            if (!w->grad_x) continue;
            Real *sums = w->grad_x + plane * w->pixels;
#pragma GCC unroll 4
            for (Long i = 0; i < n; i++)
                if (pixel[i] >= 0) sums[pixel[i]] += weight[i] * grad[i];
        }
        for (Long a = 0; w->grad_grid && a < w->axes; a++) {
            Long b = (a + 1) % w->axes, c = (a + 2) % w->axes;
            for (Long i = 0; i < BLOCK; i++) {
                Real other = axes[b].weight[tap[b]][i], third = axes[c].weight[tap[c]][i];
                totals[a][i] += dots[i] * axes[a].slope[tap[a]][i] * other * (w->axes == 3 ? third : 1);
            }
        }
    }
    if (!w->grad_grid) return;
    Real *restrict out = w->grad_grid + first * w->axes;
    for (Long i = 0; i < n; i++) {
        out[i * w->axes] = totals[0][i], out[i * w->axes + 1] = totals[1][i];
        if (w->axes == 3) out[i * 3 + 2] = totals[2][i];
    }
}

// Backward, a task has a whole image, since any point may add to any pixel.
INLINE void sample(const Warp *w, Long index) {
    if (!w->grad) return sample_block(w, index);
    if (w->grad_x) memset(w->grad_x + index * w->channels * w->pixels, 0, w->channels * w->pixels * sizeof(Real));
    for (Long start = 0; start < w->points; start += BLOCK) sample_block_backward(w, index, start);
}

static void sample_task(const void *job, Long index, Real *scratch) {
    Warp usual = *(const Warp *)job;
    if (usual.axes != 2 || usual.mode != BILINEAR) return sample(job, index);
    usual.axes = 2, usual.mode = BILINEAR, usual.taps = 2, usual.corners = 4;  // as constants, to unroll the loops
    sample(&usual, index);
}

static int read_warp(Warp *w, Array *x, Array *grid, Array *result) {
    REQUIRE(dense(x, REAL) && dense(grid, REAL) && size_of(x) && size_of(grid) && (x->ndim == 4 || x->ndim == 5));
    w->axes = x->ndim - 2, w->channels = x->shape[1], w->pixels = size_of(x) / x->shape[0] / w->channels;
    REQUIRE(grid->ndim == x->ndim && grid->shape[0] == x->shape[0] && grid->shape[grid->ndim - 1] == w->axes);
    REQUIRE(w->mode >= NEAREST && w->mode <= (w->axes == 2 ? BICUBIC : BILINEAR) && w->pixels <= INT32_MAX / 2);
    w->points = size_of(grid) / x->shape[0] / w->axes, w->blocks = pieces(w->points, BLOCK);
    w->x = x->data, w->grid = grid->data, w->taps = 1 << w->mode, w->corners = 1 << w->mode * w->axes;
    for (Long a = 0; a < w->axes; a++) w->lengths[a] = x->shape[x->ndim - 1 - a];
    REQUIRE(input(result, REAL, x->shape[0] * w->channels * w->points));
    return OK;
}

KERNEL grid_sample(Array *x, Array *grid, Array *out, Long mode, Long padding, Long aligned) {
    Warp w = {.mode = mode, .padding = padding, .aligned = aligned};
    REQUIRE(read_warp(&w, x, grid, out) == OK && out->flags & WRITABLE);
    w.out = out->data;
    return mg_parallel(sample_task, &w, x->shape[0] * w.blocks, 0, MEMORY_COST * w.corners * size_of(out));
}

KERNEL grid_sample_backward(Array *grad, Array *x, Array *grid, Array *grad_x, Array *grad_grid, Long mode,
                            Long padding, Long aligned) {
    Warp w = {.mode = mode, .padding = padding, .aligned = aligned};
    REQUIRE(read_warp(&w, x, grid, grad) == OK && (is_none(grad_x) || output(grad_x, REAL, size_of(x))));
    REQUIRE(is_none(grad_grid) || output(grad_grid, REAL, size_of(grid)));
    w.grad = grad->data, w.grad_x = data_or_null(grad_x), w.grad_grid = data_or_null(grad_grid);
    return mg_parallel(sample_task, &w, x->shape[0], 0, MEMORY_COST * w.corners * size_of(grad));
}
