/* Reads a quantization_config. Its writers nest their settings for single modules in many ways, but
 * call them alike, so every object in it is read for the same keys. */
#include "core/model/quantized/scheme.h"

#include "loader/base/array.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#define USUAL_BLOCK 128U
#define MOST_DEPTH 8U
#define PATTERNS(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool is_among(const char *text, const char *const *patterns) {
    while (*patterns && fnmatch(*patterns, text, 0) != 0) {
        patterns++;
    }
    return *patterns != NULL;
}

static void refuse(spk_config *config, const char *key, const json_t *value) {
    char text[64] = "";
    if (json_is_string(value)) {
        snprintf(text, sizeof text, " \"%.60s\"", json_string_value(value));
    } else if (json_is_number(value)) {
        snprintf(text, sizeof text, " %lld", json_integer_value(value));
    }
    if (config->status == SPK_OK) {
        config->status = spk_fail(
            config->error, SPK_ERROR_UNSUPPORTED,
            "the quantization_config has %s%s, which is not supported. " SPK_QUANTIZED_REMEDY, key,
            text);
    }
}

static void require_among(spk_config *config, const json_t *object, const char *key,
                          const char *const *patterns) {
    const json_t *value = json_object_get(object, key);
    if (json_is_string(value) && !is_among(json_string_value(value), patterns)) {
        refuse(config, key, value);
    }
}

/* Writers give a whole row as -1, 0 or null. */
static uint32_t read_size(spk_config *config, const char *key, const json_t *value) {
    json_int_t size = SPK_MAX(json_integer_value(value), 0);
    if (size > INT32_MAX || (size & (size - 1)) != 0) {
        refuse(config, key, value);
    }
    return (uint32_t)size;
}

static void read_sizes(spk_config *config, const json_t *object, spk_scheme *scheme) {
    static const char *const keys[] = {"group_size", "weight_block_size", "block_structure"};
    for (size_t i = 0; i < SPK_COUNT(keys); i++) {
        const json_t *value = json_object_get(object, keys[i]);
        scheme->group_sizes |= read_size(config, keys[i], value);
        scheme->block_rows |= read_size(config, keys[i], json_array_get(value, 0));
        scheme->block_columns |= read_size(config, keys[i], json_array_get(value, 1));
    }
}

static void read_codes(spk_config *config, const json_t *object, spk_scheme *scheme) {
    const char *key = json_object_get(object, "bits") ? "bits" : "num_bits";
    double bits = spk_json_get_number(object, key, 16);
    if (bits != 4 && bits != 8 && bits < 16) {
        refuse(config, key, json_object_get(object, key));
    }
    const json_t *symmetric =
        json_object_get(object, json_object_get(object, "sym") ? "sym" : "symmetric");
    scheme->zeros |= json_is_true(symmetric) ? SPK_ZEROS_SYMMETRIC : 0;
    scheme->zeros |= json_is_false(symmetric) ? SPK_ZEROS_ASYMMETRIC : 0;
    if (bits == 8 && json_is_false(symmetric)) {
        refuse(config, "8 bits with zero points", NULL);
    }
}

/* These would have a matmul's input reordered or rotated first. */
static void refuse_changed_inputs(spk_config *config, const json_t *object) {
    if (spk_json_get_flag(object, "desc_act", false) &&
        !spk_json_get_flag(object, "static_groups", false) &&
        spk_json_get_number(object, "group_size", 1) > 0) {
        refuse(config, "desc_act (groups in activation order)", NULL);
    }
    require_among(config, object, "actorder", PATTERNS("weight", "static"));
    const char *location = spk_json_get_text(object, "location", "weight_input");
    if (!is_among(location, PATTERNS("weight_input", "weight_output")) ||
        json_object_size(json_object_get(object, "rotation_config")) > 0 ||
        json_object_size(json_object_get(object, "hadamard_config")) > 0) {
        refuse(config, "a rotation of activations", NULL);
    }
}

static void read_object(spk_config *config, json_t *object, uint32_t depth, spk_scheme *scheme) {
    require_among(config, object, "quant_algo",
                  PATTERNS("NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO",
                           "FP8_BLOCK_SCALES", "MXFP8", "W4A8_MXFP4_FP8", "W8A16",
                           "MIXED_PRECISION"));
    const char *const *formats =
        PATTERNS("dense", "mixed-precision", "int-quantized", "float-quantized", "naive-quantized",
                 "pack-quantized", "[nm][vx]fp4-pack-quantized", "mxfp8-quantized", "gptq",
                 "gptq_v2", "gemm");
    require_among(config, object, "format", formats);
    require_among(config, object, "checkpoint_format", formats);
    require_among(config, object, "data_type",
                  PATTERNS("int*", "fp*", "float*", "bf*", "mx_fp*", "nv_fp*"));
    read_codes(config, object, scheme);
    read_sizes(config, object, scheme);
    refuse_changed_inputs(config, object);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(object, key, value) {
        if (depth == MOST_DEPTH || is_among(key, PATTERNS("*_activations", "kv_cache*", "meta"))) {
            continue;
        }
        if (json_is_object(value)) {
            read_object(config, value, depth + 1, scheme);
        }
        for (size_t i = 0; i < json_array_size(value); i++) {
            read_object(config, json_array_get(value, i), depth + 1, scheme);
        }
    }
}

static uint32_t read_zeros(spk_config *config, const json_t *root, const char *method) {
    if (strcmp(method, "awq") == 0) {
        require_among(config, root, "version", PATTERNS("gemm", "GEMM"));
        bool symmetric = spk_json_get_flag(root, "sym", false);
        return SPK_ZEROS_AS_STORED | (symmetric ? 0 : SPK_ZEROS_ASYMMETRIC);
    }
    if (strcmp(method, "gptq") == 0) {
        const char *format =
            spk_json_get_text(root, "checkpoint_format", spk_json_get_text(root, "format", ""));
        return strcmp(format, "gptq_v2") == 0 ? SPK_ZEROS_AS_STORED : SPK_ZEROS_LESS_ONE;
    }
    if (!strstr(method, "auto-round")) {
        return 0;
    }
    require_among(config, root, "packing_format", PATTERNS("auto_round*", "*gptq*", "*awq*"));
    const char *packing =
        spk_json_get_text(root, "packing_format", spk_json_get_text(root, "backend", "auto"));
    bool first_format =
        strcmp(packing, "auto") == 0 || (strstr(packing, "gptq") && !strstr(packing, "gptqmodel"));
    return first_format ? SPK_ZEROS_LESS_ONE : SPK_ZEROS_AS_STORED;
}

spk_scheme spk_scheme_read(spk_config *config) {
    json_t *root = json_object_get(config->root, "quantization_config");
    root = json_is_object(root) ? root : json_object_get(config->text, "quantization_config");
    spk_scheme scheme = {0};
    if (json_is_object(root)) {
        const char *method = spk_json_get_text(root, "quant_method", "");
        require_among(config, root, "quant_method",
                      PATTERNS("modelopt*", "compressed-tensors", "fp8", "mxfp4", "mxfp8", "awq",
                               "gptq", "*auto-round"));
        if (!*method && !json_object_get(root, "quant_algo")) {
            refuse(config, "no quant_method, as in MLX's files", NULL);
        }
        scheme.zeros = read_zeros(config, root, method);
        read_object(config, root, 0, &scheme);
    }
    scheme.group_sizes = scheme.group_sizes ? scheme.group_sizes : UINT32_MAX;
    if (!scheme.block_rows || !scheme.block_columns) {
        scheme.block_rows = scheme.block_columns = USUAL_BLOCK;
    }
    return scheme;
}
