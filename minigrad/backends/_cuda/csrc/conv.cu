// Convolution as a product for each group, which reads the taps where they lie in the image. It has no unfolded copy.
// The window's TAPS, STRIDE and DILATION along Y and X are constants, so that dividing by them is cheap.

#include "tiles.cuh"
#include "windows.cuh"

enum { TAPS = TAPS_Y * TAPS_X };

struct Groups { Index images, groups, inputs, outputs; };  // the channels are those of one group

// Number `i` among the taps of several channels. Its offsets count pixels.
struct Tap {
    int channel, tap, down, across;
    __device__ __forceinline__ Tap(unsigned i)
        : channel(i / TAPS), tap(i % TAPS), down(i % TAPS / TAPS_X * DILATION_Y), across(i % TAPS_X * DILATION_X) {}
};

// One group's channels in a contiguous (N, C, height, width) array.
struct Planes {
    unsigned height, width, pixels, image_stride, start;

    __device__ __forceinline__ Planes(const Groups& layer, int group, int channels, int height, int width)
        : height(height), width(width), pixels(height * width), image_stride((int)layer.groups * channels * pixels),
          start(group * channels * pixels) {}

    // Where a channel holds pixel `i` of all the images.
    __device__ __forceinline__ unsigned at(int channel, unsigned i) const {
        return start + i / pixels * image_stride + channel * pixels + i % pixels;
    }

    __device__ __forceinline__ S read(const S* x, int image, int channel, unsigned row, unsigned column) const {
        unsigned at = start + image * image_stride + channel * pixels + row * width + column;
        return row < height && column < width ? x[at] : (S)0;
    }
};

// What a tap reads at place `i` of all the images.
__device__ __forceinline__ S patch(
    const S* images, const Planes& in, const Planes& out, const Axis& y, const Axis& x, Tap tap, unsigned i
) {
    int row = i % out.pixels / out.width * STRIDE_Y + tap.down - (int)y.padding;
    int column = i % out.pixels % out.width * STRIDE_X + tap.across - (int)x.padding;
    return in.read(images, i / out.pixels, tap.channel, row, column);
}

#define EACH_JOB(job, in, out) \
    EACH_BLOCK(number, p.jobs) if (Job job(p, number); true) \
        if (Planes in(l, job.stack, l.inputs, y.length, x.length), \
            out(l, job.stack, l.outputs, y.places, x.places); true)

KERNEL conv(
    S* result /* l.groups * p.rows * p.columns */,
    const S* images /* l.images * l.groups * l.inputs * y.length * x.length */,
    const S* weight /* l.groups * p.rows * p.depth */, const S* bias /* l.groups * p.rows */,
    Groups l, Axis y, Axis x, Product p, T* partials /* p.partial */, Ticket* tickets
) {
    EACH_JOB(job, in, out) {
        const S* filters = weight + job.stack * p.rows * p.depth;
        auto left = lines(job.row, p.rows, true, [&](int channel, int k) {
            return filters[channel * (int)p.depth + k];
        });
        auto right = lines(job.column, p.columns, false, [&](int i, int k) {
            return patch(images, in, out, y, x, k, i);
        });
        auto keep = [&](int channel, int i, T value) {
            result[out.at(channel, i)] = (S)(bias ? value + (T)bias[job.stack * p.rows + channel] : value);
        };
        run(p, job, left, right, keep, partials, tickets);
    }
}

// The gradient of the images. A pixel meets a tap only if a window starts the tap's offsets before it.
KERNEL conv_transpose(
    S* result /* l.groups * p.rows * p.columns */,
    const S* grad /* l.images * l.groups * l.outputs * y.places * x.places */,
    const S* weight /* l.groups * p.rows * p.depth */,
    Groups l, Axis y, Axis x, Product p, T* partials /* p.partial */, Ticket* tickets
) {
    EACH_JOB(job, in, out) {
        const S* filters = weight + job.stack * p.rows * p.depth;
        auto left = lines(job.row, p.rows, true, [&](int channel, Tap tap) {
            return filters[(tap.channel * (int)p.rows + channel) * TAPS + tap.tap];
        });
        auto right = lines(job.column, p.columns, false, [&](unsigned i, Tap tap) {
            int row = i % in.pixels / in.width + (int)y.padding - tap.down;
            int column = i % in.pixels % in.width + (int)x.padding - tap.across;
            if (row % STRIDE_Y || column % STRIDE_X) return (S)0;
            return out.read(grad, i / in.pixels, tap.channel, row / STRIDE_Y, column / STRIDE_X);
        });
        auto keep = [&](int channel, int i, T value) { result[in.at(channel, i)] = (S)value; };
        run(p, job, left, right, keep, partials, tickets);
    }
}

KERNEL conv_weight_gradient(
    S* result /* l.groups * p.rows * p.columns */, const S* grad /* l.groups * p.rows * p.depth */,
    const S* images /* l.images * l.groups * l.inputs * y.length * x.length */,
    Groups l, Axis y, Axis x, Product p, T* partials /* p.partial */, Ticket* tickets
) {
    EACH_JOB(job, in, out) {
        auto left = lines(job.row, p.rows, true, [&](int channel, int i) { return grad[out.at(channel, i)]; });
        auto right = lines(job.column, p.columns, true, [&](int k, int i) {
            return patch(images, in, out, y, x, k, i);
        });
        auto keep = [&](int channel, int k, T value) {
            result[(job.stack * p.rows + channel) * p.columns + k] = (S)value;
        };
        run(p, job, left, right, keep, partials, tickets);
    }
}
