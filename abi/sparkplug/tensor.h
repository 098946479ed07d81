/* Tensors: the values that nodes read and write, and the description of what a buffer holds. */
#ifndef SPARKPLUG_TENSOR_H
#define SPARKPLUG_TENSOR_H

#include <stdint.h>

/* Element types. The numbers are permanent, and those below 256 are GGUF's, as are their block
 * layouts. support/blocks.h has every layout. */
enum {
    SPK_TYPE_F32 = 0,
    SPK_TYPE_F16 = 1,
    SPK_TYPE_Q4_0 = 2,
    SPK_TYPE_Q4_1 = 3,
    SPK_TYPE_Q5_0 = 6,
    SPK_TYPE_Q5_1 = 7,
    SPK_TYPE_Q8_0 = 8,
    SPK_TYPE_Q2_K = 10,
    SPK_TYPE_Q3_K = 11,
    SPK_TYPE_Q4_K = 12,
    SPK_TYPE_Q5_K = 13,
    SPK_TYPE_Q6_K = 14,
    SPK_TYPE_IQ2_XXS = 16,
    SPK_TYPE_IQ2_XS = 17,
    SPK_TYPE_IQ3_XXS = 18,
    SPK_TYPE_IQ1_S = 19,
    SPK_TYPE_IQ4_NL = 20,
    SPK_TYPE_IQ3_S = 21,
    SPK_TYPE_IQ2_S = 22,
    SPK_TYPE_IQ4_XS = 23,
    SPK_TYPE_I8 = 24, /* only for a KV cache; the plugin keeps scales beside the bytes */
    SPK_TYPE_I32 = 26,
    SPK_TYPE_IQ1_M = 29,
    SPK_TYPE_BF16 = 30,
    SPK_TYPE_MXFP4 = 39,
    SPK_TYPE_NVFP4 = 40,
    SPK_TYPE_Q2_0 = 42, /* needs SPK_FEATURE_Q2_0 */
    /* These four need SPK_FEATURE_FP8. What a kernel makes of E4M3's NaN is its own affair. */
    SPK_TYPE_F8_E4M3 = 43,
    SPK_TYPE_F8_BLOCK = 256,
    SPK_TYPE_MXFP8 = 257,
    SPK_TYPE_F8_G128 = 258,
    /* These three need SPK_FEATURE_INT4. */
    SPK_TYPE_INT4_G128 = 259,
    SPK_TYPE_INT4_G64 = 260,
    SPK_TYPE_INT4_G32 = 261,
};

/* Who lays a tensor out, and how the host may reach it. */
enum {
    /* F32 or I32, with no buffer. It is written by one node and lives within one submit, so a
     * plugin may fuse it away, keep it in another precision, or share scratch between plans. */
    SPK_ROLE_TEMPORARY = 0,
    /* F32 or I32 rows, plain and dense: a step's inputs and results, and what plans hand to each
     * other. It starts as zeros and keeps its content between submits. Several tensors may name
     * one buffer; nodes then behave as if they ran one after another. */
    SPK_ROLE_EXCHANGE = 1,
    /* A small F32 weight, plain and dense: norms, biases, frequencies. */
    SPK_ROLE_CONSTANT = 2,
    /* A weight of any format. It is uploaded in the file's layout and kept in the plugin's. */
    SPK_ROLE_MATRIX = 3,
    /* One layer's keys and values, F16 or I8: columns = head width, rows = KV heads, planes =
     * pages of SPK_PAGE_TOKENS. The layout is the plugin's, and only ext/planes.h reaches it. A
     * page is handed to a new sequence without being cleared. */
    SPK_ROLE_KV_CACHE = 4,
    /* Recurrent state, F32: planes = slots, each of rows x columns. Likewise the plugin's own.
     * For an op with a page table, the planes are pages. With SPK_FEATURE_COMPRESSION it may be
     * F16, where the op says so. */
    SPK_ROLE_STATE = 5,
    /* A weight that stays in a file mapping, in the file's layout (ext/borrow.h). */
    SPK_ROLE_BORROWED = 6,
    /* As a KV cache, but it keeps one vector for each position, which is both the key and the
     * value. It needs SPK_FEATURE_LATENT. */
    SPK_ROLE_LATENT_CACHE = 7,
};

/* Which count of a submit says how many of a tensor's rows are live. */
enum {
    SPK_EXTENT_FIXED = 0, /* all of them */
    SPK_EXTENT_TOKENS = 1,
    SPK_EXTENT_SEQUENCES = 2,
    SPK_EXTENT_OUTPUTS = 3,
};

#define SPK_PAGE_TOKENS 64

typedef struct spk_buffer spk_buffer;

typedef struct spk_tensor {
    uint32_t size;  /* sizeof(spk_tensor) as the writer knew it */
    uint32_t index; /* its place in the graph's list of tensors */
    uint32_t role;
    uint32_t type;
    uint32_t extent;
    uint32_t columns;   /* elements in a row; a multiple of the type's block */
    uint32_t rows;      /* the most that a submit may use */
    uint32_t planes;    /* experts, pages or slots; otherwise 1 */
    spk_buffer *buffer; /* set for `compile`, unless temporary; may be NULL before that */
    const char *name;   /* for messages; never NULL */
} spk_tensor;

#endif
