/* Tells a quantized matrix's layout from its tensors, and reads it a piece at a time. */
#include "core/model/quantized/layout.h"
#include "loader/base/text.h"

#include <math.h>

#define PIECE_BYTES (256U << 10) /* so that a piece stays in the cache while it is repacked */
#define TRANSPOSED_ROWS 32768U   /* which bounds the memory that their strips take */

bool spk_quantized_lies_by_columns(const spk_stored_tensor *codes) {
    return spk_text_ends_with(codes->name, ".qweight");
}

/* NULL for one that Sparkplug lacks. */
static const spk_layout *layout_of(const spk_quantized *matrix) {
    const spk_stored_tensor *codes = matrix->tensors[SPK_CODES];
    const spk_stored_tensor *scales = matrix->tensors[SPK_SCALES];
    if (spk_quantized_lies_by_columns(codes)) {
        return codes->shape[1] == matrix->columns ? &spk_layout_awq : &spk_layout_gptq;
    }
    /* DeepSeek's FP4 is in signed bytes. */
    if (spk_stored_is(codes, "I8") && spk_holds_exponents(scales)) {
        return &spk_layout_mxfp4;
    }
    if (spk_stored_is(codes, "I32") || spk_stored_is(codes, "I8")) {
        return &spk_layout_integers;
    }
    if (spk_stored_is(codes, "U8")) {
        return spk_stored_is(scales, "F8_E4M3") ? &spk_layout_nvfp4
               : spk_holds_exponents(scales)    ? &spk_layout_mxfp4
                                                : NULL;
    }
    return spk_stored_is(codes, "F8_E4M3") ? &spk_layout_fp8 : NULL;
}

spk_status spk_quantized_find(spk_quantized *matrix, const char *codes_name, spk_error *error) {
    static const char *const scale_names[] = {"weight_scale", "weight_scale_inv", "scales",
                                              "scale"};
    spk_stored_tensor **tensors = matrix->tensors;
    const spk_stored_tensor *codes = tensors[SPK_CODES] =
        spk_archive_find(matrix->archive, codes_name);
    for (size_t i = 0; i < SPK_COUNT(scale_names) && !tensors[SPK_SCALES]; i++) {
        tensors[SPK_SCALES] = spk_companion(matrix, scale_names[i]);
    }
    if (!tensors[SPK_SCALES]) {
        return spk_companion_missing(matrix, "scales", error);
    }
    matrix->planes = codes->rank > 2 ? codes->shape[codes->rank - 1] : 1;
    matrix->layout = layout_of(matrix);
    if (!matrix->layout) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "tensor %.200s has codes of the type %.40s with scales of the type %.40s, "
                        "which is not supported. " SPK_QUANTIZED_REMEDY,
                        codes->name, spk_stored_type_name(codes),
                        spk_stored_type_name(tensors[SPK_SCALES]));
    }
    return matrix->layout->describe(matrix, error);
}

spk_status spk_quantized_read(const spk_quantized *matrix, uint32_t plane, spk_window window,
                              void *data, spk_error *error) {
    const spk_stored_tensor *codes = matrix->tensors[SPK_CODES];
    if (plane >= matrix->planes || (uint64_t)window.first_row + window.rows > matrix->rows) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "tensor %.200s has no such rows.", codes->name);
    }
    uint32_t step = spk_quantized_lies_by_columns(codes)
                        ? TRANSPOSED_ROWS
                        : (uint32_t)SPK_MAX(PIECE_BYTES / window.pitch, 1);
    spk_status status = SPK_OK;
    for (uint32_t done = 0; done < window.rows && status == SPK_OK; done += step) {
        spk_rows rows = {matrix,
                         plane,
                         window.first_row + done,
                         SPK_MIN(step, window.rows - done),
                         window.first_column,
                         window.columns,
                         window.pitch,
                         .error = error};
        status = matrix->layout->read(&rows, (uint8_t *)data + done * window.pitch);
        spk_rows_free(&rows);
    }
    return status;
}

spk_status spk_quantized_read_factor(const spk_quantized *matrix, uint32_t plane, float *factor,
                                     spk_error *error) {
    const spk_stored_tensor *tensor = matrix->tensors[SPK_FACTOR];
    const spk_format *format = spk_format_of(tensor->type);
    uint64_t index = spk_stored_elements(tensor) > 1 ? plane : 0;
    float stored = 0;
    SPK_TRY(spk_model_file_read(tensor->file, tensor->offset + index * format->block_bytes, &stored,
                                format->block_bytes, error));
    format->decode(&stored, factor, 1);
    *factor = matrix->factor_divides ? 1 / *factor : *factor;
    return isfinite(*factor) ? SPK_OK
                             : spk_fail(error, SPK_ERROR_FORMAT,
                                        "tensor %.200s, in %s, is no usable scale. Download or "
                                        "quantize the model again.",
                                        tensor->name, tensor->file->path);
}
