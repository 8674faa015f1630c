// float32 functions that a compiler can vectorise, which it cannot do with libm's. Each is good to a few ulp.
#define MATH static inline __attribute__((always_inline)) float

// a * b + c, spelt out because fused loops forbid the compiler to join the two by itself.
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
MATH mad(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
#else
MATH mad(float a, float b, float c) { return a * b + c; }
#endif

typedef union { float value; int bits; } FloatBits;
MATH power_of_two(int n) { return (FloatBits){.bits = (int)((unsigned)(n + 127) << 23)}.value; }

// Splits x into n ln 2 + r with |r| <= ln 2 / 2, and returns exp(r) - 1 by its Taylor series.
MATH reduced_expm1(float x, int *n) {
    const float shift = 0x1.8p23f;  // adding it rounds to an integer, which is left in the low bits
    FloatBits rounded = {mad(x, 1.44269504f, shift)};
    *n = (int)((unsigned)rounded.bits - 0x4B400000u);
    float whole = rounded.value - shift, r = mad(whole, -1.42860677e-6f, mad(whole, -0.693145752f, x));
    float r2 = r * r;  // the terms go in pairs, since the longest chain of operations sets the speed
    float high = mad(r2, mad(r, 1 / 5040.f, 1 / 720.f), mad(r, 1 / 120.f, 1 / 24.f));
    return mad(r2 * r2, high, mad(r2, mad(r, 1 / 6.f, 1 / 2.f), r));
}

MATH vector_exp(float x) {
    // A masked score is picked out rather than left to underflow, which is slow. NaN passes both comparisons.
    int n, vanishes = x < -104;
    float fraction = 1 + reduced_expm1(vanishes ? 0 : x > 89 ? 89 : x, &n);
    fraction = vanishes ? 0 : fraction;
    return fraction * power_of_two(n >> 1) * power_of_two(n - (n >> 1));  // in halves, to reach inf and subnormals
}

MATH small_expm1(float x) {  // for |x| < 80
    int n;
    float fraction = reduced_expm1(x, &n), scale = power_of_two(n);
    return mad(fraction, scale, scale - 1);
}

MATH vector_expm1(float x) {
    int n;
    float fraction = reduced_expm1(x < -20 ? -20 : x > 89 ? 89 : x, &n), half = power_of_two(n - 1);
    return __builtin_copysignf(2 * mad(fraction, half, half - 0.5f), x);  // halved, as 2^128 is no float
}

// Splits 1 + x into 2^n (1 + f) with 1 + f within a factor of root 2 from 1. Then log(1 + f) is 2 atanh(f / (2 + f)).
MATH vector_log1p(float x) {
    FloatBits sum = {1 + x};
    int n = (int)((unsigned)sum.bits - 0x3F3504F3u) >> 23;
    float f = (FloatBits){.bits = (int)((unsigned)sum.bits - ((unsigned)n << 23))}.value - 1;
    float s = f / (2 + f), s2 = s * s, lost = (x - (sum.value - 1)) / sum.value;  // in rounding 1 + x
    float series = mad(s2 * s2, mad(s2, 2 / 9.f, 2 / 7.f), mad(s2, 2 / 5.f, 2 / 3.f));
    float value = mad(n, 0.693145752f, f + mad(s, mad(s2, series, -f), mad(n, 1.42860677e-6f, lost)));
    value = x == -1 ? __builtin_inff() : x < -1 ? __builtin_nanf("") : value;
    return x < __builtin_inff() ? __builtin_copysignf(value, x) : x;
}

MATH vector_tanh(float x) {
    float size = __builtin_fabsf(x), grown = small_expm1(2 * (size > 10 ? 10 : size));
    return __builtin_copysignf(grown / (grown + 2), x);
}

MATH vector_sigmoid(float x) { return 1 / (1 + vector_exp(-x)); }

// erf(x) = 1 - exp(-x q(x)), with q a minimax fit on [0, 4] for the relative error of erf, which is below 4e-8.
MATH vector_erf(float x) {
    float t = __builtin_fabsf(x);
    t = t > 4 ? 4 : t;
    float t2 = t * t, low = mad(t2, mad(t, -0.0193218392f, 0.102814448f), mad(t, 0.636616492f, 1.12837921f));
    float high = mad(t2, mad(t, 4.06988999e-5f, -3.80940015e-4f), mad(t, 1.25159038e-3f, 2.05911365e-4f));
    float q = mad(t2 * t2, high, low);
    return __builtin_copysignf(small_expm1(-t * q), x);
}
