/* IQ2_S, IQ3_XXS and IQ3_S, the grids that a large MoE's experts mostly take. Unpacking bounds
 * their matmuls, so their fields are sorted by lane, where a few instructions find them. That keeps
 * the file's size, except that IQ3_XXS's eighth signs are spelt out. */
#ifndef SPK_CUDA_FORMATS_SIGNED_GRIDS_CUH
#define SPK_CUDA_FORMATS_SIGNED_GRIDS_CUH

#include "scaled.cuh"

#include "support/codebook_grids.h"

template <class Word, size_t Count> struct Points { Word words[Count]; };

/* Each byte of a point goes as high as it can, so that the F16 which counts it is the smaller. */
template <class Word, size_t Count>
constexpr Points<Word, Count> raised(const Word (&grid)[Count], int shift) {
    Points<Word, Count> points = {};
    for (size_t index = 0; index < Count; index++) {
        points.words[index] = grid[index] << shift;
    }
    return points;
}

static __device__ const auto iq2_s_points = raised<uint64_t>({SPK_IQ2_S_GRID}, 2);
static __device__ const auto iq3_xxs_points = raised<uint32_t>({SPK_IQ3_XXS_GRID}, 2);
static __device__ const auto iq3_s_points = raised<uint32_t>({SPK_IQ3_S_GRID}, 4);

/* An octet as the file has it. Its weights are d * (1 + 2 * step) * unit * point. */
struct GridOctet {
    uint32_t low;  /* a byte of the index of each of its points */
    uint32_t high; /* the two bits that are left of those indices */
    uint32_t signs;
    uint32_t step;
};

/* An octet is so many points. `Sharers` lanes share four steps of scale, one for each octet. */
template <class Source, class PlainBlock, int OctetPoints, bool High, int Sharers>
struct SignedGrid {
    using Block = PlainBlock;
    static constexpr int elements = 256;
    static constexpr uint32_t block_steps = 4;
    /* Where the parts of a step start. The rows' scales follow the last step. */
    static constexpr uint32_t signs_start = Words<OctetPoints>::bytes;
    static constexpr uint32_t high_start = signs_start + 128;
    static constexpr uint32_t steps_start = high_start + (High ? 32 : 0);
    static constexpr uint32_t step_bytes = steps_start + 64 / Sharers;
    static constexpr uint32_t block_bytes = block_steps * step_bytes + 32;

    struct Step {
        Words<OctetPoints> low;
        uint32_t signs; /* of pair p of octet o: bits 4o + p and 16 more */
        uint32_t high;
        uint32_t steps; /* a byte for each row, with a nibble for each run */
        uint32_t rows;
    };

    template <class Byte> static DEVICE Step load(const Byte *block, uint32_t step, uint32_t lane) {
        const Byte *data = block + step * step_bytes;
        Step loaded;
        loaded.low.load(data, lane);
        loaded.signs = load_packed<uint32_t>(data + signs_start, lane);
        loaded.high = High ? load_packed<uint8_t>(data + high_start, lane) : 0;
        loaded.steps = load_packed<uint16_t>(data + steps_start, lane / Sharers);
        loaded.rows = load_packed<uint32_t>(block + block_steps * step_bytes, lane / 4);
        return loaded;
    }
    static DEVICE uint32_t index_of(const Step &step, int point) {
        constexpr int bits = 2 / OctetPoints;
        uint32_t low = __byte_perm(step.low.word[point / 4], 0, 0x4440 + point % 4);
        return High ? mask_into(step.high << (8 - bits * point), ((1 << bits) - 1) << 8, low) : low;
    }
    template <class Pair>
    static DEVICE void unpack(const Step &step, int octet, uint32_t, Pair (&pairs)[4]) {
        constexpr float unit = Source::unit;
        int nibble = octet / 2 * 4;
        float odd = float(1 - (2048 >> nibble)) * unit;
        uint32_t steps = mask_into(__byte_perm(step.steps, 0, 0x4140), twice(15 << nibble),
                                   counting_half(nibble));
        Pair scales = Pair::of(steps)
                          .times_plus(Pair::of(2 * unit, 2 * unit), Pair::of(odd, odd))
                          .times(Pair::of(step.rows));
        float base = -float(1024 >> Source::shift);
        Pair offsets = scales.times(Pair::of(base, base));
        uint2 bytes = Source::look_up(step, octet);
#pragma unroll
        for (int index = 0; index < 4; index++) {
            uint32_t counted =
                __byte_perm(index / 2 ? bytes.y : bytes.x, counting_half(Source::shift),
                            index % 2 ? 0x5352 : 0x5150);
            pairs[index] = Pair::of(counted)
                               .times_plus(scales.spread(octet % 2), offsets.spread(octet % 2))
                               .signed_by(step.signs << (15 - 4 * octet - index));
        }
    }
    static DEVICE void pack(uint8_t *block, const PlainRows &plain) {
        Step packed = {};
#pragma unroll
        for (int octet = 0; octet < 4; octet++) {
            const Block &source = plain.block<Source>(octet);
            GridOctet read = Source::read(source, plain.element<Source>(octet) / 8);
            packed.low.word[octet * OctetPoints / 4] |= read.low << octet * OctetPoints % 4 * 8;
            packed.high |= read.high << 2 * octet;
            packed.steps |= read.step << (octet % 2 * 8 + octet / 2 * 4);
            packed.rows |= uint32_t(source.scale) << octet % 2 * 16;
#pragma unroll
            for (int index = 0; index < 8; index++) {
                packed.signs |= (read.signs >> index & 1)
                                << (4 * octet + index / 2 + index % 2 * 16);
            }
        }
        uint8_t *data = block + plain.step % block_steps * step_bytes;
        packed.low.store(data, plain.lane);
        place<uint32_t>(data + signs_start, plain.lane) = packed.signs;
        if (High) {
            data[high_start + plain.lane] = uint8_t(packed.high);
        }
        place<uint16_t>(data + steps_start, plain.lane / Sharers) = uint16_t(packed.steps);
        place<uint32_t>(block + block_steps * step_bytes, plain.lane / 4) = packed.rows;
    }
};

/* `read` is given the octet's number within its block. */
struct IQ2_S : SignedGrid<IQ2_S, spk_block_iq2_s, 1, true, 2> {
    static constexpr int shift = 2;
    static constexpr float unit = 0.125;

    static DEVICE GridOctet read(const Block &block, uint32_t octet) {
        return {block.points[octet], field<2>(block.high[octet / 4], octet % 4), block.signs[octet],
                field<4>(block.scales[octet / 4], octet / 2 % 2)};
    }
    static DEVICE uint2 look_up(const Step &step, int octet) {
        uint64_t bytes = __ldg(&iq2_s_points.words[index_of(step, octet)]);
        return {uint32_t(bytes), uint32_t(bytes >> 32)};
    }
};

struct IQ3_XXS : SignedGrid<IQ3_XXS, spk_block_iq3_xxs, 2, false, 4> {
    static constexpr int shift = 2;
    static constexpr float unit = 0.25;

    static DEVICE GridOctet read(const Block &block, uint32_t octet) {
        const uint8_t *bytes = block.words[octet / 4];
        uint32_t word = at<uint16_t>(bytes, 0) | uint32_t(at<uint16_t>(bytes, 1)) << 16;
        return {at<uint16_t>(block.points, octet), 0, spk_iq_signs(word >> octet % 4 * 7),
                word >> 28};
    }
    static DEVICE uint2 look_up(const Step &step, int octet) {
        return {__ldg(&iq3_xxs_points.words[index_of(step, 2 * octet)]),
                __ldg(&iq3_xxs_points.words[index_of(step, 2 * octet + 1)])};
    }
};

struct IQ3_S : SignedGrid<IQ3_S, spk_block_iq3_s, 2, true, 4> {
    static constexpr int shift = 4;
    static constexpr float unit = 1;

    static DEVICE GridOctet read(const Block &block, uint32_t octet) {
        return {at<uint16_t>(block.points, octet), field<2>(block.high[octet / 4], octet % 4),
                block.signs[octet], field<4>(block.scales[octet / 8], octet / 4 % 2)};
    }
    static DEVICE uint2 look_up(const Step &step, int octet) {
        return {__ldg(&iq3_s_points.words[index_of(step, 2 * octet)]),
                __ldg(&iq3_s_points.words[index_of(step, 2 * octet + 1)])};
    }
};

#endif
