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

KERNEL elementwise(Out* out /* strided */, Walk<ARRAYS> walk$parameters) {
    EACH(i, walk.size) {
        Index at[ARRAYS];
        locate(walk, i, at);
        $loads
        out[at[0]] = (Out)($expression);
    }
}
