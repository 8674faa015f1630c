// 1 x 1 convolution with stride 1, which for each image is a plain product of channels by pixels.
#include "staging.h"
#include "window.h"

typedef struct {
    const void *x, *grad;
    const Real *bias;
    void *out;
    Matrix weight;
    Long images, inputs, outputs, pixels, code, width, across, each;  // a strip is `width` pixels of one image
} Pointwise;

// Says whether the convolution is one, with images large enough to fill vectors.
static int plan_strips(Pointwise *p, const Array *x, const Array *weight, const Window *w) {
    Long inputs = x->shape[1], pixels = x->shape[2] * x->shape[3];
    for (int i = 0; i < 2; i++)
        if (w->size[i] != 1 || w->stride[i] != 1 || w->padding[i] || w->out[i] != x->shape[2 + i]) return 0;
    *p = (Pointwise){.weight = {weight->data, inputs, 1}, x->shape[0], inputs, weight->shape[0], pixels, x->code};
    Long most = MIN(GEMM_WIDTH, pieces(p->images * pixels, mg_threads));
    p->width = round_up(evenly(pixels, most), PANEL), p->across = pieces(pixels, p->width);
    return weight->shape[1] == inputs && pixels >= 48;
}

static int run_strips(Task *task, const Pointwise *p, Long count) {
    double work = (double)p->images * p->pixels * (p->inputs + 4) * (p->outputs + 4);
    return mg_parallel(task, p, count, GEMM_SCRATCH + is_half(p->code) * (p->inputs + p->outputs) * p->width, work);
}

static void convolve_strip(const void *job, Long index, Real *scratch) {
    const Pointwise *p = job;
    Long image = index / p->across, first = index % p->across * p->width, n = MIN(p->width, p->pixels - first);
    Real *staged = scratch + GEMM_SCRATCH;
    Matrix x = as_real_rows(p->x, p->code, image * p->inputs * p->pixels + first, p->pixels, p->inputs, n, staged);
    Long at = image * p->outputs * p->pixels + first, pitch = p->code == REAL ? p->pixels : n;
    Real *out = room_for(p->out, p->code, at, staged + p->inputs * n);
    mg_gemm(p->outputs, n, p->inputs, p->weight, x, out, pitch, NULL, 0, scratch);
    for (Long c = 0; c < p->outputs; c++, out += pitch) {
        Real bias = p->bias ? p->bias[c] : 0;
        for (Long i = 0; p->bias && i < n; i++) out[i] += bias;
        store_reals(p->out, p->code, at + c * p->pixels, n, out);
    }
}

// Each task has its own sum, laid out as the weight is.
static void weigh_strips(const void *job, Long index, Real *scratch) {
    const Pointwise *p = job;
    Real *sum = (Real *)p->out + index * p->outputs * p->inputs, *so_far = NULL, *staged = scratch + GEMM_SCRATCH;
    for (Long i = index * p->each; i < MIN(p->images * p->across, (index + 1) * p->each); i++, so_far = sum) {
        Long image = i / p->across, first = i % p->across * p->width, n = MIN(p->width, p->pixels - first);
        Long plane = p->pixels;
        Matrix x = as_real_rows(p->x, p->code, image * p->inputs * plane + first, plane, p->inputs, n, staged);
        Matrix grad = as_real_rows(p->grad, p->code, image * p->outputs * plane + first, plane, p->outputs, n,
                                   staged + p->inputs * n);
        mg_gemm(p->outputs, p->inputs, n, grad, turned(x), sum, p->inputs, so_far, p->inputs, scratch);
    }
}

static int pointwise(Pointwise p, const void *x, const Real *bias, void *out) {
    p.x = x, p.bias = bias, p.out = out;
    return run_strips(convolve_strip, &p, p.images * p.across);
}

// Either gradient may be NULL.
static int pointwise_backward(Pointwise p, const void *grad, const void *x, void *grad_x, Real *grad_weight) {
    Long size = p.outputs * p.inputs, status = OK;
    if (grad_weight) {
        p.x = x, p.grad = grad, p.each = pieces(p.images * p.across, mg_threads * (size <= 1 << 14 ? 4 : 1));
        Long tasks = pieces(p.images * p.across, p.each);
        status = (p.out = mg_borrow(tasks * size)) ? run_strips(weigh_strips, &p, tasks) : NO_MEMORY;
        for (Long i = 0; i < size && !status; i += SUM_COLUMNS)
            mg_sum_columns((Real *)p.out + i, tasks, MIN(SUM_COLUMNS, size - i), size, grad_weight + i);
        mg_give_back(p.out);
    }
    if (status || !grad_x) return status;
    p.weight = turned(p.weight), p.inputs = p.outputs, p.outputs = size / p.inputs;
    return pointwise(p, grad, NULL, grad_x);
}
