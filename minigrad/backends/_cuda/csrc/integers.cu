// Products of int32 and int64, which cuBLAS lacks. They wrap round. The walk is over the result, through a and b.
KERNEL product(
    S* out /* walk.size */, const S* a /* strided */, const S* b /* strided */, Walk<2> walk,
    Index inner, Index a_stride, Index b_stride
) {
    EACH(i, walk.size) {
        Index at[2];
        locate(walk, i, at);
        Bits total = 0;
        for (Index k = 0; k < inner; ++k) total += (Bits)a[at[0] + k * a_stride] * (Bits)b[at[1] + k * b_stride];
        out[i] = (S)total;
    }
}
