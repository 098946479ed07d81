/* The table of element types. */
#include "support/format.h"

#include "support/codecs.h"

#include <sparkplug/ops.h>

static const spk_format formats[] = {
    {SPK_TYPE_F32, "F32", 1, 4, spk_decode_f32, spk_encode_f32},
    {SPK_TYPE_F16, "F16", 1, 2, spk_decode_f16, spk_encode_f16},
    {SPK_TYPE_BF16, "BF16", 1, 2, spk_decode_bf16, spk_encode_bf16},
    {SPK_TYPE_Q8_0, "Q8_0", 32, sizeof(spk_block_q8_0), spk_decode_q8_0, spk_encode_q8_0},
    {SPK_TYPE_Q4_0, "Q4_0", 32, sizeof(spk_block_q4_0), spk_decode_q4_0, NULL},
    {SPK_TYPE_Q4_1, "Q4_1", 32, sizeof(spk_block_q4_1), spk_decode_q4_1, NULL},
    {SPK_TYPE_Q5_0, "Q5_0", 32, sizeof(spk_block_q5_0), spk_decode_q5_0, spk_encode_q5_0},
    {SPK_TYPE_Q5_1, "Q5_1", 32, sizeof(spk_block_q5_1), spk_decode_q5_1, NULL},
    {SPK_TYPE_Q2_0, "Q2_0", 64, sizeof(spk_block_q2_0), spk_decode_q2_0, NULL},
    {SPK_TYPE_Q2_K, "Q2_K", 256, sizeof(spk_block_q2_k), spk_decode_q2_k, NULL},
    {SPK_TYPE_Q3_K, "Q3_K", 256, sizeof(spk_block_q3_k), spk_decode_q3_k, NULL},
    {SPK_TYPE_Q4_K, "Q4_K", 256, sizeof(spk_block_q4_k), spk_decode_q4_k, spk_encode_q4_k},
    {SPK_TYPE_Q5_K, "Q5_K", 256, sizeof(spk_block_q5_k), spk_decode_q5_k, NULL},
    {SPK_TYPE_Q6_K, "Q6_K", 256, sizeof(spk_block_q6_k), spk_decode_q6_k, spk_encode_q6_k},
    {SPK_TYPE_IQ1_S, "IQ1_S", 256, sizeof(spk_block_iq1_s), spk_decode_iq1_s, NULL},
    {SPK_TYPE_IQ1_M, "IQ1_M", 256, sizeof(spk_block_iq1_m), spk_decode_iq1_m, NULL},
    {SPK_TYPE_IQ2_XXS, "IQ2_XXS", 256, sizeof(spk_block_iq2_xxs), spk_decode_iq2_xxs, NULL},
    {SPK_TYPE_IQ2_XS, "IQ2_XS", 256, sizeof(spk_block_iq2_xs), spk_decode_iq2_xs, NULL},
    {SPK_TYPE_IQ2_S, "IQ2_S", 256, sizeof(spk_block_iq2_s), spk_decode_iq2_s, NULL},
    {SPK_TYPE_IQ3_XXS, "IQ3_XXS", 256, sizeof(spk_block_iq3_xxs), spk_decode_iq3_xxs, NULL},
    {SPK_TYPE_IQ3_S, "IQ3_S", 256, sizeof(spk_block_iq3_s), spk_decode_iq3_s, NULL},
    {SPK_TYPE_IQ4_NL, "IQ4_NL", 32, sizeof(spk_block_iq4_nl), spk_decode_iq4_nl, NULL},
    {SPK_TYPE_IQ4_XS, "IQ4_XS", 256, sizeof(spk_block_iq4_xs), spk_decode_iq4_xs, NULL},
    {SPK_TYPE_MXFP4, "MXFP4", 32, sizeof(spk_block_mxfp4), spk_decode_mxfp4, NULL},
    {SPK_TYPE_NVFP4, "NVFP4", 64, sizeof(spk_block_nvfp4), spk_decode_nvfp4, NULL},
    {SPK_TYPE_F8_E4M3, "F8_E4M3", 1, 1, spk_decode_f8_e4m3, NULL},
    {SPK_TYPE_F8_BLOCK, "F8_BLOCK", 64, sizeof(spk_block_f8_block), spk_decode_f8_block, NULL},
    {SPK_TYPE_MXFP8, "MXFP8", 32, sizeof(spk_block_mxfp8), spk_decode_mxfp8, NULL},
    {SPK_TYPE_F8_G128, "F8_G128", 128, sizeof(spk_block_f8_g128), spk_decode_f8_g128, NULL},
    {SPK_TYPE_INT4_G128, "INT4_G128", 128, sizeof(spk_block_int4_g128), spk_decode_int4_g128, NULL},
    {SPK_TYPE_INT4_G64, "INT4_G64", 64, sizeof(spk_block_int4_g64), spk_decode_int4_g64, NULL},
    {SPK_TYPE_INT4_G32, "INT4_G32", 32, sizeof(spk_block_int4_g32), spk_decode_int4_g32, NULL},
    {SPK_TYPE_I8, "I8", 1, 1, NULL, NULL},
    {SPK_TYPE_I32, "I32", 1, 4, NULL, NULL},
};

enum {
    FORMAT_COUNT = sizeof formats / sizeof formats[0]
};

const spk_format *spk_format_at(size_t index) {
    return index < FORMAT_COUNT ? &formats[index] : NULL;
}

const spk_format *spk_format_of(uint32_t type) {
    for (size_t index = 0; index < FORMAT_COUNT; index++) {
        if (formats[index].type == type) {
            return &formats[index];
        }
    }
    return NULL;
}

uint64_t spk_type_feature(uint32_t type) {
    switch (type) {
    case SPK_TYPE_Q2_0:
        return SPK_FEATURE_Q2_0;
    case SPK_TYPE_F8_E4M3:
    case SPK_TYPE_F8_BLOCK:
    case SPK_TYPE_MXFP8:
    case SPK_TYPE_F8_G128:
        return SPK_FEATURE_FP8;
    case SPK_TYPE_INT4_G128:
    case SPK_TYPE_INT4_G64:
    case SPK_TYPE_INT4_G32:
        return SPK_FEATURE_INT4;
    default:
        return 0;
    }
}

bool spk_type_is_float(uint32_t type) {
    return type == SPK_TYPE_F32 || type == SPK_TYPE_F16 || type == SPK_TYPE_BF16;
}

/* Not strcasecmp, which follows the locale: in Turkish, "iq3_s" is not "IQ3_S". */
static bool spells(const char *text, const char *upper) {
    for (; *upper; text++, upper++) {
        if ((*text >= 'a' && *text <= 'z' ? *text - 'a' + 'A' : *text) != *upper) {
            return false;
        }
    }
    return *text == '\0';
}

const spk_format *spk_format_named(const char *name) {
    for (size_t index = 0; index < FORMAT_COUNT; index++) {
        if (spells(name, formats[index].name)) {
            return &formats[index];
        }
    }
    return NULL;
}

uint64_t spk_row_bytes(uint32_t type, uint64_t columns) {
    const spk_format *format = spk_format_of(type);
    return format ? columns / format->block_elements * format->block_bytes : 0;
}

uint64_t spk_plain_bytes(const spk_tensor *tensor) {
    uint64_t bytes = spk_row_bytes(tensor->type, tensor->columns) * tensor->rows * tensor->planes;
    uint32_t vectors = spk_cached_vectors(tensor->role);
    return vectors ? bytes * vectors * SPK_PAGE_TOKENS : bytes;
}

uint64_t spk_tensor_features(const spk_tensor *tensor) {
    bool half_state = tensor->role == SPK_ROLE_STATE && tensor->type == SPK_TYPE_F16;
    return spk_type_feature(tensor->type) | (half_state ? SPK_FEATURE_COMPRESSION : 0) |
           (tensor->role == SPK_ROLE_LATENT_CACHE ? SPK_FEATURE_LATENT : 0);
}
