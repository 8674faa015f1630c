// Softmax and cross-entropy, with a block to a row.

// The row's largest value, and the sum of exp(value - largest).
__device__ inline void measure(const S* row, Index width, T& top, T& total) {
    top = (T)row[0], total = 0;
    EACH_IN_BLOCK(j, width) top = fmax(top, (T)row[j]);
    top = block_max(top);
    EACH_IN_BLOCK(j, width) total += exp((T)row[j] - top);
    total = block_sum(total);
}

KERNEL softmax(S* out /* rows * width */, const S* x /* rows * width */, Index rows, Index width, Index logarithm) {
    EACH_BLOCK(row, rows) {
        T top, total;
        measure(x + row * width, width, top, total);
        T log_total = log(total);
        EACH_IN_BLOCK(j, width) {
            T shifted = (T)x[row * width + j] - top;
            out[row * width + j] = (S)(logarithm ? shifted - log_total : exp(shifted) / total);
        }
    }
}

KERNEL softmax_backward(
    S* out /* rows * width */, const S* grad /* rows * width */, const S* y /* rows * width */,
    Index rows, Index width, Index logarithm
) {
    EACH_BLOCK(row, rows) {
        Index start = row * width;
        T total = 0;
        EACH_IN_BLOCK(j, width) total += (T)grad[start + j] * (logarithm ? (T)1 : (T)y[start + j]);
        total = block_sum(total);
        EACH_IN_BLOCK(j, width) {
            T g = (T)grad[start + j], value = (T)y[start + j];
            out[start + j] = (S)(logarithm ? g - exp(value) * total : value * (g - total));
        }
    }
}

// A row with a bad label is reported, and counts as ignored, so that it cannot spoil the weights meanwhile.
KERNEL cross_entropy(
    S* losses /* rows */, S* log_probs /* rows * width */, const S* x /* rows * width */,
    const Index* labels /* rows */, Index rows, Index width, Index ignored, Faults* faults
) {
    EACH_BLOCK(row, rows) {
        T top, total;
        measure(x + row * width, width, top, total);
        T log_total = log(total);
        EACH_IN_BLOCK(j, width) log_probs[row * width + j] = (S)((T)x[row * width + j] - top - log_total);
        if (threadIdx.x == 0) {
            Index label = labels[row];
            bool counts = label != ignored && label >= 0 && label < width;
            if (!counts && label != ignored) report(faults, BAD_LABEL, label, width);
            losses[row] = (S)(counts ? log_total - ((T)x[row * width + label] - top) : (T)0);
        }
    }
}

KERNEL cross_entropy_backward(
    S* out /* rows * width */, const S* grad /* rows */, const S* log_probs /* rows * width */,
    const Index* labels /* rows */, Index rows, Index width, Index ignored
) {
    EACH(i, rows * width) {
        Index row = i / width, label = labels[row];
        bool counts = label != ignored && label >= 0 && label < width;
        out[i] = (S)(counts ? (exp((T)log_probs[i]) - (T)(i - row * width == label)) * (T)grad[row] : (T)0);
    }
}
