// Casts between float32 and the 16-bit floats, as primitives. They round to the nearest, and ties to even.
#pragma once
#include "functions.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

#define CAST(name, From, To, x, value)                                                                       \
    static void name(Long n, void *out, const void *in, const void *b, const void *c, const void *d) {       \
        _Pragma("omp simd") for (Long i = 0; i < n; i++) {                                                   \
            From x = ((const From *)in)[i];                                                                  \
            ((To *)out)[i] = value;                                                                          \
        }                                                                                                    \
    }

// AVX-512's own instruction for this would flush subnormals to zero.
INLINE uint16_t to_bfloat16(float x) {
    Bits bits = bits_of(x);
    return (x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
CAST(bfloat16_to_float32, uint16_t, uint32_t, x, (uint32_t)x << 16)
CAST(float32_to_bfloat16, float, uint16_t, x, to_bfloat16(x))

#if defined(__F16C__)
static void float16_to_float32(Long n, void *out, const void *in, const void *b, const void *c, const void *d) {
    Long i = 0;
    for (; i + 8 <= n; i += 8)
        _mm256_storeu_ps((float *)out + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)((const uint16_t *)in + i))));
    for (; i < n; i++) ((float *)out)[i] = _cvtsh_ss(((const uint16_t *)in)[i]);
}

static void float32_to_float16(Long n, void *out, const void *in, const void *b, const void *c, const void *d) {
    Long i = 0;
    for (; i + 8 <= n; i += 8)
        _mm_storeu_si128((void *)((uint16_t *)out + i), _mm256_cvtps_ph(_mm256_loadu_ps((const float *)in + i), 0));
    for (; i < n; i++) ((uint16_t *)out)[i] = _cvtss_sh(((const float *)in)[i], 0);
}
#elif defined(__aarch64__)
CAST(float16_to_float32, __fp16, float, x, x)
CAST(float32_to_float16, float, __fp16, x, x)
#else
// Between the two formats only the exponent's bias differs, by 112. A product with a power of two changes that.
INLINE float from_float16(Bits half) {
    Bits moved = (half & 0x7FFF) << 13, size = bits_of(from_bits(moved) * 0x1p112f);
    return from_bits((half & 0x8000) << 16 | size | ((int32_t)moved >= 0x0F800000 ? 0x7F800000 : 0));
}

// Adding a power of two that is 2^13 times as large rounds a number to float16's 11 bits, and leaves them lowest.
INLINE uint16_t to_float16(float x) {
    float size = fabsf(x) < 65536 ? fabsf(x) : 65536;
    Bits exponent = bits_of(size > 0x1p-14f ? size : 0x1p-14f) & 0x7F800000, power = exponent + (13 << 23);
    Bits half = bits_of(size + from_bits(power)) - power + (exponent >> 13) - (113 << 10);
    return (bits_of(x) >> 16 & 0x8000) | half | (x != x ? 0x200 : 0);
}
CAST(float16_to_float32, uint16_t, float, x, from_float16(x))
CAST(float32_to_float16, float, uint16_t, x, to_float16(x))
#endif

// By way of a float32 that is rounded to odd, so that the second rounding gives what a single one would.
static void float64_to_float16(Long n, void *out, const void *in, const void *b, const void *c, const void *d) {
    const uint64_t lost = (1 << 29) - 1;
    float odd[256];
    for (Long at = 0; at < n; at += 256) {
        Long count = MIN(256, n - at);
#pragma omp simd
        for (Long i = 0; i < count; i++) {
            uint64_t bits;
            double kept;
            memcpy(&bits, (const double *)in + at + i, 8);
            bits = (bits | ((bits & lost) + lost)) & ~lost;
            memcpy(&kept, &bits, 8);
            odd[i] = kept;
        }
        float32_to_float16(count, (uint16_t *)out + at, odd, b, c, d);
    }
}
