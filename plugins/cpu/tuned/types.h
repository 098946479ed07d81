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
#ifdef SPK_SANITIZED /* spelled out and then instrumented, the kernels take minutes to compile */
#define SPK_INLINE static inline
#define SPK_UNROLL
#else
#define SPK_INLINE static inline __attribute__((always_inline))
#define SPK_UNROLL _Pragma("GCC unroll 16")
#endif
#define SPK_KEEP_LOOP _Pragma("GCC unroll 1")

/* Hides a scalar's value from the compiler, so that it neither copies a loop out nor keeps what was
 * loaded through a pointer. Keeping it would only move it to the stack. */
#define SPK_FORGET(scalar) __asm__ volatile("" : "+r"(scalar))

/* Has a vector computed by this point. Left alone, the compiler puts off long sums until their
 * terms have spilled from the registers. */
#ifdef __aarch64__
#define SPK_FINISH(vector) __asm__ volatile("" : : "w"(vector))
#else
#define SPK_FINISH(vector) __asm__ volatile("" : : "v"(vector))
#endif

/* Weights and inputs meet a span at a time: the columns over which each has one float scale. A
 * long span is made of parts, each with a small whole factor of its own, its step. So
 *
 *     weight = scale * step * (code - bias) + offset * offset step
 *
 * and a whole span is summed in integers. In a short span, both steps are 1. */
#define SPK_LONG_SPAN 256

/* What a format's spans are like. It is a constant wherever a kernel uses it. */
typedef struct spk_span_kind {
    int span;     /* 16, 32, 128 or SPK_LONG_SPAN */
    int part;     /* 16 or 32; in a short span, the whole */
    int bits;     /* codes are unsigned and this wide, at most 6; or 8 for signed bytes */
    bool offsets; /* otherwise they are zero, and not set */
    int bias;
} spk_span_kind;

/* A dot product under way, with a row of weights in each lane. It starts as zeros, and what the
 * two vectors hold is the instruction set's affair. */
typedef struct spk_dot {
    spk_ints sum;
    spk_ints pending;
} spk_dot;

/* Whether a word, counted within its run of 32 columns, starts a part. A short span of several runs
 * goes on from the zeros that its dot product started as. */
SPK_INLINE bool spk_starts_part(int word, spk_span_kind kind) {
    return kind.part <= 32 && word % (kind.part / 4) == 0;
}

SPK_INLINE int32_t spk_word_at(const int8_t *codes, int word) {
    int32_t value;
    memcpy(&value, codes + 4 * word, sizeof value);
    return value;
}

#endif
