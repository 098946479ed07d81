/* The formats whose codes are E4M3. Those unpack to F16 over SPK_E4M3_OVER_HALF, and the scale
 * makes up for it, which also keeps a usual scale clear of F16's subnormals. */
#ifndef SPK_CUDA_FORMATS_FP8_CUH
#define SPK_CUDA_FORMATS_FP8_CUH

#include "scaled.cuh"

/* A word has two pairs. The first lies where an F16 has its bits, and the second in the rest. */
struct Fp8Codes : Words<8> {
    DEVICE uint32_t pair(int octet, int index) const {
        uint32_t codes = word[2 * octet + index / 2];
        return (index % 2 ? choose_bits(twice(0x8000), codes << 1, codes << 7) : codes) &
               twice(0xBF80);
    }
    DEVICE void set(int octet, int element, uint32_t code) {
        uint32_t sign = code >> 7;
        uint32_t size = code & 0x7F;
        uint32_t half = element / 2 % 2 ? sign << 14 | size : sign << 15 | size << 7;
        word[2 * octet + element / 4] |= half << element % 2 * 16;
    }
};

/* The file's F32 scale for all the columns of so many steps, as the F16 that multiplies. */
template <int Steps> struct Fp8Scales : StepScales {
    static constexpr uint32_t steps = Steps;

    template <class Source> static DEVICE void pack(uint8_t *data, const PlainRows &plain) {
        auto scale = [&](int row) {
            const auto &block = plain.block<Source>(row);
            return __uint_as_float(block.scale[0] | uint32_t(block.scale[1]) << 16) *
                   SPK_E4M3_OVER_HALF;
        };
        place<uint32_t>(data, plain.lane / 4) = pair_of(scale(0), scale(1));
    }
};

/* Its rows may end anywhere, so it is packed element by element. */
struct F8_E4M3 {
    using Step = Fp8Codes;
    static constexpr uint32_t block_steps = 1;
    static constexpr uint32_t block_bytes = Step::bytes;

    template <class Byte> static DEVICE Step load(const Byte *block, uint32_t, uint32_t lane) {
        Step loaded;
        loaded.load(block, lane);
        return loaded;
    }
    template <class Pair>
    static DEVICE void unpack(const Step &step, int octet, uint32_t, Pair (&pairs)[4]) {
#pragma unroll
        for (int index = 0; index < 4; index++) {
            pairs[index] = Pair::of(step.pair(octet, index))
                               .times(Pair::of(SPK_E4M3_OVER_HALF, SPK_E4M3_OVER_HALF));
        }
    }
    static DEVICE void pack(uint8_t *block, const PlainRows &plain) {
        Step codes = {};
#pragma unroll
        for (int index = 0; index < 32; index++) {
            int octet = index / 8;
            codes.set(octet, index % 8,
                      plain.block<uint8_t>(octet, plain.column(octet) + index % 8, 1));
        }
        codes.store(block, plain.lane);
    }
};

struct F8_BLOCK : Scaled<F8_BLOCK, spk_block_f8_block, 64, Fp8Codes, Fp8Scales<1>> {
    static DEVICE uint32_t code(const Block &block, int e) {
        return block.codes[e];
    }
};

struct F8_G128 : Scaled<F8_G128, spk_block_f8_g128, 128, Fp8Codes, Fp8Scales<2>> {
    static DEVICE uint32_t code(const Block &block, int e) {
        return block.codes[e];
    }
};

struct MXFP8 : Scaled<MXFP8, spk_block_mxfp8, 32, Fp8Codes, FloatScales<32, MXFP8>> {
    static DEVICE uint32_t code(const Block &block, int e) {
        return block.codes[e];
    }
    static DEVICE int scale_byte(const Block &block, int) {
        return block.exponent;
    }
    static DEVICE float scale(uint8_t byte) {
        return __uint_as_float(uint32_t(byte) << 23) * SPK_E4M3_OVER_HALF;
    }
};

#endif
