// See Backend.normal. T is double, whatever the result is.
KERNEL normal(Out* out /* count */, Index count, Fresh<Bits> key) {
    EACH(i, count) {
        T share = (T)(random_bits(key, i) >> 11) * 0x1p-53, turns = (T)(random_bits(key, count + i) >> 11) * 0x1p-53;
        out[i] = (Out)(sqrt(log(1 - share) * -2) * cos(turns * 6.283185307179586));
    }
}
