/* How the integers of a step are packed, for each width. `pair` gives two of them as exact F16. */
#ifndef SPK_CUDA_FORMATS_CODES_CUH
#define SPK_CUDA_FORMATS_CODES_CUH

#include "pair.cuh"

/* So many words of each lane, laid out so that a warp reads them in whole lines. */
template <int Count> struct Words {
    static constexpr uint32_t bytes = Count * 128;
    uint32_t word[Count ? Count : 1];

    template <class Byte> DEVICE void load(const Byte *data, uint32_t lane) {
        if constexpr (Count == 1) {
            word[0] = load_packed<uint32_t>(data, lane);
        } else if constexpr (Count == 2) {
            uint2 both = load_packed<uint2>(data, lane);
            word[0] = both.x;
            word[1] = both.y;
        } else {
#pragma unroll
            for (int quad = 0; quad < Count / 4; quad++) {
                uint4 four = load_codes(data + quad * 512, lane);
                word[4 * quad] = four.x;
                word[4 * quad + 1] = four.y;
                word[4 * quad + 2] = four.z;
                word[4 * quad + 3] = four.w;
            }
        }
    }
    DEVICE void store(uint8_t *data, uint32_t lane) const {
        constexpr int together = Count == 0 ? 1 : Count < 4 ? Count : 4;
        for (int index = 0; index < Count; index++) {
            place<uint32_t>(data, (index / together * 32 + lane) * together + index % together) =
                word[index];
        }
    }
};

/* Integers of Low + High bits, less Bias. The two of a pair lie 16 bits apart, and the pairs of one
 * byte have their high bits equally far from their low ones, so that they share their shifts. */
template <int Low, int High, int Bias> struct BitCodes {
    static constexpr uint32_t bytes = (Low + High) * 128;
    Words<Low> low;
    Words<High> high;

    /* Counted along the low halves of the words. */
    static DEVICE constexpr int high_place(int low_place) {
        constexpr int sharing = Low / (High ? High : 1);
        int byte = low_place / 8;
        return low_place % 8 + byte % sharing * High + byte / sharing * 8;
    }
    template <class Byte> DEVICE void load(const Byte *data, uint32_t lane) {
        low.load(data, lane);
        high.load(data + low.bytes, lane);
    }
    DEVICE uint32_t pair(int octet, int index) const {
        int from = (4 * octet + index) * Low;
        int shift = from % 8;
        uint32_t bits = mask_into(low.word[from / 16] >> (from & 8),
                                  twice(((1 << Low) - 1) << shift), counting_half(shift));
        if constexpr (High > 0) {
            uint32_t word = high.word[high_place(from) / 16];
            int left = shift + Low - high_place(from) % 16;
            bits = mask_into(left >= 0 ? word << left : word >> -left,
                             twice(((1 << High) - 1) << (shift + Low)), bits);
        }
        return pair_subtract(bits, counting_half(shift, Bias));
    }
    DEVICE void set(int octet, int element, uint32_t code) {
        int to = (4 * octet + element / 2) * Low;
        int half = element % 2 * 16;
        low.word[to / 16] |= (code & ((1 << Low) - 1)) << (to % 16 + half);
        if constexpr (High > 0) {
            high.word[high_place(to) / 16] |= code >> Low << (high_place(to) % 16 + half);
        }
    }
    DEVICE void store(uint8_t *data, uint32_t lane) const {
        low.store(data, lane);
        high.store(data + low.bytes, lane);
    }
};

/* Bytes, less 128. */
struct ByteCodes : Words<8> {
    DEVICE uint32_t pair(int octet, int index) const {
        return byte_pair(word[2 * octet + index / 2], index % 2, 128);
    }
    DEVICE void set(int octet, int element, uint32_t code) {
        word[2 * octet + element / 4] |= code << element % 4 * 8;
    }
};

/* E2M1, doubled. Its three bits of size, set at the bottom of an F16's exponent, are that number
 * over 2^14, subnormals included. */
struct Fp4Codes : Words<4> {
    /* The two of a pair lie 16 bits apart. */
    static DEVICE constexpr int place_of(int element) {
        return element % 2 * 16 + element / 2 * 4;
    }
    DEVICE uint32_t pair(int octet, int index) const {
        uint32_t codes = word[octet];
        /* Each byte's sign and size, of its high or its low code. */
        uint32_t bytes = index % 2 ? choose_bits(0x80808080, codes, codes >> 3)
                                   : choose_bits(0x80808080, codes << 4, codes << 1);
        return pair_multiply((index / 2 ? bytes : bytes << 8) & 0x8E008E00, twice(0x7800));
    }
    DEVICE void set(int octet, int element, uint32_t code) {
        word[octet] |= code << place_of(element);
    }
};

/* Four bits that choose one of 16 signed bytes. The table lives in the instructions. */
template <int... Values> struct TableCodes : Words<4> {
    template <int Quarter> static DEVICE constexpr uint32_t table() {
        constexpr int values[] = {(Values + 128)...};
        return uint32_t(values[4 * Quarter]) | uint32_t(values[4 * Quarter + 1]) << 8 |
               uint32_t(values[4 * Quarter + 2]) << 16 | uint32_t(values[4 * Quarter + 3]) << 24;
    }
    DEVICE uint32_t pair(int octet, int index) const {
        uint32_t codes = word[octet] >> index / 2 * 16;
        uint32_t lower = __byte_perm(table<0>(), table<1>(), codes & 0x7777);
        uint32_t upper = __byte_perm(table<2>(), table<3>(), codes & 0x7777);
        return byte_pair(__byte_perm(lower, upper, (codes >> 1 & 0x4444) | 0x3210), index % 2, 128);
    }
    DEVICE void set(int octet, int element, uint32_t code) {
        word[octet] |= code << element * 4;
    }
};

#endif
