/* The one table of element types: names, block sizes, and codecs to and from float32. */
#ifndef SPK_SUPPORT_FORMAT_H
#define SPK_SUPPORT_FORMAT_H

#include <sparkplug/tensor.h>

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SPK_FIRST_OWN_TYPE 256U /* numbers from here on are not GGUF's */

/* `count` is in elements and a multiple of the block. Blocks need no alignment. */
typedef void spk_decode_function(const void *blocks, float *values, size_t count);
typedef void spk_encode_function(const float *values, void *blocks, size_t count);

typedef struct spk_format {
    uint32_t type;
    const char *name; /* as GGUF tools print it: "Q4_K" */
    uint32_t block_elements;
    uint32_t block_bytes;
    spk_decode_function *decode; /* NULL for I8 and I32, which are no weight formats */
    spk_encode_function *encode; /* only for the floats, Q8_0, Q6_K, Q5_0 and Q4_K */
} spk_format;

/* NULL for a type that Sparkplug does not have. */
const spk_format *spk_format_of(uint32_t type);
/* In any letter case. */
const spk_format *spk_format_named(const char *name);
/* For listing them all: NULL past the last. */
const spk_format *spk_format_at(size_t index);
/* The SPK_FEATURE_ bit that a device needs for a type, or 0 for one of ABI 1.0. */
uint64_t spk_type_feature(uint32_t type);
/* F32, F16 or BF16: not quantized at all. */
bool spk_type_is_float(uint32_t type);

/* Bytes of one row, and of a whole tensor, in the plain layout. The type is a known one. A cache
 * counts its vectors for each token of each page, and no scales. */
uint64_t spk_row_bytes(uint32_t type, uint64_t columns);
uint64_t spk_plain_bytes(const spk_tensor *tensor);

/* How many vectors a head keeps for each position, in a tensor of this role; 0 if it is no cache.
 */
static inline uint32_t spk_cached_vectors(uint32_t role) {
    return role == SPK_ROLE_KV_CACHE ? 2 : role == SPK_ROLE_LATENT_CACHE;
}

/* The SPK_FEATURE_ bits that a device needs for a tensor's type and role. */
uint64_t spk_tensor_features(const spk_tensor *tensor);

#ifdef __cplusplus
}
#endif

#endif
