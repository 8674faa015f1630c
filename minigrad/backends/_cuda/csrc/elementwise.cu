// One expression of operands a, b, c and d. elementwise.py fills in the words that start with a dollar sign.

// A GPU divides by zero without complaint, so each integer divisor is wrapped in this.
struct Divisor { Index value; Faults* faults; };

__device__ inline Index operator/(Index a, Divisor b) {
    if (b.value == 0) report(b.faults, ZERO_DIVISOR, 0, 0);
    return b.value == 0 ? 0 : b.value == -1 ? (Index)(0 - (Bits)a) : a / b.value;  // the lowest / -1 wraps round
}
__device__ inline Index operator%(Index a, Divisor b) { return (Index)((Bits)a - (Bits)(a / b) * (Bits)b.value); }

// It wraps round. A negative power is truncated: 0, unless the base is 1 or -1.
__device__ inline Index integer_pow(Index base, Index exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    Bits result = 1;
    for (Bits square = base; exponent; exponent >>= 1, square *= square)
        if (exponent & 1) result *= square;
    return (Index)result;
}

// An operand is an array or a number. Within a pack, an array has adjacent elements or one that is repeated.
template <int N, class X> __device__ __forceinline__ Pack<T, N> operand(const X* x, Index at, Index stride) {
    Pack<X, N> pack;
    if (N > 1 && stride) pack = *(const Pack<X, N>*)(x + at);
    else UNROLLED(lane, N) pack.at[lane] = x[at];
    Pack<T, N> values;
    UNROLLED(lane, N) values.at[lane] = (T)pack[lane];
    return values;
}

template <int N> __device__ __forceinline__ Pack<T, N> operand(Number x, Index, Index) {
    Pack<T, N> values;
    UNROLLED(lane, N) values.at[lane] = (T)x;
    return values;
}

#define COMPUTE(N, step) { \
    Index at[ARRAYS]; \
    locate(walk, step, at); \
    $loads \
    Pack<Out, N> results; \
    UNROLLED(lane, N) { $lanes results.at[lane] = (Out)($expression); } \
    *(Pack<Out, N>*)(out + at[0]) = results; \
}

// How many aligned runs of WIDTH elements the walk starts with. Whatever is left goes one element at a time.
struct Packs { Index count; };

KERNEL elementwise(Walk<ARRAYS> walk, Packs packs, Out* out /* strided */$parameters) {
    EACH(i, packs.count) COMPUTE(WIDTH, i * WIDTH)
    EACH(i, walk.size - packs.count * WIDTH) COMPUTE(1, packs.count * WIDTH + i)
}
