/* F32, F16 and BF16, which are kept as they are, in the order in which lanes read them. */
#ifndef SPK_CUDA_FORMATS_FLOATS_CUH
#define SPK_CUDA_FORMATS_FLOATS_CUH

#include "codes.cuh"

template <class Source, class Element> struct Unscaled {
    static constexpr int pair_words = sizeof(Element) / 2;
    using Step = Words<16 * pair_words>;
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
            pairs[index] =
                Source::template pair<Pair>(&step.word[(4 * octet + index) * pair_words]);
        }
    }
    static DEVICE void pack(uint8_t *block, const PlainRows &plain) {
        constexpr int together = 16 / sizeof(Element);
#pragma unroll 1
        for (int index = 0; index < 32; index++) {
            place<Element>(block,
                           (index / together * 32 + plain.lane) * together + index % together) =
                plain.block<Element>(index / 8, plain.column(index / 8) + index % 8, 1);
        }
    }
};

struct F32 : Unscaled<F32, uint32_t> {
    template <class Pair> static DEVICE Pair pair(const uint32_t *words) {
        return Pair::of(__uint_as_float(words[0]), __uint_as_float(words[1]));
    }
};

struct F16 : Unscaled<F16, uint16_t> {
    template <class Pair> static DEVICE Pair pair(const uint32_t *words) {
        return Pair::of(words[0]);
    }
};

struct BF16 : Unscaled<BF16, uint16_t> {
    template <class Pair> static DEVICE Pair pair(const uint32_t *words) {
        return Pair::of(__uint_as_float(words[0] << 16), __uint_as_float(words[0] & 0xFFFF0000));
    }
};

#endif
