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
struct Labels { Index rows, classes, ignored; };

__device__ inline bool counts(Index label, const Labels& l, Faults* faults = nullptr) {
    bool valid = label >= 0 && label < l.classes;
    if (faults && !valid && label != l.ignored) report(faults, BAD_LABEL, label, l.classes);
    return valid && label != l.ignored;
}

__device__ inline T rows_that_count(const Index* labels, const Labels& l) {
    T count = 0;
    EACH_IN_BLOCK(row, l.rows) count += counts(labels[row], l);
    return block_sum(count);
}

// If a mean is wanted, the last block to finish its rows takes it.
__device__ inline void average(S* mean, const S* losses, const Index* labels, const Labels& l, Ticket* tickets) {
    if (!mean || !is_last(tickets, gridDim.x)) return;
    T total = 0, count = rows_that_count(labels, l);
    EACH_IN_BLOCK(row, l.rows) total += (T)losses[row] / count;  // divided first, or the sum could overflow
    total = block_sum(total);
    if (threadIdx.x == 0) *mean = (S)total;
}

KERNEL cross_entropy(
    S* losses /* l.rows */, S* mean /* 1 */, S* log_probs /* l.rows * l.classes */, const S* x /* l.rows * l.classes */,
    const Index* labels /* l.rows */, Labels l, Ticket* tickets, Faults* faults
) {
    EACH_BLOCK(row, l.rows) {
        const S* scores = x + row * l.classes;
        T top, total;
        measure(scores, l.classes, top, total);
        T log_total = log(total);
        EACH_IN_BLOCK(j, l.classes) log_probs[row * l.classes + j] = (S)((T)scores[j] - top - log_total);
        if (threadIdx.x == 0)
            losses[row] = (S)(counts(labels[row], l, faults) ? log_total - ((T)scores[labels[row]] - top) : (T)0);
    }
    average(mean, losses, labels, l, tickets);
}

KERNEL nll(
    S* losses /* l.rows */, S* mean /* 1 */, const S* log_probs /* l.rows * l.classes */,
    const Index* labels /* l.rows */, Labels l, Ticket* tickets, Faults* faults
) {
    EACH(row, l.rows)
        losses[row] = (S)(counts(labels[row], l, faults) ? 0 - (T)log_probs[row * l.classes + labels[row]] : (T)0);
    average(mean, losses, labels, l, tickets);
}

// The gradient of the scores, or without `log_probs` that of the log-probabilities. `stride` is `grad`'s.
KERNEL label_loss_backward(
    S* out /* l.rows * l.classes */, const S* grad /* strided */, const S* log_probs /* l.rows * l.classes */,
    const Index* labels /* l.rows */, Labels l, Index stride, Index averaged
) {
    T divisor = averaged ? rows_that_count(labels, l) : 1;
    EACH(i, l.rows * l.classes) {
        Index row = (Bits)i / l.classes, label = labels[row];
        T slope = (log_probs ? exp((T)log_probs[i]) : (T)0) - (T)(i - row * l.classes == label);
        out[i] = (S)(counts(label, l) && (log_probs || slope) ? slope * ((T)grad[row * stride] / divisor) : (T)0);
    }
}
