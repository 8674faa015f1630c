// Passes over up to LENGTH tensors, taken end to end in packs: tensor t ends at pack `ends.at[t]` of `packs`.

typedef Pack<S, WIDTH> Values;

// Sets `t`, the pack's first element `at`, and how many elements are `left` from there.
#define EACH_PACK(t, at, left) \
    EACH(i, packs) if (int t; true) if (Index at = find(ends, i, t) * WIDTH, left = sizes.at[t] - at; true)

__device__ inline T gradient(T grad, T param, T sign, T l2) { return l2 != 0 ? grad * sign + param * l2 : grad * sign; }

KERNEL adam(
    List<S*> params /* sizes */, List<S*> means /* sizes */, List<S*> squares /* sizes */,
    List<const S*> grads /* sizes */, List<Index> sizes, List<Index> ends, Index packs,
    Fresh<double> step_size, Fresh<double> mean_gain, Fresh<double> beta2, Fresh<double> square_gain,
    Fresh<double> correction, Fresh<double> eps, Fresh<double> l2, Fresh<double> shrink, Fresh<double> sign
) {
    T rate = step_size, gain1 = mean_gain, keep2 = beta2, gain2 = square_gain, root = correction, least = eps;
    T decay = l2, factor = shrink, way = sign;
    EACH_PACK(t, at, left) {
        Values p = load<WIDTH>(params.at[t] + at, left), g = load<WIDTH>(grads.at[t] + at, left);
        Values m = load<WIDTH>(means.at[t] + at, left), v = load<WIDTH>(squares.at[t] + at, left);
        UNROLLED(lane, WIDTH) {
            T param = (T)p[lane], grad = gradient((T)g[lane], param, way, decay);
            T mean = (T)m[lane] + (grad - (T)m[lane]) * gain1, square = (T)v[lane] * keep2 + grad * grad * gain2;
            m.at[lane] = (S)mean, v.at[lane] = (S)square;
            p.at[lane] = (S)(param * factor - mean / (sqrt(square) / root + least) * rate);
        }
        store(means.at[t] + at, m, left), store(squares.at[t] + at, v, left), store(params.at[t] + at, p, left);
    }
}

KERNEL sgd(
    List<S*> params /* sizes */, List<S*> velocities /* sizes if velocities else () */,
    List<const S*> grads /* sizes */, List<Index> sizes, List<Index> ends, Index packs,
    Fresh<double> lr, Fresh<double> momentum, Fresh<double> grad_gain, Fresh<double> l2, Fresh<double> nesterov,
    Fresh<double> sign
) {
    T rate = lr, keep = momentum, gain = grad_gain, decay = l2, ahead = nesterov, way = sign;
    EACH_PACK(t, at, left) {
        Values p = load<WIDTH>(params.at[t] + at, left), g = load<WIDTH>(grads.at[t] + at, left);
        Values v = velocities.at[t] ? load<WIDTH>(velocities.at[t] + at, left) : g;
        UNROLLED(lane, WIDTH) {
            T grad = gradient((T)g[lane], (T)p[lane], way, decay), velocity = (T)v[lane] * keep + grad * gain;
            if (velocities.at[t]) grad = ahead != 0 ? grad + velocity * keep : velocity;
            v.at[lane] = (S)velocity, p.at[lane] = (S)((T)p[lane] - grad * rate);
        }
        if (velocities.at[t]) store(velocities.at[t] + at, v, left);
        store(params.at[t] + at, p, left);
    }
}

// The norm of these tensors and of an `earlier` norm, and it times CLIP_SHRINK. Squares are summed twice: the shrunken
// sum serves if the plain one overflows.
#define CLIP_SHRINK ((T)0x1p-64)

KERNEL joint_norm(
    List<const S*> tensors /* sizes */, List<Index> sizes, List<Index> ends, Index packs,
    T* norm /* 1 */, T* small_norm /* 1 */, const T* earlier /* 1 */, const T* small_earlier /* 1 */,
    T* partials /* strided */, Ticket* tickets
) {
    const T shrink = sizeof(T) == 4 ? (T)0x1p-90 : (T)0x1p-600, ratio = shrink / CLIP_SHRINK;
    T plain = 0, shrunken = 0;
    auto add = [&](T x, T small) { plain += x * x, shrunken += small * small; };
    EACH_PACK(t, at, left) {
        Values x = load<WIDTH>(tensors.at[t] + at, left);
        UNROLLED(lane, WIDTH) if (lane < left) add((T)x[lane], (T)x[lane] * shrink);
    }
    plain = block_sum(plain), shrunken = block_sum(shrunken);
    if (threadIdx.x == 0) partials[2 * blockIdx.x] = plain, partials[2 * blockIdx.x + 1] = shrunken;
    if (!is_last(tickets, gridDim.x)) return;
    plain = shrunken = 0;
    if (earlier && threadIdx.x == 0) add(*earlier, *small_earlier * ratio);
    EACH_IN_BLOCK(block, gridDim.x) plain += partials[2 * block], shrunken += partials[2 * block + 1];
    plain = block_sum(plain), shrunken = block_sum(shrunken);
    if (threadIdx.x) return;
    *norm = plain - plain == 0 ? sqrt(plain) : sqrt(shrunken) / shrink;
    *small_norm = plain - plain == 0 ? sqrt(plain) * CLIP_SHRINK : sqrt(shrunken) / ratio;
}

KERNEL clip(
    List<S*> tensors /* sizes */, List<Index> sizes, List<Index> ends, Index packs,
    const T* norm /* 1 */, const T* small_norm /* 1 */, double limit
) {
    T first = 1, factor = (T)limit / (*norm + (T)1e-6);
    if (factor > 1) factor = 1;
    // In two steps, where one factor could be too small for a float.
    if (*small_norm > 1 && *small_norm > (T)limit * CLIP_SHRINK) first = CLIP_SHRINK, factor = (T)limit / *small_norm;
    EACH_PACK(t, at, left) {
        Values x = load<WIDTH>(tensors.at[t] + at, left);
        UNROLLED(lane, WIDTH) x.at[lane] = (S)((T)x[lane] * first * factor);
        store(tensors.at[t] + at, x, left);
    }
}
