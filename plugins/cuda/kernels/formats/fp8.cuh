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

/* An F32 scale for all of a step's 64 columns. */
struct WideScales {
    static constexpr uint32_t steps = 1;
    static constexpr uint32_t bytes = 64;
    float2 rows;

    DEVICE void load(const uint8_t *data, uint32_t, uint32_t lane) {
        rows = at<float2>(data, lane / 4);
    }
    template <class Pair> DEVICE Pair apply(int octet, Pair codes) const {
        Pair both = Pair::of(rows.x * SPK_E4M3_OVER_HALF, rows.y * SPK_E4M3_OVER_HALF);
        return codes.times(both.spread(octet % 2));
    }
    template <class Source> static DEVICE void pack(uint8_t *data, const PlainRows &plain) {
        for (int row = 0; row < 2; row++) {
            const auto &block = plain.block<Source>(row);
            place<uint32_t>(data, plain.lane / 4 * 2 + row) =
                block.scale[0] | uint32_t(block.scale[1]) << 16;
        }
    }
};

/* Its rows may end anywhere, so it is packed element by element. */
struct F8_E4M3 {
    using Step = Fp8Codes;
    static constexpr uint32_t block_steps = 1;
    static constexpr uint32_t block_bytes = Step::bytes;

    static DEVICE Step load(const uint8_t *block, uint32_t, uint32_t lane) {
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
#pragma unroll 1
        for (int index = 0; index < 32; index++) {
            int octet = index / 8;
            codes.set(octet, index % 8,
                      plain.block<uint8_t>(octet, plain.column(octet) + index % 8, 1));
        }
        codes.store(block, plain.lane);
    }
};

struct F8_BLOCK : Scaled<F8_BLOCK, spk_block_f8_block, 64, Fp8Codes, WideScales> {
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
