// Functions of a Real that a compiler can vectorise, which it cannot do with libm's. Each is good to a few ulp.
#pragma once
#include "common.h"

#define MATH INLINE Real

// a * b + c, spelt out because fused loops forbid the compiler to join the two by itself.
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
MATH mad(Real a, Real b, Real c) { return LIBM(fma)(a, b, c); }
#else
MATH mad(Real a, Real b, Real c) { return a * b + c; }
#endif

// Polynomials, from the constant on. The terms go in pairs, since the longest chain of operations sets the speed.
MATH four_terms(Real x, Real a, Real b, Real c, Real d) { return mad(x * x, mad(x, d, c), mad(x, b, a)); }
MATH eight_terms(Real x, Real a, Real b, Real c, Real d, Real e, Real f, Real g, Real h) {
    return mad(x * x * (x * x), four_terms(x, e, f, g, h), four_terms(x, a, b, c, d));
}

typedef BY_REAL(uint32_t, uint64_t) Bits;
typedef union { Real value; Bits bits; } RealOrBits;
INLINE Bits bits_of(Real x) { return (RealOrBits){x}.bits; }
MATH from_bits(Bits bits) { return (RealOrBits){.bits = bits}.value; }

enum { FRACTION_BITS = BY_REAL(23, 52), EXPONENT_BIAS = BY_REAL(127, 1023) };
static const Real ROUNDER = BY_REAL(0x1.8p23f, 0x1.8p52);  // adding it rounds to an integer, left in the low bits
static const Real LN2_HIGH = BY_REAL(0.693145752f, 0x1.62E42FEEp-1);  // short, so that its multiples are exact
static const Real LN2_LOW = BY_REAL(1.42860677e-6f, 0x1.A39EF35793C76p-33);
static const Real EXP_OVERFLOWS = BY_REAL(89, 710), EXP_VANISHES = BY_REAL(-104, -746);

MATH power_of_two(Bits n) { return from_bits((n + EXPONENT_BIAS) << FRACTION_BITS); }

// Splits x into n ln 2 + r with |r| <= ln 2 / 2, and returns exp(r) - 1 by its Taylor series.
MATH reduced_expm1(Real x, Bits *n) {
    Real rounded = mad(x, 1.4426950408889634, ROUNDER), whole = rounded - ROUNDER;
    *n = bits_of(rounded) - bits_of(ROUNDER);
    Real r = mad(whole, -LN2_LOW, mad(whole, -LN2_HIGH, x)), r2 = r * r;
    Real high = four_terms(r, 1 / 24., 1 / 120., 1 / 720., 1 / 5040.);
#ifdef WIDE
    Real highest = four_terms(r, 1 / 3628800., 1 / 39916800., 1 / 479001600., 1 / 6227020800.);
    high = mad(r2 * r2, mad(r2, highest, mad(r, 1 / 362880., 1 / 40320.)), high);
    return mad(r2, mad(r2, high, mad(r, 1 / 6., 1 / 2.)), r);
#else
    return mad(r2 * r2, high, mad(r2, mad(r, 1 / 6., 1 / 2.), r));
#endif
}

MATH vector_exp(Real x) {
    // A masked score is picked out rather than left to underflow, which is slow. NaN passes both comparisons.
    Bits n;
    Real fraction = 1 + reduced_expm1(x < EXP_VANISHES ? 0 : x > EXP_OVERFLOWS ? EXP_OVERFLOWS : x, &n);
    fraction = x < EXP_VANISHES ? 0 : fraction;
    return fraction * power_of_two(n >> 1) * power_of_two(n - (n >> 1));  // in halves, to reach inf and subnormals
}

MATH small_expm1(Real x) {  // for |x| < 80
    Bits n;
    Real fraction = reduced_expm1(x, &n), scale = power_of_two(n);
    return mad(fraction, scale, scale - 1);
}

MATH vector_expm1(Real x) {
    Bits n;
    Real fraction = reduced_expm1(x < -40 ? -40 : x > EXP_OVERFLOWS ? EXP_OVERFLOWS : x, &n);
    Real half = power_of_two(n - 1), value = 2 * mad(fraction, half, half - 0.5f);  // the whole power could overflow
    return LIBM(fabs)(x) < 0x1p-60f ? x : value;
}

// log(x / 2^shift) + small, for a positive normal x. That is 2^n (1 + f), with 1 + f within a factor of root 2 from 1.
// Then log(1 + f) is 2 atanh(f / (2 + f)).
MATH log_of_normal(Real x, Real shift, Real small) {
    Bits exponent = (bits_of(x) + bits_of(1) - bits_of(0.7071067811865476)) >> FRACTION_BITS;
    Real f = from_bits(bits_of(x) - ((exponent - EXPONENT_BIAS) << FRACTION_BITS)) - 1;
    Real n = from_bits(bits_of(ROUNDER) + exponent) - (ROUNDER + EXPONENT_BIAS) - shift, s = f / (2 + f), s2 = s * s;
#ifdef WIDE
    Real high = eight_terms(s2, 2 / 7., 2 / 9., 2 / 11., 2 / 13., 2 / 15., 2 / 17., 2 / 19., 2 / 21.);
    Real series = mad(s2 * s2, high, mad(s2, 2 / 5., 2 / 3.));
#else
    Real series = four_terms(s2, 2 / 3., 2 / 5., 2 / 7., 2 / 9.);
#endif
    return mad(n, LN2_HIGH, f + mad(s, mad(s2, series, -f), mad(n, LN2_LOW, small)));
}

MATH vector_log(Real x) {
    const Real tiny = 0x1p-100f;
    Real value = log_of_normal(x * (x < tiny ? 0x1p60f : 1), x < tiny ? 60 : 0, 0);
    value = x == 0 ? -INFINITY : x < 0 ? NAN : value;
    return x < INFINITY ? value : x;
}

MATH vector_log1p(Real x) {
    Real sum = 1 + x, value = log_of_normal(sum, 0, (x - (sum - 1)) / sum);  // with what the sum lost in rounding
    value = x == -1 ? INFINITY : x < -1 ? NAN : value;
    return x < INFINITY ? LIBM(copysign)(value, x) : x;
}

MATH vector_tanh(Real x) {
    Real size = LIBM(fabs)(x), grown = small_expm1(2 * (size > 20 ? 20 : size));
    return LIBM(copysign)(grown / (grown + 2), x);
}

MATH vector_sigmoid(Real x) { return 1 / (1 + vector_exp(-x)); }

// erf(x) = 1 - exp(-x q(x)), with q fitted for the relative error of erf: below 4e-8 on [0, 4], or 6e-18 on [0, 6].
MATH vector_erf(Real x) {
    Real t = LIBM(fabs)(x);
    t = t > BY_REAL(4, 6) ? BY_REAL(4, 6) : t;
#ifdef WIDE
    Real low = eight_terms(t, 0.6366197723675837, 0.10277260330178228, -0.019128447004886848, -2.0919469750476453e-4,
        1.6962064088085942e-3, -5.901256837619686e-4, 2.5879121305443782e-5, 6.449037661986568e-5);
    Real middle = eight_terms(t, -2.972085302645756e-5, 3.401998617777377e-6, 2.8419140386595386e-6,
        -1.7484242470664146e-6, 3.419223356512873e-7, 1.3358786648599665e-7, -1.3989808038327425e-7,
        6.495933645272067e-8);
    Real high = eight_terms(t, -2.0706309709237107e-8, 4.930634803938772e-9, -8.945576210181249e-10,
        1.2272169338051268e-10, -1.2369657500571988e-11, 8.655552710557009e-13, -3.7582121496776067e-14,
        7.625904048420253e-16);
    Real t4 = t * t * (t * t), q = mad(t, mad(t4 * t4, mad(t4 * t4, high, middle), low), 1.1283791670955126);
#else
    Real q = eight_terms(t, 1.12837921f, 0.636616492f, 0.102814448f, -0.0193218392f, 2.05911365e-4f, 1.25159038e-3f,
                         -3.80940015e-4f, 4.06988999e-5f);
#endif
    return LIBM(copysign)(small_expm1(-t * q), x);
}

// sin(x + turns * pi / 2) for an x that `is_near`. Parts of pi whose multiples are exact split it as n pi / 2 + r.
INLINE int is_near(Real x) { return LIBM(fabs)(x) <= 0x1p20f; }
MATH turned_sine(Real x, Bits turns) {
    union { double value; uint64_t bits; } rounded = {x * 0.6366197723675814 + 0x1.8p52};
    double whole = rounded.value - 0x1.8p52, rest = x - whole * 0x1.921FB544p0;
    Bits n = (Bits)rounded.bits + turns;
#ifdef WIDE
    Real r = rest - whole * 0x1.0B4611A6p-34 - whole * 0x1.3198A2Ep-69 - whole * 0x1.B839A252049C1p-104, r2 = r * r;
    Real odd = eight_terms(r2, -1 / 6., 1 / 120., -1 / 5040., 1 / 362880., -1 / 39916800., 1 / 6227020800.,
                           -1 / 1307674368000., 1 / 355687428096000.);
    Real even = eight_terms(r2, 1 / 24., -1 / 720., 1 / 40320., -1 / 3628800., 1 / 479001600., -1 / 87178291200.,
                            1 / 20922789888000., -1 / 6402373705728000.);
#else
    Real r = rest - whole * 0x1.0B4611A626331p-34, r2 = r * r;
    Real odd = four_terms(r2, -1 / 6., 1 / 120., -1 / 5040., 1 / 362880.);
    Real even = four_terms(r2, 1 / 24., -1 / 720., 1 / 40320., -1 / 3628800.);
#endif
    Bits sine = bits_of(LIBM(copysign)(mad(r * r2, odd, r), r)), cosine = bits_of(mad(r2, mad(r2, even, -0.5f), 1));
    return from_bits(((cosine & -(n & 1)) | (sine & ((n & 1) - 1))) ^ (n >> 1 << (8 * sizeof(Real) - 1)));
}

// A formula's loop looks at its angles first, and takes the second pair, which does not vectorise, unless all are near.
MATH vector_sin(Real x) { return turned_sine(x, 0); }
MATH vector_cos(Real x) { return turned_sine(x, 1); }
MATH any_sin(Real x) { return is_near(x) ? vector_sin(x) : LIBM(sin)(x); }
MATH any_cos(Real x) { return is_near(x) ? vector_cos(x) : LIBM(cos)(x); }
