/* The formats whose weights are scaled integers. Each names a packing of codes and one of scales,
 * and says where the file keeps an element's code. */
#ifndef SPK_CUDA_FORMATS_SCALED_CUH
#define SPK_CUDA_FORMATS_SCALED_CUH

#include "codes.cuh"
#include "scales.cuh"

#include "support/codebooks.h"

template <class Source, class PlainBlock, int Elements, class Codes, class Scales> struct Scaled {
    using Block = PlainBlock;
    static constexpr int elements = Elements;
    static constexpr uint32_t block_steps = Scales::steps;
    static constexpr uint32_t block_bytes = block_steps * Codes::bytes + Scales::bytes;

    struct Step {
        Codes codes;
        Scales scales;
    };

    template <class Byte> static DEVICE Step load(const Byte *block, uint32_t step, uint32_t lane) {
        Step loaded;
        loaded.codes.load(block + step * Codes::bytes, lane);
        loaded.scales.load(block + block_steps * Codes::bytes, step, lane);
        return loaded;
    }
    template <class Pair>
    static DEVICE void unpack(const Step &step, int octet, uint32_t, Pair (&pairs)[4]) {
#pragma unroll
        for (int index = 0; index < 4; index++) {
            pairs[index] = step.scales.apply(octet, Pair::of(step.codes.pair(octet, index)));
        }
    }
    static DEVICE void pack(uint8_t *block, const PlainRows &plain) {
        Codes codes = {};
#pragma unroll
        for (int octet = 0; octet < 4; octet++) {
            const Block &source = plain.block<Source>(octet);
            uint32_t first = plain.element<Source>(octet) & ~7U;
#pragma unroll
            for (int index = 0; index < 8; index++) {
                codes.set(octet, index, Source::code(source, first + index));
            }
        }
        codes.store(block + plain.step % block_steps * Codes::bytes, plain.lane);
        Scales::template pack<Source>(block + block_steps * Codes::bytes, plain);
    }
};

/* Field `index` of a byte that is divided into fields of Bits. */
template <int Bits> DEVICE uint32_t field(uint8_t byte, int index) {
    return byte >> index * Bits & ((1 << Bits) - 1);
}

#define CODE(expression)                                                                           \
    static DEVICE uint32_t code(const Block &block, uint32_t e) {                                  \
        return expression;                                                                         \
    }
#define SCALE_BYTE(expression)                                                                     \
    static DEVICE int scale_byte(const Block &block, [[maybe_unused]] int e) {                     \
        return expression;                                                                         \
    }
#define NIBBLE_OF_32 field<4>(block.quants[e % 16], e / 16)
#define FIFTH_BIT_OF_32 (field<1>(block.high[e / 8], e % 8) << 4)
#define PAIR_OF_256(bytes) field<2>(block.bytes[e / 128 * 32 + e % 32], e / 32 % 4)
#define NIBBLE_OF_256 field<4>(block.quants[e / 64 * 32 + e % 32], e / 32 % 2)

struct Q4_0 : Scaled<Q4_0, spk_block_q4_0, 32, BitCodes<4, 0, 8>, HalfScales> {
    CODE(NIBBLE_OF_32)
};

struct Q4_1 : Scaled<Q4_1, spk_block_q4_1, 32, BitCodes<4, 0, 0>, OffsetScales> {
    CODE(NIBBLE_OF_32)
};

struct Q5_0 : Scaled<Q5_0, spk_block_q5_0, 32, BitCodes<4, 1, 16>, HalfScales> {
    CODE(NIBBLE_OF_32 | FIFTH_BIT_OF_32)
};

struct Q5_1 : Scaled<Q5_1, spk_block_q5_1, 32, BitCodes<4, 1, 0>, OffsetScales> {
    CODE(NIBBLE_OF_32 | FIFTH_BIT_OF_32)
};

struct Q8_0 : Scaled<Q8_0, spk_block_q8_0, 32, ByteCodes, HalfScales> {
    CODE(block.quants[e] + 128)
};

struct Q2_0 : Scaled<Q2_0, spk_block_q2_0, 64, BitCodes<2, 0, 1>, StepScales> {
    CODE(field<2>(block.quants[e / 4], e % 4))
};

struct Q2_K : Scaled<Q2_K, spk_block_q2_k, 256, BitCodes<2, 0, 0>, NibbleScales> {
    CODE(PAIR_OF_256(quants))
    SCALE_BYTE(block.scales[e / 16])
};

struct Q3_K : Scaled<Q3_K, spk_block_q3_k, 256, BitCodes<2, 1, 4>, SignedScales<16>> {
    CODE(PAIR_OF_256(quants) | field<1>(block.high[e % 32], e / 32) << 2)
    SCALE_BYTE(spk_q3_k_scale(block.scales, e / 16) + 128)
};

struct Q4_K : Scaled<Q4_K, spk_block_q4_k, 256, BitCodes<4, 0, 0>, SixBitScales> {
    CODE(NIBBLE_OF_256)
};

struct Q5_K : Scaled<Q5_K, spk_block_q5_k, 256, BitCodes<4, 1, 0>, SixBitScales> {
    CODE(NIBBLE_OF_256 | field<1>(block.high[e % 32], e / 32) << 4)
};

struct Q6_K : Scaled<Q6_K, spk_block_q6_k, 256, BitCodes<4, 2, 32>, SignedScales<16>> {
    CODE(field<4>(block.quants[e / 128 * 64 + e % 64], e / 64 % 2) | PAIR_OF_256(high) << 4)
    SCALE_BYTE(block.scales[e / 16] + 128)
};

struct IQ4_NL : Scaled<IQ4_NL, spk_block_iq4_nl, 32, TableCodes<SPK_IQ4_VALUES>, HalfScales> {
    CODE(NIBBLE_OF_32)
};

struct IQ4_XS
    : Scaled<IQ4_XS, spk_block_iq4_xs, 256, TableCodes<SPK_IQ4_VALUES>, SignedScales<32>> {
    CODE(field<4>(block.quants[e / 32 * 16 + e % 16], e / 16 % 2))
    SCALE_BYTE(spk_iq4_xs_scale(&block, e / 32) + 128)
};

struct MXFP4 : Scaled<MXFP4, spk_block_mxfp4, 32, Fp4Codes, ExponentScales<MXFP4>> {
    CODE(NIBBLE_OF_32)
    SCALE_BYTE(block.exponent)
    static DEVICE float scale(uint8_t byte) {
        return spk_mxfp4_scale(byte);
    }
};

struct NVFP4 : Scaled<NVFP4, spk_block_nvfp4, 64, Fp4Codes, E4m3Scales> {
    CODE(field<4>(block.quants[e / 16 * 8 + e % 8], e / 8 % 2))
    /* The tensor cores would heed a sign or a NaN, which the file's format ignores. */
    SCALE_BYTE(block.scales[e / 16] == 0x7F ? 0 : least(block.scales[e / 16] & 0x7F, 0x7E))
    static DEVICE float scale(uint8_t byte) {
        return spk_nvfp4_scale(byte);
    }
};

#undef CODE
#undef SCALE_BYTE
#undef NIBBLE_OF_32
#undef FIFTH_BIT_OF_32
#undef PAIR_OF_256
#undef NIBBLE_OF_256

#endif
