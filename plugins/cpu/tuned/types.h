/* The vector types of the tuned kernels, and the operands of an integer dot product. A plugin's
 * isa.h defines SPK_LANES, includes this, and then supplies the operations that vector.h lists. */
#ifndef SPK_CPU_TUNED_TYPES_H
#define SPK_CPU_TUNED_TYPES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define SPK_VECTOR_BYTES (4 * SPK_LANES)

typedef float spk_floats __attribute__((vector_size(SPK_VECTOR_BYTES)));
typedef int32_t spk_ints __attribute__((vector_size(SPK_VECTOR_BYTES)));
typedef uint32_t spk_words __attribute__((vector_size(SPK_VECTOR_BYTES)));
typedef uint8_t spk_bytes __attribute__((vector_size(SPK_VECTOR_BYTES)));

/* Kernels are written once, with constant arguments where they differ. These two make the
 * compiler turn each use into straight code. */
#define SPK_INLINE static inline __attribute__((always_inline))
#define SPK_UNROLL _Pragma("GCC unroll 16")

/* Has a vector computed by this point. Left alone, the compiler puts off long sums until their
 * terms have spilled from the registers. */
#ifdef __aarch64__
#define SPK_FINISH(vector) __asm__ volatile("" : "+w"(vector))
#else
#define SPK_FINISH(vector) __asm__ volatile("" : "+v"(vector))
#endif

/* Weights and inputs meet a run at a time. A run is eight words of four bytes. */
#define SPK_RUN 32
#define SPK_RUN_WORDS 8

/* A run of one token's input, rounded to bytes. */
typedef struct spk_input_run {
    int8_t codes[SPK_RUN];
    float scale;
    float sum; /* of the codes */
    float half_sums[2];
} spk_input_run;

/* A run of a strip, which is a row of weights in each lane. A weight is scale * code + offset. */
typedef struct spk_weight_run {
    spk_words codes[SPK_RUN_WORDS];
    spk_floats scales[2]; /* the second is for the second half, if the halves differ */
    spk_floats offsets[2];
} spk_weight_run;

/* What a format's runs are like. It is always a constant where it is used. */
typedef struct spk_run_kind {
    uint8_t bits; /* codes are unsigned and this wide, at most 6; or 8 for signed bytes */
    uint8_t bias; /* to be taken from each code */
    bool halves;  /* each half has its own scale and offset */
    bool offsets; /* otherwise they are zero, and not set */
} spk_run_kind;

SPK_INLINE int32_t spk_word_at(const int8_t *codes, int word) {
    int32_t value;
    memcpy(&value, codes + 4 * word, sizeof value);
    return value;
}

#endif
