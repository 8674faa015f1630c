// See Backend.random.
#pragma once
#include "common.h"

static const uint64_t RANDOM_STEP = 0x9E3779B97F4A7C15;
INLINE uint64_t mixed(uint64_t z) {
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}
INLINE float uniform(uint64_t z) { return (int32_t)(mixed(z) >> 40) * 0x1p-24f; }
INLINE double wide_uniform(uint64_t z) { return (int64_t)(mixed(z) >> 11) * 0x1p-53; }
