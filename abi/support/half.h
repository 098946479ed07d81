/* Narrow floats to and from float32, in portable integer arithmetic. Rounding is to nearest even.
 */
#ifndef SPK_SUPPORT_HALF_H
#define SPK_SUPPORT_HALF_H

#include <stdint.h>
#include <string.h>

/* Marks a helper that CUDA kernels may call too. */
#ifdef __CUDACC__
#define SPK_PORTABLE static inline __host__ __device__
#else
#define SPK_PORTABLE static inline
#endif

SPK_PORTABLE uint32_t spk_float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

SPK_PORTABLE float spk_bits_to_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

SPK_PORTABLE float spk_half_to_float(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = half & 0x7FFFU;
    if (magnitude < 0x0400) { /* subnormal: a count of 2^-24 */
        return spk_bits_to_float(sign | spk_float_to_bits((float)magnitude / 16777216.0F));
    }
    uint32_t rebias = magnitude >= 0x7C00 ? 0x70000000 : 0x38000000;
    return spk_bits_to_float(sign | ((magnitude << 13) + rebias));
}

SPK_PORTABLE uint16_t spk_float_to_half(float value) {
    uint32_t bits = spk_float_to_bits(value);
    uint32_t sign = (bits >> 16) & 0x8000;
    uint32_t magnitude = bits & 0x7FFFFFFF;
    if (magnitude >= 0x47800000) { /* 65536 and beyond */
        return (uint16_t)(sign | (magnitude > 0x7F800000 ? 0x7E00 : 0x7C00));
    }
    if (magnitude < 0x38800000) { /* floats next to 0.5 are 2^-24 apart, so the sum rounds it */
        return (uint16_t)(sign |
                          (spk_float_to_bits(spk_bits_to_float(magnitude) + 0.5F) - 0x3F000000));
    }
    return (uint16_t)(sign | ((magnitude - 0x38000000 + 0x0FFF + ((magnitude >> 13) & 1)) >> 13));
}

SPK_PORTABLE float spk_bfloat_to_float(uint16_t bfloat) {
    return spk_bits_to_float((uint32_t)bfloat << 16);
}

SPK_PORTABLE uint16_t spk_float_to_bfloat(float value) {
    uint32_t bits = spk_float_to_bits(value);
    if ((bits & 0x7FFFFFFF) > 0x7F800000) { /* rounding could turn a NaN into infinity */
        return (uint16_t)((bits >> 16) | 0x40);
    }
    return (uint16_t)((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

/* An E4M3's seven bits of size, at the top of an F16's mantissa and the bottom of its exponent, are
 * that number over this, subnormals included. */
#define SPK_E4M3_OVER_HALF 256.0F

SPK_PORTABLE float spk_e4m3_to_float(uint8_t code) {
    uint32_t size = (code & 0x7F) == 0x7F ? 0x7E00U : (code & 0x7FU) << 7;
    return spk_half_to_float((uint16_t)((code & 0x80U) << 8 | size)) * SPK_E4M3_OVER_HALF;
}

SPK_PORTABLE float spk_e8m0_to_float(uint8_t exponent) {
    return spk_bits_to_float(exponent ? (uint32_t)exponent << 23 : 0x00400000U);
}

#endif
