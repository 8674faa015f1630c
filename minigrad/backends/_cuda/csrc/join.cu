// Up to LENGTH arrays, end to end along the middle of three axes. Part t ends at `ends.at[t]` along it.
// Together they are `length` of the result's `whole`, from `first` on.
struct Joint { Index outer, length, inner, first, whole; };

KERNEL join(
    S* out /* j.outer * j.whole * j.inner */, List<const S*> parts /* strided */, List<Index> ends,
    List<Index> outer_strides, List<Index> middle_strides, List<Index> inner_strides, Joint j
) {
    EACH(i, j.outer * j.length * j.inner) {
        Index row = (Bits)i / j.inner, inner = i - row * j.inner;
        Index outer = (Bits)row / j.length, middle = row - outer * j.length;
        int t;
        Index own = find(ends, middle, t);
        Index at = outer * outer_strides.at[t] + own * middle_strides.at[t] + inner * inner_strides.at[t];
        out[(outer * j.whole + j.first + middle) * j.inner + inner] = parts.at[t][at];
    }
}
