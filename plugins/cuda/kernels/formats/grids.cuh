/* IQ1, IQ2_XXS and IQ2_XS, whose octets are points of a grid. Their blocks stay as the file has
 * them, but with the halfwords of a tile's 16 rows interleaved, so that one load serves both of a
 * lane's rows. Each format lists the halfwords that an octet needs, and decodes them. */
#ifndef SPK_CUDA_FORMATS_GRIDS_CUH
#define SPK_CUDA_FORMATS_GRIDS_CUH

#include "pair.cuh"

#include "support/codebook_grids.h"

#include <stddef.h>

static __device__ const uint64_t iq1_grid[] = {SPK_IQ1_GRID};
static __device__ const uint64_t iq2_xxs_grid[] = {SPK_IQ2_XXS_GRID};
static __device__ const uint64_t iq2_xs_grid[] = {SPK_IQ2_XS_GRID};

/* Weight e is scale * (byte e of the point + shift), negated if bit e of `signs` is set. */
struct Point {
    uint64_t bytes;
    uint32_t signs;
    float scale;
    float shift;
};

template <class Source, class PlainBlock, int Fields, bool Shifted = false> struct Grid {
    using Block = PlainBlock;
    static constexpr int elements = 256;
    static constexpr uint32_t block_steps = 4;
    static constexpr uint32_t block_bytes = CUDA_TILE_ROWS * sizeof(Block);

    struct Step {
        uint32_t runs[2][Fields];
    };
    struct Offsets {
        size_t bytes[Fields];
    };

    template <class Byte> static DEVICE Step load(const Byte *block, uint32_t step, uint32_t lane) {
        Step loaded;
#pragma unroll
        for (int run = 0; run < 2; run++) {
            Offsets offsets = Source::offsets(2 * step + run, lane % 4);
#pragma unroll
            for (int index = 0; index < Fields; index++) {
                uint32_t halfword = uint32_t(offsets.bytes[index]) / 2;
                loaded.runs[run][index] = load_packed<uint32_t>(block, halfword * 8 + lane / 4);
            }
        }
        return loaded;
    }
    template <class Pair>
    static DEVICE void unpack(const Step &step, int octet, uint32_t lane, Pair (&pairs)[4]) {
        uint32_t fields[Fields];
#pragma unroll
        for (int index = 0; index < Fields; index++) {
            fields[index] = step.runs[octet / 2][index] >> octet % 2 * 16 & 0xFFFF;
        }
        Point point = Source::decode(fields, octet / 2, lane % 4);
        Pair scale = Pair::of(point.scale, point.scale);
        uint32_t signs = point.signs | point.signs << 15;
#pragma unroll
        for (int index = 0; index < 4; index++) {
            uint32_t bytes = uint32_t(point.bytes >> index / 2 * 32);
            uint32_t values =
                Shifted ? pair_subtract(byte_pair(bytes ^ 0x80808080, index % 2, 128),
                                        pair_of(-point.shift, -point.shift))
                        : byte_pair(bytes, index % 2, 0) ^ (signs << (15 - 2 * index) & 0x80008000);
            pairs[index] = Pair::of(values).times(scale);
        }
    }
    static DEVICE void pack(uint8_t *block, const PlainRows &plain) {
        uint32_t first = plain.step % block_steps * 4 + plain.lane % 4;
        for (uint32_t halfword = first; halfword < sizeof(Block) / 2; halfword += 16) {
            place<uint32_t>(block, halfword * 8 + plain.lane / 4) =
                at<uint16_t>(&plain.block<Source>(0), halfword) |
                uint32_t(at<uint16_t>(&plain.block<Source>(1), halfword)) << 16;
        }
    }
};

DEVICE uint32_t byte_of(uint32_t halfword, uint32_t index) {
    return halfword >> index % 2 * 8 & 255;
}

DEVICE float odd_scale(uint32_t half, uint32_t step) {
    return pair_floats(half).x * float(1 + 2 * step);
}

/* `offsets` is given the run within the block, `decode` the run within the step. In both, `t` is
 * the octet within the run. */
#define OFFSETS(...)                                                                               \
    static DEVICE Offsets offsets(uint32_t run, uint32_t t) {                                      \
        return {{__VA_ARGS__}};                                                                    \
    }
#define AT(member) offsetof(Block, member)

struct IQ2_XXS : Grid<IQ2_XXS, spk_block_iq2_xxs, 4> {
    OFFSETS(0, AT(runs) + 8 * run + t, AT(runs) + 8 * run + 4, AT(runs) + 8 * run + 6)
    static DEVICE Point decode(const uint32_t *fields, uint32_t, uint32_t t) {
        uint32_t word = fields[2] | fields[3] << 16;
        return {__ldg(&iq2_xxs_grid[byte_of(fields[1], t)]), spk_iq_signs(word >> 7 * t),
                odd_scale(fields[0], word >> 28) / 8, 0};
    }
};

struct IQ2_XS : Grid<IQ2_XS, spk_block_iq2_xs, 3> {
    OFFSETS(0, AT(points) + 8 * run + 2 * t, AT(scales) + run)
    static DEVICE Point decode(const uint32_t *fields, uint32_t run, uint32_t t) {
        return {__ldg(&iq2_xs_grid[fields[1] & 511]), spk_iq_signs(fields[1] >> 9),
                odd_scale(fields[0], byte_of(fields[2], run) >> t / 2 * 4 & 15) / 8, 0};
    }
};

struct IQ1_S : Grid<IQ1_S, spk_block_iq1_s, 3, true> {
    OFFSETS(0, AT(points) + 4 * run + t, AT(high) + 2 * run)
    static DEVICE Point decode(const uint32_t *fields, uint32_t, uint32_t t) {
        return {__ldg(&iq1_grid[byte_of(fields[1], t) | (fields[2] >> 3 * t & 7) << 8]), 0,
                odd_scale(fields[0], fields[2] >> 12 & 7),
                fields[2] >> 15 ? -SPK_IQ1_DELTA : SPK_IQ1_DELTA};
    }
};

struct IQ1_M : Grid<IQ1_M, spk_block_iq1_m, 7, true> {
    OFFSETS(AT(scales), AT(scales) + 2, AT(scales) + 4, AT(scales) + 6, AT(points) + 4 * run + t,
            AT(high) + 2 * run, AT(scales) + run / 2 * 2)
    static DEVICE Point decode(const uint32_t *fields, uint32_t run, uint32_t t) {
        uint16_t scales[] = {uint16_t(fields[0]), uint16_t(fields[1]), uint16_t(fields[2]),
                             uint16_t(fields[3])};
        uint32_t high = fields[5] >> 4 * t;
        return {__ldg(&iq1_grid[byte_of(fields[4], t) | (high & 7) << 8]), 0,
                odd_scale(spk_iq1_m_scale(scales), fields[6] >> 3 * (2 * run + t / 2) & 7),
                high & 8 ? -SPK_IQ1_DELTA : SPK_IQ1_DELTA};
    }
};

#undef OFFSETS
#undef AT

#endif
