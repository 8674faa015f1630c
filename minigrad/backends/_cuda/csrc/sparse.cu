// A sparse matrix times a dense one, and the gradient of its values. The entries may repeat and come in any order.

__device__ inline bool is_below(Index place, Index limit, Faults* faults) {
    if ((Bits)place >= (Bits)limit) report(faults, BAD_INDEX, place, limit);
    return (Bits)place < (Bits)limit;
}

enum { RUN = 8 };

// A thread takes one column of a run of entries, and adds to `sums`, which starts as zeros, when the row changes.
KERNEL sparse_matmul(
    T* sums /* height * width */, const S* values /* count */, const S* x /* depth * width */,
    const Index* rows /* count */, const Index* columns /* count */, Index count, Index height, Index depth,
    Index width, Faults* faults
) {
    EACH(job, (count + RUN - 1) / RUN * width) {
        Index first = job / width * RUN, end = lesser(count, first + RUN), j = job % width;
        T sum = 0;
        for (Index i = first; i < end; ++i) {
            if (is_below(columns[i], depth, faults)) sum += (T)values[i] * (T)x[columns[i] * width + j];
            if (i + 1 < end && rows[i + 1] == rows[i]) continue;
            if (is_below(rows[i], height, faults)) atomicAdd(sums + rows[i] * width + j, sum);
            sum = 0;
        }
    }
}

// A block for each entry.
KERNEL sampled_matmul(
    S* values /* count */, const S* x /* height * width */, const S* y /* depth * width */,
    const Index* rows /* count */, const Index* columns /* count */, Index count, Index height, Index depth,
    Index width, Faults* faults
) {
    EACH_BLOCK(i, count) {
        T sum = 0;
        if (is_below(rows[i], height, faults) && is_below(columns[i], depth, faults))
            EACH_IN_BLOCK(j, width) sum += (T)x[rows[i] * width + j] * (T)y[columns[i] * width + j];
        sum = block_sum(sum);
        if (threadIdx.x == 0) values[i] = (S)sum;
    }
}
