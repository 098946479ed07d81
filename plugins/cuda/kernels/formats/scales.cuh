/* How the scales of a block of steps are packed, for each kind. `apply` turns a pair of integers
 * into weights. Lanes that share a scale load, and when packing store, the same word. */
#ifndef SPK_CUDA_FORMATS_SCALES_CUH
#define SPK_CUDA_FORMATS_SCALES_CUH

#include "pair.cuh"

/* An F16 scale for each run of 32. */
struct HalfScales {
    static constexpr uint32_t steps = 1;
    static constexpr uint32_t bytes = 64;
    uint2 runs;

    template <class Byte> DEVICE void load(const Byte *data, uint32_t, uint32_t lane) {
        runs = load_packed<uint2>(data, lane / 4);
    }
    template <class Pair> DEVICE Pair apply(int octet, Pair codes) const {
        return codes.times(Pair::of(octet / 2 ? runs.y : runs.x).spread(octet % 2));
    }
    template <class Source> static DEVICE void pack(uint8_t *data, const PlainRows &plain) {
        for (int octet = 0; octet < 4; octet++) {
            place<uint16_t>(data, plain.lane / 4 * 4 + octet) = plain.block<Source>(octet).scale;
        }
    }
};

/* An F16 scale for all of a step's 64 columns. */
struct StepScales {
    static constexpr uint32_t steps = 1;
    static constexpr uint32_t bytes = 32;
    uint32_t rows;

    template <class Byte> DEVICE void load(const Byte *data, uint32_t, uint32_t lane) {
        rows = load_packed<uint32_t>(data, lane / 4);
    }
    template <class Pair> DEVICE Pair apply(int octet, Pair codes) const {
        return codes.times(Pair::of(rows).spread(octet % 2));
    }
    template <class Source> static DEVICE void pack(uint8_t *data, const PlainRows &plain) {
        place<uint32_t>(data, plain.lane / 4) =
            plain.block<Source>(0).scale | uint32_t(plain.block<Source>(1).scale) << 16;
    }
};

/* An F16 scale and an F16 offset for each run of 32. */
struct OffsetScales {
    static constexpr uint32_t steps = 1;
    static constexpr uint32_t bytes = 128;
    uint4 octets;

    template <class Byte> DEVICE void load(const Byte *data, uint32_t, uint32_t lane) {
        octets = load_packed<uint4>(data, lane / 4);
    }
    template <class Pair> DEVICE Pair apply(int octet, Pair codes) const {
        uint32_t words[] = {octets.x, octets.y, octets.z, octets.w};
        Pair both = Pair::of(words[octet]);
        return codes.times_plus(both.spread(0), both.spread(1));
    }
    template <class Source> static DEVICE void pack(uint8_t *data, const PlainRows &plain) {
        for (int octet = 0; octet < 4; octet++) {
            const auto &block = plain.block<Source>(octet);
            place<uint32_t>(data, plain.lane / 4 * 4 + octet) = block.scale | uint32_t(block.offset)
                                                                                  << 16;
        }
    }
};

/* A block's scale, and its minimum with the sign changed, so that one product gives both terms. */
template <class Block> DEVICE uint32_t scale_and_offset(const Block &block) {
    return block.scale | (block.minimum ^ 0x8000U) << 16;
}

/* Q4_K's and Q5_K's six-bit scale and minimum for each run, in no more room than the file's. Octets
 * 0 and 1 lie in a word, octet 2 in a halfword, and octet 3 in the bits that those leave. */
struct SixBitScales {
    static constexpr uint32_t steps = 4;
    static constexpr uint32_t bytes = 256;
    uint2 rows;
    uint32_t word;
    uint32_t halfword;

    template <class Byte> DEVICE void load(const Byte *data, uint32_t step, uint32_t lane) {
        word = load_packed<uint32_t>(data + step * 32, lane / 4);
        halfword = load_packed<uint16_t>(data + 128 + step * 16, lane / 4);
        rows = load_packed<uint2>(data + 192, lane / 4);
    }
    template <class Pair> DEVICE Pair apply(int octet, Pair codes) const {
        uint32_t spread = __byte_perm(halfword, 0, 0x4140);
        uint32_t bits = octet == 3 ? mask_into(word >> 12, twice(15),
                                               mask_into(spread >> 2, twice(48), counting_half(0)))
                                   : mask_into(octet == 2 ? spread : word >> 6 * octet, twice(63),
                                               counting_half(0));
        Pair row = Pair::of(octet % 2 ? rows.y : rows.x);
        Pair both = Pair::of(bits).times_plus(row, row.times(Pair::of(-1024.0F, -1024.0F)));
        return codes.times_plus(both.spread(0), both.spread(1));
    }
    template <class Source> static DEVICE void pack(uint8_t *data, const PlainRows &plain) {
        uint32_t fields[4];
        for (int octet = 0; octet < 4; octet++) {
            const auto &block = plain.block<Source>(octet);
            int run = plain.element<Source>(octet) / 32;
            fields[octet] = spk_q4_k_scale(block.scales, run) | spk_q4_k_minimum(block.scales, run)
                                                                    << 16;
            place<uint32_t>(data + 192, plain.lane / 4 * 2 + octet % 2) = scale_and_offset(block);
        }
        uint32_t index = plain.step % steps * 8 + plain.lane / 4;
        place<uint32_t>(data, index) = fields[0] | fields[1] << 6 | (fields[3] & twice(15)) << 12;
        place<uint16_t>(data + 128, index) =
            uint16_t(__byte_perm(fields[2] | (fields[3] & twice(48)) << 2, 0, 0x4420));
    }
};

/* A byte for each Run of 16 or 32 columns, in a word with those of the lane's other octets. */
template <int Run, int Steps> struct ScaleBytes {
    static constexpr uint32_t steps = Steps;
    static constexpr uint32_t bytes = Steps * 1024 / Run;
    uint32_t octets;

    static DEVICE uint32_t index(uint32_t step, uint32_t lane) {
        return (step * 32 + lane) / (Run / 8);
    }
    template <class Byte> DEVICE void load(const Byte *data, uint32_t step, uint32_t lane) {
        octets = load_packed<uint32_t>(data + 4 * index(step, 0), index(0, lane));
    }
    template <class Source> static DEVICE void pack(uint8_t *data, const PlainRows &plain) {
        for (int octet = 0; octet < 4; octet++) {
            data[index(plain.step % Steps, plain.lane) * 4 + octet] = uint8_t(
                Source::scale_byte(plain.block<Source>(octet), plain.element<Source>(octet)));
        }
    }
};

/* The byte, less 128, times the block's F16 scale. */
template <int Run> struct SignedScales : ScaleBytes<Run, 4> {
    using Bytes = ScaleBytes<Run, 4>;
    static constexpr uint32_t bytes = Bytes::bytes + 32;
    uint32_t rows;

    template <class Byte> DEVICE void load(const Byte *data, uint32_t step, uint32_t lane) {
        Bytes::load(data, step, lane);
        rows = load_packed<uint32_t>(data + Bytes::bytes, lane / 4);
    }
    template <class Pair> DEVICE Pair apply(int octet, Pair codes) const {
        Pair both = Pair::of(byte_pair(this->octets, octet / 2, 128)).times(Pair::of(rows));
        return codes.times(both.spread(octet % 2));
    }
    template <class Source> static DEVICE void pack(uint8_t *data, const PlainRows &plain) {
        Bytes::template pack<Source>(data, plain);
        place<uint32_t>(data + Bytes::bytes, plain.lane / 4) =
            plain.block<Source>(0).scale | uint32_t(plain.block<Source>(1).scale) << 16;
    }
};

/* Q2_K's: the byte is four bits of scale under four of minimum. */
struct NibbleScales : ScaleBytes<16, 4> {
    static constexpr uint32_t bytes = ScaleBytes::bytes + 64;
    uint2 rows;

    template <class Byte> DEVICE void load(const Byte *data, uint32_t step, uint32_t lane) {
        ScaleBytes::load(data, step, lane);
        rows = load_packed<uint2>(data + ScaleBytes::bytes, lane / 4);
    }
    template <class Pair> DEVICE Pair apply(int octet, Pair codes) const {
        constexpr uint32_t base = (counting_half(0) & 0xFFFF) | (counting_half(4) & 0xFFFF0000);
        uint32_t bits = mask_into(__byte_perm(octets, 0, 0x1111 * octet), 0x00F0000F, base);
        Pair both =
            Pair::of(pair_subtract(bits, base)).times(Pair::of(octet % 2 ? rows.y : rows.x));
        return codes.times_plus(both.spread(0), both.spread(1));
    }
    template <class Source> static DEVICE void pack(uint8_t *data, const PlainRows &plain) {
        ScaleBytes::pack<Source>(data, plain);
        for (int row = 0; row < 2; row++) {
            place<uint32_t>(data + ScaleBytes::bytes, plain.lane / 4 * 2 + row) =
                scale_and_offset(plain.block<Source>(row));
        }
    }
};

/* The byte is a small float. */
template <int Run, class Source> struct FloatScales : ScaleBytes<Run, 1> {
    template <class Pair> DEVICE Pair apply(int octet, Pair codes) const {
        uint32_t run = this->octets >> octet / 2 * 16;
        Pair both = Pair::of(Source::scale(uint8_t(run)), Source::scale(uint8_t(run >> 8)));
        return codes.times(both.spread(octet % 2));
    }
};

/* The byte is twice the scale, in E4M3 with no sign, which is the top of an F16 over 256. */
struct E4m3Scales : ScaleBytes<16, 1> {
    template <class Pair> DEVICE Pair apply(int octet, Pair codes) const {
        Pair both = Pair::of(__byte_perm(octets, 0, octet / 2 ? 0x4342 : 0x4140) << 7);
        return codes.times(both.times(Pair::of(128.0F, 128.0F)).spread(octet % 2));
    }
};

/* The byte is the exponent of twice the scale. In F16 the least of them are all zero, so they need
 * no care there. */
template <class Source> struct ExponentScales : FloatScales<32, Source> {
    using FloatScales<32, Source>::apply;

    DEVICE Halves apply(int octet, Halves codes) const {
        auto scale = [&](int which) {
            return __uint_as_float(__byte_perm(this->octets, 0, 0x4440 + which) << 23) / 2;
        };
        return codes.times(Halves::of(scale(octet & 2), scale(octet | 1)).spread(octet % 2));
    }
};

#endif
