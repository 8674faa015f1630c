// Small matrix products, where a call of cuBLAS would cost more than the work.

#include "tiles.cuh"

struct Matrix { Index down, across; };  // the strides

// `a @ b + addend`, where the addend may be absent, or `out` itself. The walk goes through the stacks of `a` and `b`.
KERNEL product(
    S* out /* stack.size * p.rows * p.columns */, const S* a /* strided */, const S* b /* strided */,
    const S* addend /* strided */, Matrix of_a, Matrix of_b, Matrix of_addend, Walk<2> stack,
    Product p, T* partials /* p.partial */, Ticket* tickets
) {
    EACH_BLOCK(number, p.jobs) {
        Job job(p, number);
        Index at[2];
        locate(stack, job.stack, at);
        auto keep = [&](int row, int column, T value) {
            if (addend) value += (T)addend[row * of_addend.down + column * of_addend.across];
            out[(job.stack * p.rows + row) * p.columns + column] = (S)value;
        };
        auto left = lines(job.row, p.rows, a + at[0], of_a.down, of_a.across);
        auto right = lines(job.column, p.columns, b + at[1], of_b.across, of_b.down);
        run(p, job, left, right, keep, partials, tickets);
    }
}

// `grad @ weight` and `grad.T @ x` side by side. The bias's gradient comes from one more column of `x`, of ones.
KERNEL linear_backward(
    S* grad_x /* first.rows * first.columns */, S* grad_weight /* second.rows * inputs */,
    S* grad_bias /* second.rows */, const S* grad /* strided */, const S* x /* strided */,
    const S* weight /* strided */, Matrix of_grad, Matrix of_x, Matrix of_weight, Index inputs,
    Product first, Product second, T* partials /* first.partial + second.partial */, Ticket* tickets
) {
    EACH_BLOCK(number, first.jobs + second.jobs) {
        if (number < second.jobs) {
            Job job(second, number);
            auto keep = [&](int row, int column, T value) {
                *(column < inputs ? grad_weight + row * inputs + column : grad_bias + row) = (S)value;
            };
            auto right = lines(job.column, second.columns, of_x.down == 1, [&](int column, int k) {
                return column < (int)inputs ? x[k * of_x.down + column * of_x.across] : (S)1;
            });
            auto left = lines(job.row, second.rows, grad, of_grad.across, of_grad.down);
            run(second, job, left, right, keep, partials, tickets);
        } else {
            Job job(first, number - second.jobs);
            auto keep = [&](int row, int column, T value) { grad_x[row * first.columns + column] = (S)value; };
            auto left = lines(job.row, first.rows, grad, of_grad.down, of_grad.across);
            auto right = lines(job.column, first.columns, weight, of_weight.across, of_weight.down);
            run(first, job, left, right, keep, partials + second.partial, tickets + second.partial / (HEIGHT * WIDTH));
        }
    }
}
