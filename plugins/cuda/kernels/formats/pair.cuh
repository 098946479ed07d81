/* The terms in which a format is written.
 *
 * A warp takes a step of a tile: 16 rows by 64 columns. Lane 4g + t holds rows 2g and 2g + 1, and
 * in each of the step's two runs of 32 columns the eight from 8t. Those are its four octets,
 * numbered 2 * run + row. A format gives:
 *
 *   block_steps, block_bytes   how many steps are packed together, and their size
 *   Step, load(...)            the registers that hold a lane's share of a step
 *   unpack<Pair>(...)          an octet, as four pairs of weights
 *   pack(...)                  a lane's share of a step, from the file's layout
 *
 * Matmuls unpack to Halves. An embedding unpacks to Floats, which gives the file's exact values.
 */
#ifndef SPK_CUDA_FORMATS_PAIR_CUH
#define SPK_CUDA_FORMATS_PAIR_CUH

#include "../launch.cuh"

#include "support/blocks.h"

/* A byte of weights in shared memory; the others are in the GPU's. The type says which, since the
 * compiler cannot always tell, and its test would make each load wait for its result at once. */
struct StagedByte {
    uint8_t bits;
};

template <class Value> DEVICE Value load_packed(const uint8_t *data, uint32_t index) {
    return __ldg(&at<Value>(data, index));
}

template <class Value> DEVICE Value load_packed(const StagedByte *data, uint32_t index) {
    return at<Value>(data, index);
}

DEVICE uint4 load_codes(const uint8_t *data, uint32_t index) {
    return load_once(&at<uint4>(data, index));
}

DEVICE uint4 load_codes(const StagedByte *data, uint32_t index) {
    return at<uint4>(data, index);
}

struct Halves {
    uint32_t bits;

    static DEVICE Halves of(uint32_t pair) {
        return {pair};
    }
    static DEVICE Halves of(float first, float second) {
        return {pair_of(first, second)};
    }
    /* One of the two, twice. */
    DEVICE Halves spread(int which) const {
        return {which ? pair_high(bits) : pair_low(bits)};
    }
    DEVICE Halves times(Halves factor) const {
        return {pair_multiply(bits, factor.bits)};
    }
    DEVICE Halves times_plus(Halves factor, Halves addend) const {
        return {pair_multiply_add(bits, factor.bits, addend.bits)};
    }
    /* Each of the two is negated if its bit of `signs`, 15 or 31, is set. */
    DEVICE Halves signed_by(uint32_t signs) const {
        return {bits ^ (signs & 0x80008000)};
    }
};

struct Floats {
    float2 values;

    static DEVICE Floats of(uint32_t pair) {
        return {pair_floats(pair)};
    }
    static DEVICE Floats of(float first, float second) {
        return {{first, second}};
    }
    DEVICE Floats spread(int which) const {
        return which ? of(values.y, values.y) : of(values.x, values.x);
    }
    DEVICE Floats times(Floats factor) const {
        return of(values.x * factor.values.x, values.y * factor.values.y);
    }
    DEVICE Floats times_plus(Floats factor, Floats addend) const {
        return of(fmaf(values.x, factor.values.x, addend.values.x),
                  fmaf(values.y, factor.values.y, addend.values.y));
    }
    DEVICE Floats signed_by(uint32_t signs) const {
        return of(signs >> 15 & 1 ? -values.x : values.x, signs >> 31 ? -values.y : values.y);
    }
};

__host__ DEVICE constexpr uint32_t twice(uint32_t half) {
    return half * 0x10001;
}

/* The F16 whose mantissa counts ones from bit `shift` up. Setting an integer's bits into it, and
 * subtracting it again, converts two integers in two instructions. */
__host__ DEVICE constexpr uint32_t counting_half(int shift, uint32_t count = 0) {
    return twice(uint32_t(25 - shift) << 10 | count << shift);
}

/* Bytes 2 * which and the next of a word, less `bias`. */
DEVICE uint32_t byte_pair(uint32_t bytes, int which, uint32_t bias) {
    return pair_subtract(__byte_perm(bytes, 0x64646464, which ? 0x4342 : 0x4140),
                         counting_half(0, bias));
}

/* In every format, a block of zero bytes holds zeros. */
static __device__ const uint32_t zero_block[64] = {};

/* A lane's two rows in the file's layout, with zeros all around the matrix. */
struct PlainRows {
    const uint8_t *rows[2]; /* NULL past the last */
    uint32_t columns;
    uint32_t step;
    uint32_t lane;

    DEVICE uint32_t column(int octet) const {
        return step * CUDA_STEP_COLUMNS + octet / 2 * 32 + lane % 4 * 8;
    }
    template <class Block> DEVICE const Block &block(int octet, uint32_t column, int size) const {
        const uint8_t *row = rows[octet % 2];
        return row && column < columns ? at<Block>(row, column / size) : at<Block>(zero_block, 0);
    }
    /* The block that holds an octet, and where in it the octet starts. */
    template <class Source> DEVICE const typename Source::Block &block(int octet) const {
        return block<typename Source::Block>(octet, column(octet), Source::elements);
    }
    template <class Source> DEVICE int element(int octet) const {
        return column(octet) % Source::elements;
    }
};

#endif
