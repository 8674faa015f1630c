// Layer norm and batch norm. Means and variances are held as T.

#include "reduce.cuh"

__device__ inline T inverse_deviation(T variance, double eps) { return 1 / sqrt(variance + (T)eps); }

KERNEL layer_norm(
    S* out /* rows * width */, T* means /* rows */, T* variances /* rows */, const S* x /* rows * width */,
    const S* weight /* width */, const S* bias /* width */, Index rows, Index width, double eps
) {
    EACH_BLOCK(row, rows) {
        const S* values = x + row * width;
        T total = 0, squares = 0;
        EACH_IN_BLOCK(j, width) total += (T)values[j];
        T mean = block_sum(total) / width;
        EACH_IN_BLOCK(j, width) squares += ((T)values[j] - mean) * ((T)values[j] - mean);
        T variance = block_sum(squares) / width, scale = inverse_deviation(variance, eps);
        EACH_IN_BLOCK(j, width) out[row * width + j] = (S)(((T)values[j] - mean) * scale * (T)weight[j] + (T)bias[j]);
        if (threadIdx.x == 0) means[row] = mean, variances[row] = variance;
    }
}

KERNEL layer_norm_backward(
    S* out /* rows * width */, const S* grad /* rows * width */, const S* x /* rows * width */,
    const S* weight /* width */, const T* means /* rows */, const T* variances /* rows */,
    Index rows, Index width, double eps
) {
    EACH_BLOCK(row, rows) {
        Index start = row * width;
        T mean = means[row], scale = inverse_deviation(variances[row], eps), total = 0, along = 0;
        EACH_IN_BLOCK(j, width) {
            T g = (T)grad[start + j] * (T)weight[j];
            total += g, along += g * ((T)x[start + j] - mean) * scale;
        }
        total = block_sum(total) / width;
        along = block_sum(along) / width;
        EACH_IN_BLOCK(j, width) {
            T normal = ((T)x[start + j] - mean) * scale;
            out[start + j] = (S)(((T)grad[start + j] * (T)weight[j] - total - normal * along) * scale);
        }
    }
}

// Two sums down each column: first the weight's gradient, then the bias's.
KERNEL layer_norm_parameters(
    S* weight_grad /* t.results // 2 */, S* bias_grad /* t.results // 2 */,
    const S* grad /* t.length * t.results // 2 */, const S* x /* t.length * t.results // 2 */,
    const T* means /* t.length */, const T* variances /* t.length */, double eps,
    Teams t, T* partials /* t.parts * t.results */, Ticket* tickets
) {
    Index width = t.results / 2;
    auto column = [&](Index j) {
        return [&, j](Index row) {
            if (j >= width) return (T)grad[row * width + j - width];
            T normal = ((T)x[row * width + j] - means[row]) * inverse_deviation(variances[row], eps);
            return (T)grad[row * width + j] * normal;
        };
    };
    auto keep = [&](Index j, T total) { *(j < width ? weight_grad + j : bias_grad + j - width) = (S)total; };
    reduce<SUM>(t, column, keep, partials, tickets);
}

// There may be few channels, so each is cut into parts, with a block to a part. One kernel sums over each part, and
// the next adds up the parts and uses the totals. A channel has no more parts than a block has threads.
struct Channels { Index images, channels, pixels, parts; };

#define EACH_IN_PART(at, c, job) \
    _Pragma("unroll 4") \
    for (Index i = job % c.parts * blockDim.x + threadIdx.x; i < c.images * c.pixels; i += c.parts * blockDim.x) \
        if (Index image = (Bits)i / c.pixels, at = i + (image * (c.channels - 1) + job / c.parts) * c.pixels; true)

// Some values, as how many there are, their mean, and the sum of their squared distances from it.
// Joining these, unlike sums of squares, loses nothing to cancellation.
struct Moments { T count, mean, spread; };

__device__ inline Moments block_moments(Moments own) {
    T count = block_sum(own.count), share = own.count / count, mean = block_sum(own.mean * share);
    mean += block_sum((own.mean - mean) * share);  // what rounding lost
    T gap = own.mean - mean;
    return {count, mean, block_sum(own.count ? own.spread + own.count * gap * gap : 0)};
}

// A thread sums distances from its first value, so that one pass is enough.
KERNEL batch_norm_sums(
    T* sums /* 3 * c.channels * c.parts */, const S* x /* c.images * c.channels * c.pixels */, Channels c
) {
    EACH_BLOCK(job, c.channels * c.parts) {
        T first = 0, count = 0, total = 0, squares = 0;
        EACH_IN_PART(at, c, job) {
            if (!count) first = (T)x[at];
            T distance = (T)x[at] - first;
            count += 1, total += distance, squares += distance * distance;
        }
        T shift = count ? total / count : 0;
        Moments part = block_moments({count, first + shift, squares - total * shift});
        if (threadIdx.x == 0) ((Moments*)sums)[job] = part;
    }
}

KERNEL batch_norm(
    S* out /* c.images * c.channels * c.pixels */, T* means /* c.channels */, T* variances /* c.channels */,
    const T* sums /* 3 * c.channels * c.parts */, const S* x /* c.images * c.channels * c.pixels */,
    const S* weight /* c.channels */, const S* bias /* c.channels */, Channels c, double eps
) {
    EACH_BLOCK(job, c.channels * c.parts) {
        Index channel = job / c.parts;
        Moments all = {0, 0, 0};
        if (threadIdx.x < c.parts) all = ((const Moments*)sums)[channel * c.parts + threadIdx.x];
        all = block_moments(all);
        T mean = all.mean, variance = all.spread < 0 ? 0 : all.spread / all.count;
        T scale = inverse_deviation(variance, eps) * (T)weight[channel], shift = (T)bias[channel];
        EACH_IN_PART(at, c, job) out[at] = (S)(((T)x[at] - mean) * scale + shift);
        if (threadIdx.x == 0 && job % c.parts == 0) means[channel] = mean, variances[channel] = variance;
    }
}

KERNEL batch_norm_backward_sums(
    T* sums /* 2 * c.channels * c.parts */, const S* grad /* c.images * c.channels * c.pixels */,
    const S* x /* c.images * c.channels * c.pixels */, const T* means /* c.channels */, Channels c
) {
    EACH_BLOCK(job, c.channels * c.parts) {
        T mean = means[job / c.parts], total = 0, along = 0;
        EACH_IN_PART(at, c, job) total += (T)grad[at], along += (T)grad[at] * ((T)x[at] - mean);
        total = block_sum(total), along = block_sum(along);
        if (threadIdx.x == 0) sums[2 * job] = total, sums[2 * job + 1] = along;
    }
}

KERNEL batch_norm_backward(
    S* out /* c.images * c.channels * c.pixels */, S* weight_grad /* c.channels */, S* bias_grad /* c.channels */,
    const T* sums /* 2 * c.channels * c.parts */, const S* grad /* c.images * c.channels * c.pixels */,
    const S* x /* c.images * c.channels * c.pixels */, const S* weight /* c.channels */,
    const T* means /* c.channels */, const T* variances /* c.channels */, Channels c, double eps
) {
    EACH_BLOCK(job, c.channels * c.parts) {
        Index channel = job / c.parts, count = c.images * c.pixels;
        T mean = means[channel], scale = inverse_deviation(variances[channel], eps), gain = scale * (T)weight[channel];
        const T* part = sums + 2 * (channel * c.parts + threadIdx.x);
        T total = block_sum(threadIdx.x < c.parts ? part[0] : 0);
        T along = block_sum(threadIdx.x < c.parts ? part[1] : 0) * scale;
        T level = total / count, slope = along * scale / count;
        EACH_IN_PART(at, c, job) out[at] = (S)(((T)grad[at] - level - ((T)x[at] - mean) * slope) * gain);
        if (threadIdx.x == 0 && job % c.parts == 0) weight_grad[channel] = (S)along, bias_grad[channel] = (S)total;
    }
}

KERNEL blend(
    S* mean /* count */, S* variance /* count */, const S* new_mean /* count */, const S* new_variance /* count */,
    Index count, double keep, double mean_gain, double variance_gain
) {
    EACH(i, count) {
        mean[i] = (S)((T)mean[i] * (T)keep + (T)new_mean[i] * (T)mean_gain);
        variance[i] = (S)((T)variance[i] * (T)keep + (T)new_variance[i] * (T)variance_gain);
    }
}
