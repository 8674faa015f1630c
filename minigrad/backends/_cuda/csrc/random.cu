// See Backend.random: the top `kept` bits, times `scale`.
KERNEL draw(S* out /* count */, Index count, Fresh<Bits> key, Index kept, double scale) {
    EACH(i, count) out[i] = (S)((T)(random_bits(key, i) >> (64 - kept)) * (T)scale);
}

KERNEL dropout(S* out /* count */, const S* x /* count */, Index count, Fresh<Bits> key, double p, double scale) {
    EACH(i, count) out[i] = (S)((T)x[i] * (is_kept(key, i, p) ? (T)scale : (T)0));
}
