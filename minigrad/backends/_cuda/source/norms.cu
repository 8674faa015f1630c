// Layer norm and batch norm. Means and variances are held as T.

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

// The gradients of the weight and the bias, each in `parts` that are still to be summed.
KERNEL layer_norm_parameters(
    T* weight_parts /* parts * width */, T* bias_parts /* parts * width */, const S* grad /* rows * width */,
    const S* x /* rows * width */, const T* means /* rows */, const T* variances /* rows */,
    Index rows, Index width, double eps, Index parts
) {
    EACH(i, parts * width) {
        Index j = i % width;
        T along = 0, total = 0;
        for (Index row = i / width; row < rows; row += parts) {
            T g = (T)grad[row * width + j];
            along += g * ((T)x[row * width + j] - means[row]) * inverse_deviation(variances[row], eps), total += g;
        }
        weight_parts[i] = along, bias_parts[i] = total;
    }
}

// There may be few channels, so each is cut into parts, with a block to a part. One kernel takes two sums over each
// part, and the next adds up the parts and uses the totals.
struct Channels { Index images, channels, pixels, parts; };

#define EACH_IN_PART(at, c, job) \
    for (Index i = job % c.parts * blockDim.x + threadIdx.x, at; \
         at = (i / c.pixels * c.channels + job / c.parts) * c.pixels + i % c.pixels, i < c.images * c.pixels; \
         i += c.parts * blockDim.x)

__device__ inline void keep_sums(double* sums, Index job, double first, double second) {
    first = block_sum(first);
    second = block_sum(second);
    if (threadIdx.x == 0) sums[2 * job] = first, sums[2 * job + 1] = second;
}

__device__ inline double total_of(const double* sums, const Channels& c, Index channel, int which) {
    double total = 0;
    EACH_IN_BLOCK(part, c.parts) total += sums[2 * (channel * c.parts + part) + which];
    return block_sum(total);
}

// Sums of distances from the channel's first value, and in double, so that one pass loses nothing to cancellation.
KERNEL batch_norm_sums(
    double* sums /* 2 * c.channels * c.parts */, const S* x /* c.images * c.channels * c.pixels */, Channels c
) {
    EACH_BLOCK(job, c.channels * c.parts) {
        double origin = (T)x[job / c.parts * c.pixels], total = 0, squares = 0;
        EACH_IN_PART(at, c, job) {
            double distance = (T)x[at] - origin;
            total += distance, squares += distance * distance;
        }
        keep_sums(sums, job, total, squares);
    }
}

KERNEL batch_norm(
    S* out /* c.images * c.channels * c.pixels */, T* means /* c.channels */, T* variances /* c.channels */,
    const double* sums /* 2 * c.channels * c.parts */, const S* x /* c.images * c.channels * c.pixels */,
    const S* weight /* c.channels */, const S* bias /* c.channels */, Channels c, double eps
) {
    EACH_BLOCK(job, c.channels * c.parts) {
        Index channel = job / c.parts, count = c.images * c.pixels;
        double distance = total_of(sums, c, channel, 0) / count;
        double spread = total_of(sums, c, channel, 1) / count - distance * distance;
        T mean = (T)((T)x[channel * c.pixels] + distance), variance = (T)(spread < 0 ? 0 : spread);
        T scale = inverse_deviation(variance, eps) * (T)weight[channel], shift = (T)bias[channel];
        EACH_IN_PART(at, c, job) out[at] = (S)(((T)x[at] - mean) * scale + shift);
        if (threadIdx.x == 0 && job % c.parts == 0) means[channel] = mean, variances[channel] = variance;
    }
}

KERNEL batch_norm_backward_sums(
    double* sums /* 2 * c.channels * c.parts */, const S* grad /* c.images * c.channels * c.pixels */,
    const S* x /* c.images * c.channels * c.pixels */, const T* means /* c.channels */, Channels c
) {
    EACH_BLOCK(job, c.channels * c.parts) {
        T mean = means[job / c.parts];
        double total = 0, along = 0;
        EACH_IN_PART(at, c, job) total += (T)grad[at], along += (T)grad[at] * ((T)x[at] - mean);
        keep_sums(sums, job, total, along);
    }
}

KERNEL batch_norm_backward(
    S* out /* c.images * c.channels * c.pixels */, S* weight_grad /* c.channels */, S* bias_grad /* c.channels */,
    const double* sums /* 2 * c.channels * c.parts */, const S* grad /* c.images * c.channels * c.pixels */,
    const S* x /* c.images * c.channels * c.pixels */, const S* weight /* c.channels */,
    const T* means /* c.channels */, const T* variances /* c.channels */, Channels c, double eps
) {
    EACH_BLOCK(job, c.channels * c.parts) {
        Index channel = job / c.parts, count = c.images * c.pixels;
        T mean = means[channel], scale = inverse_deviation(variances[channel], eps), gain = scale * (T)weight[channel];
        double total = total_of(sums, c, channel, 0);
        double along = total_of(sums, c, channel, 1) * scale;
        T level = (T)(total / count), slope = (T)(along * scale / count);
        EACH_IN_PART(at, c, job) out[at] = (S)(((T)grad[at] - level - ((T)x[at] - mean) * slope) * gain);
        if (threadIdx.x == 0 && job % c.parts == 0) weight_grad[channel] = (S)along, bias_grad[channel] = (S)total;
    }
}
