// Optimizer updates of up to LENGTH tensors, taken end to end: tensor t ends at element ends.at[t] of `count`.

__device__ inline T gradient(T grad, T param, double sign, double l2) {
    return l2 != 0 ? grad * (T)sign + param * (T)l2 : grad * (T)sign;
}

KERNEL adam(
    List<S*> params /* lengths(ends) */, List<S*> means /* lengths(ends) */, List<S*> squares /* lengths(ends) */,
    List<const S*> grads /* lengths(ends) */, List<Index> ends, Index count,
    Fresh<double> step_size, Fresh<double> beta1, Fresh<double> beta2, Fresh<double> correction, Fresh<double> eps,
    Fresh<double> l2, Fresh<double> shrink, Fresh<double> sign
) {
    int t = 0;
    EACH(i, count) {
        Index at = find(ends, i, t);
        T param = (T)params.at[t][at], grad = gradient((T)grads.at[t][at], param, sign, l2);
        T mean = (T)means.at[t][at], square = (T)squares.at[t][at] * (T)beta2 + grad * grad * (T)(1 - beta2);
        mean += (grad - mean) * (T)(1 - beta1);
        means.at[t][at] = (S)mean, squares.at[t][at] = (S)square;
        params.at[t][at] = (S)(param * (T)shrink - mean / (sqrt(square) / (T)correction + (T)eps) * (T)step_size);
    }
}

KERNEL sgd(
    List<S*> params /* lengths(ends) */, List<S*> velocities /* lengths(ends) if velocities else [] */,
    List<const S*> grads /* lengths(ends) */, List<Index> ends, Index count,
    Fresh<double> lr, Fresh<double> momentum, Fresh<double> dampening, Fresh<double> l2, Fresh<double> nesterov,
    Fresh<double> sign
) {
    int t = 0;
    EACH(i, count) {
        Index at = find(ends, i, t);
        T param = (T)params.at[t][at], grad = gradient((T)grads.at[t][at], param, sign, l2);
        if (velocities.at[t]) {
            T velocity = (T)velocities.at[t][at] * (T)momentum + grad * (T)(1 - dampening);
            velocities.at[t][at] = (S)velocity;
            grad = nesterov != 0 ? grad + velocity * (T)momentum : velocity;
        }
        params.at[t][at] = (S)(param - grad * (T)lr);
    }
}
