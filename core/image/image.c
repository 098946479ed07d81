/* An image's memory, its limits, and transparency. */
#include "core/image/codec.h"
#include "support/fail.h"

#include <stdlib.h>

spk_status spk_image_check_size(uint32_t width, uint32_t height, spk_error *error) {
    if (width > SPK_IMAGE_SIDE_LIMIT || height > SPK_IMAGE_SIDE_LIMIT ||
        (uint64_t)width * height > SPK_IMAGE_PIXEL_LIMIT) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "the picture has %u by %u pixels, and the limit is %u million, with %u on "
                        "a side. Scale it down.",
                        width, height, SPK_IMAGE_PIXEL_LIMIT / 1000000, SPK_IMAGE_SIDE_LIMIT);
    }
    return SPK_OK;
}

spk_status spk_image_allocate(uint32_t width, uint32_t height, size_t pixel_bytes, spk_image *image,
                              spk_error *error) {
    *image = (spk_image){0};
    if (width == 0 || height == 0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "a picture of %u by %u pixels is empty.", width,
                        height);
    }
    SPK_TRY(spk_image_check_size(width, height, error));
    uint8_t *pixels = calloc((size_t)width * height, pixel_bytes);
    if (!pixels) {
        return spk_fail_memory(error, "a picture");
    }
    *image = (spk_image){.width = width, .height = height, .pixels = pixels};
    return SPK_OK;
}

void spk_image_free(spk_image *image) {
    free(image->pixels);
    *image = (spk_image){0};
}

void spk_image_flatten(const uint8_t *rgba, size_t pixels, uint8_t *rgb) {
    for (size_t i = 0; i < pixels; i++, rgba += 4, rgb += 3) {
        unsigned alpha = rgba[3];
        for (size_t c = 0; c < 3; c++) {
            rgb[c] = (uint8_t)((rgba[c] * alpha + 255 * (255 - alpha) + 127) / 255);
        }
    }
}
