// Layer, RMS and batch norm. Means and standard deviations are held as T. Values so large that a sum could overflow are
// first multiplied by `shrunk()`, which rounds nothing.

#include "reduce.cuh"

__device__ inline T shrunk() { return sizeof(T) == 4 ? (T)0x1p-80 : (T)0x1p-600; }
__device__ inline bool is_finite(T x) { return x - x == 0; }

// Turns a value into its distance from the mean, in deviations.
struct Unit {
    T shrink, centre, inverse;

    __device__ Unit(T mean, T deviation, double eps) {
        bool wide = deviation > (sizeof(T) == 4 ? (T)0x1p56 : (T)0x1p480);
        shrink = wide ? shrunk() : 1, centre = mean * shrink, deviation *= shrink;
        inverse = 1 / sqrt(deviation * deviation + (wide ? 0 : (T)eps));
    }
    __device__ T operator()(S x) const { return ((T)x * shrink - centre) * inverse; }
};

KERNEL layer_norm(
    S* out /* rows * width */, T* means /* rows */, T* deviations /* rows */, const S* x /* rows * width */,
    const S* weight /* width */, const S* bias /* width */, Index rows, Index width, double eps, Index centred
) {
    EACH_BLOCK(row, rows) {
        const S* values = x + row * width;
        T mean, deviation;
        for (T shrink = 1;; shrink = shrunk()) {
            T total = 0, squares = 0, first = centred ? (T)values[0] * shrink : 0;  // so that equal values stay equal
            if (!is_finite(first)) first = 0;
            if (centred) EACH_IN_BLOCK(j, width) total += (T)values[j] * shrink - first;
            T centre = centred ? first + block_sum(total) / width : 0;
            EACH_IN_BLOCK(j, width) squares += ((T)values[j] * shrink - centre) * ((T)values[j] * shrink - centre);
            mean = centre / shrink, deviation = sqrt(block_sum(squares) / width) / shrink;
            if (is_finite(deviation) || shrink < 1) break;
        }
        Unit unit(mean, deviation, eps);
        EACH_IN_BLOCK(j, width) out[row * width + j] = (S)(unit(values[j]) * (T)weight[j] + (T)bias[j]);
        if (threadIdx.x == 0) means[row] = mean, deviations[row] = deviation;
    }
}

KERNEL layer_norm_backward(
    S* out /* rows * width */, const S* grad /* rows * width */, const S* x /* rows * width */,
    const S* weight /* width */, const T* means /* rows */, const T* deviations /* rows */,
    Index rows, Index width, double eps, Index centred
) {
    EACH_BLOCK(row, rows) {
        Index start = row * width;
        Unit unit(means[row], deviations[row], eps);
        T total = 0, along = 0;
        EACH_IN_BLOCK(j, width) {
            T g = (T)grad[start + j] * (T)weight[j];
            total += g, along += g * unit(x[start + j]);
        }
        total = centred ? block_sum(total) / width : 0;
        along = block_sum(along) / width;
        EACH_IN_BLOCK(j, width) {
            T rest = (T)grad[start + j] * (T)weight[j] - total - unit(x[start + j]) * along;
            out[start + j] = (S)(rest * unit.inverse * unit.shrink);
        }
    }
}

// Two sums down each column: first the weight's gradient, then the bias's.
KERNEL layer_norm_parameters(
    S* weight_grad /* t.results // 2 */, S* bias_grad /* t.results // 2 */,
    const S* grad /* t.length * t.results // 2 */, const S* x /* t.length * t.results // 2 */,
    const T* means /* t.length */, const T* deviations /* t.length */, double eps,
    Teams t, T* partials /* t.parts * t.results */, Ticket* tickets
) {
    Index width = t.results / 2;
    auto column = [&](Index j) {
        return [&, j](Index row) {
            if (j >= width) return (T)grad[row * width + j - width];
            return (T)grad[row * width + j] * Unit(means[row], deviations[row], eps)(x[row * width + j]);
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

// Those of some values, and of them times `shrunk()`, which serve if the plain ones overflow.
struct BothMoments { Moments plain, shrunken; };

// A thread sums distances from its first value, so that one pass is enough.
KERNEL batch_norm_sums(
    T* sums /* 6 * c.channels * c.parts */, const S* x /* c.images * c.channels * c.pixels */, Channels c
) {
    EACH_BLOCK(job, c.channels * c.parts) {
        Moments part;
        T shrink = 1;
        for (;; shrink = shrunk()) {
            T first = 0, count = 0, total = 0, squares = 0;
            EACH_IN_PART(at, c, job) {
                if (!count) first = (T)x[at] * shrink;
                T distance = (T)x[at] * shrink - first;
                count += 1, total += distance, squares += distance * distance;
            }
            T shift = count ? total / count : 0;
            part = block_moments({count, first + shift, squares - total * shift});
            if (is_finite(part.spread) || shrink < 1) break;
        }
        T up = 1 / shrink, down = shrunk() / shrink;
        if (threadIdx.x == 0) ((BothMoments*)sums)[job] = {
            {part.count, part.mean * up, part.spread * up * up},
            {part.count, part.mean * down, part.spread * down * down}
        };
    }
}

KERNEL batch_norm(
    S* out /* c.images * c.channels * c.pixels */, T* means /* c.channels */, T* deviations /* c.channels */,
    const T* sums /* 6 * c.channels * c.parts */, const S* x /* c.images * c.channels * c.pixels */,
    const S* weight /* c.channels */, const S* bias /* c.channels */, Channels c, double eps
) {
    EACH_BLOCK(job, c.channels * c.parts) {
        Index channel = job / c.parts;
        BothMoments own = {};
        if (threadIdx.x < c.parts) own = ((const BothMoments*)sums)[channel * c.parts + threadIdx.x];
        Moments all = block_moments(own.plain);
        T shrink = 1;
        if (!is_finite(all.spread)) all = block_moments(own.shrunken), shrink = shrunk();
        T mean = all.mean / shrink, deviation = sqrt(all.spread < 0 ? 0 : all.spread / all.count) / shrink;
        Unit unit(mean, deviation, eps);
        T gain = (T)weight[channel], shift = (T)bias[channel];
        EACH_IN_PART(at, c, job) out[at] = (S)(unit(x[at]) * gain + shift);
        if (threadIdx.x == 0 && job % c.parts == 0) means[channel] = mean, deviations[channel] = deviation;
    }
}

KERNEL batch_norm_backward_sums(
    T* sums /* 2 * c.channels * c.parts */, const S* grad /* c.images * c.channels * c.pixels */,
    const S* x /* c.images * c.channels * c.pixels */, const T* means /* c.channels */,
    const T* deviations /* c.channels */, Channels c, double eps
) {
    EACH_BLOCK(job, c.channels * c.parts) {
        Unit unit(means[job / c.parts], deviations[job / c.parts], eps);
        T total = 0, along = 0;
        EACH_IN_PART(at, c, job) total += (T)grad[at], along += (T)grad[at] * unit(x[at]);
        total = block_sum(total), along = block_sum(along);
        if (threadIdx.x == 0) sums[2 * job] = total, sums[2 * job + 1] = along;
    }
}

KERNEL batch_norm_backward(
    S* out /* c.images * c.channels * c.pixels */, S* weight_grad /* c.channels */, S* bias_grad /* c.channels */,
    const T* sums /* 2 * c.channels * c.parts */, const S* grad /* c.images * c.channels * c.pixels */,
    const S* x /* c.images * c.channels * c.pixels */, const S* weight /* c.channels */,
    const T* means /* c.channels */, const T* deviations /* c.channels */, Channels c, double eps
) {
    EACH_BLOCK(job, c.channels * c.parts) {
        Index channel = job / c.parts, count = c.images * c.pixels;
        Unit unit(means[channel], deviations[channel], eps);
        const T* part = sums + 2 * (channel * c.parts + threadIdx.x);
        T total = block_sum(threadIdx.x < c.parts ? part[0] : 0);
        T along = block_sum(threadIdx.x < c.parts ? part[1] : 0);
        T level = total / count, slope = along / count, gain = unit.inverse * (T)weight[channel];
        EACH_IN_PART(at, c, job) out[at] = (S)(((T)grad[at] - level - unit(x[at]) * slope) * gain * unit.shrink);
        if (threadIdx.x == 0 && job % c.parts == 0) weight_grad[channel] = (S)along, bias_grad[channel] = (S)total;
    }
}

KERNEL blend(
    S* mean /* count */, S* variance /* count */, const S* new_mean /* count */, const S* new_deviation /* count */,
    Index count, double keep, double mean_gain, double variance_gain
) {
    EACH(i, count) {
        mean[i] = (S)((T)mean[i] * (T)keep + (T)new_mean[i] * (T)mean_gain);
        variance[i] = (S)((T)variance[i] * (T)keep + (T)new_deviation[i] * (T)variance_gain * (T)new_deviation[i]);
    }
}
