/* The instructions for signed bytes, after the PTX manual. */
#ifndef SPK_EMULATOR_INT8_INSTRUCTIONS_CUH
#define SPK_EMULATOR_INT8_INSTRUCTIONS_CUH

#include "instructions.cuh"

struct ByteFragments {
    int32_t *sums;
    uint32_t words[6]; /* a, then b */
};

[[gnu::optimize("O3")]] inline int32_t dot_bytes(const void *one, const void *other) {
    const int8_t *first = static_cast<const int8_t *>(one);
    const int8_t *second = static_cast<const int8_t *>(other);
    int32_t sum = 0;
    for (int index = 0; index < 16; index++) {
        sum += first[index] * second[index];
    }
    return sum;
}

inline void multiply_byte_fragments(void **lanes) {
    auto of = [&](int lane) -> ByteFragments & {
        return *static_cast<ByteFragments *>(lanes[lane]);
    };
    uint32_t rows[6][32]; /* each word of the lanes is 8 rows of 16 bytes */
    for (int item = 0; item < 6 * 32; item++) {
        rows[item / 32][item % 32] = of(item % 32).words[item / 32];
    }
    for (int row = 0; row < 16; row++) {
        for (int column = 0; column < 8; column++) {
            of(row % 8 * 4 + column / 2).sums[row / 8 * 2 + column % 2] +=
                dot_bytes(&rows[row / 8][row % 8 * 4], &rows[4][column * 4]) +
                dot_bytes(&rows[2 + row / 8][row % 8 * 4], &rows[5][column * 4]);
        }
    }
}

inline void multiply_bytes(int32_t (&sums)[4], const uint4 &a, uint32_t b0, uint32_t b1) {
    ByteFragments mine = {sums, {a.x, a.y, a.z, a.w, b0, b1}};
    emulator::meet_warp(multiply_byte_fragments, &mine);
}

inline void warpgroup_multiply_bytes(int32_t (&sums)[16][4], const void *a, const void *b,
                                     uint32_t offset) {
    auto piece = [&](const void *rows, uint32_t row, uint32_t half) {
        uintptr_t address = uintptr_t(rows) + offset + row * 64 + half * 16;
        return reinterpret_cast<const void *>(address ^ (address >> 7 & 3) << 4);
    };
    uint32_t lane = emulator::lane();
    for (uint32_t index = 0; index < 64; index++) {
        uint32_t row = threadIdx.x / 32 % 4 * 16 + lane / 4 + index / 2 % 2 * 8;
        uint32_t column = index / 4 * 8 + lane % 4 * 2 + index % 2;
        sums[index / 4][index % 4] += dot_bytes(piece(a, row, 0), piece(b, column, 0)) +
                                      dot_bytes(piece(a, row, 1), piece(b, column, 1));
    }
}

#endif
