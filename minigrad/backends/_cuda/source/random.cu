// See Backend.random: the top `kept` bits, times `scale`.
KERNEL draw(S* out /* count */, Index count, Fresh<Bits> key, Index kept, double scale) {
    EACH(i, count) out[i] = (S)((T)(random_bits(key, i) >> (64 - kept)) * (T)scale);
}

KERNEL dropout(S* out /* count */, const S* x /* count */, Index count, Fresh<Bits> key, double p, double scale) {
    EACH(i, count) {
        float uniform = (float)(unsigned)(random_bits(key, i) >> 40) * (1.0f / 16777216);
        out[i] = (S)((T)x[i] * (uniform >= (float)p ? (T)scale : (T)0));
    }
}
