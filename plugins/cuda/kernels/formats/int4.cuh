/* The four-bit integers of checkpoints. The zero point is part of the number that is subtracted to
 * convert a code, so a weight costs no more instructions than Q4_0's does. */
#ifndef SPK_CUDA_FORMATS_INT4_CUH
#define SPK_CUDA_FORMATS_INT4_CUH

#include "scaled.cuh"

/* For each Group of columns an F16 scale, and after all of those a byte for each zero point. */
template <int Group> struct GroupScales {
    static constexpr uint32_t steps = Group > CUDA_STEP_COLUMNS ? Group / CUDA_STEP_COLUMNS : 1;
    static constexpr int runs = Group < CUDA_STEP_COLUMNS ? 2 : 1; /* with scales of their own */
    static constexpr uint32_t bytes = 48 * runs;
    uint2 scales;
    uint32_t zeros;

    template <class Byte> DEVICE void load(const Byte *data, uint32_t, uint32_t lane) {
        if constexpr (runs == 2) {
            scales = load_packed<uint2>(data, lane / 4);
            zeros = load_packed<uint32_t>(data + 64, lane / 4);
        } else {
            scales.x = scales.y = load_packed<uint32_t>(data, lane / 4);
            zeros = load_packed<uint16_t>(data + 32, lane / 4);
        }
    }
    /* The octet's zero point, twice, as counting_half gives it for a shift of 0 or 4. */
    DEVICE uint32_t zero(int octet, int shift) const {
        uint32_t rows = __byte_perm(zeros, 0x64646464, runs == 2 && octet / 2 ? 0x4342 : 0x4140);
        rows = shift ? pair_subtract(rows, twice(0x6380)) : rows; /* 1024 becomes 64 */
        return Halves::of(rows).spread(octet % 2).bits;
    }
    template <class Pair> DEVICE Pair apply(int octet, Pair codes) const {
        return codes.times(
            Pair::of(runs == 2 && octet / 2 ? scales.y : scales.x).spread(octet % 2));
    }
    template <class Source> static DEVICE void pack(uint8_t *data, const PlainRows &plain) {
        for (int run = 0; run < runs; run++) {
            spk_int4_head even = plain.block<Source>(2 * run).head;
            spk_int4_head odd = plain.block<Source>(2 * run + 1).head;
            uint32_t index = plain.lane / 4 * runs + run;
            place<uint32_t>(data, index) = pair_of(spk_int4_scale(even), spk_int4_scale(odd));
            place<uint16_t>(data + 32 * runs, index) =
                uint16_t(spk_int4_zero(even) | spk_int4_zero(odd) << 8);
        }
    }
};

template <class PlainBlock, int Group>
struct Int4
    : Scaled<Int4<PlainBlock, Group>, PlainBlock, Group, BitCodes<4, 0, 0>, GroupScales<Group>> {
    static DEVICE uint32_t code(const PlainBlock &block, uint32_t e) {
        return field<4>(block.quants[e / 2], e % 2);
    }
    template <class Step, class Pair>
    static DEVICE void unpack(const Step &step, int octet, uint32_t, Pair (&pairs)[4]) {
#pragma unroll
        for (int index = 0; index < 4; index++) {
            int shift = index % 2 * 4;
            uint32_t bits = mask_into(step.codes.low.word[octet] >> index / 2 * 8,
                                      twice(15 << shift), counting_half(shift));
            pairs[index] = step.scales.apply(
                octet, Pair::of(pair_subtract(bits, step.scales.zero(octet, shift))));
        }
    }
};

using INT4_G128 = Int4<spk_block_int4_g128, 128>;
using INT4_G64 = Int4<spk_block_int4_g64, 64>;
using INT4_G32 = Int4<spk_block_int4_g32, 32>;

#endif
