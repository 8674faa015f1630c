// See Backend.normal. T is double, whatever the result is.

// Of 0 to 2 pi, as in the CPU's random.c. CUDA's own keeps a table for huge angles in slow local memory.
__device__ inline T cosine(T angle) {
    const T quarter = 0x1.921FB544p0, rest = 6.077100506506192e-11;
    T r = angle < 3.141592653589793 ? quarter - angle + rest : angle - 3 * quarter - 3 * rest, series = 1;
#pragma unroll
    for (int power = 21; power > 1; power -= 2) series = 1 - series * (r * r * (1. / (power * (power - 1))));
    return r * series;
}

KERNEL normal(Out* out /* count */, Index count, Fresh<Bits> key) {
    EACH(i, count) {
        T share = (T)(random_bits(key, i) >> 11) * 0x1p-53, turns = (T)(random_bits(key, count + i) >> 11) * 0x1p-53;
        T angle = fma(turns, 6.283185307179586, 0.);  // rounded here, and not fused with what follows
        out[i] = (Out)(sqrt(log(1 - share) * -2) * cosine(angle));
    }
}
