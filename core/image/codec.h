/* What each format's decoder gives to decode.c, and what they share. */
#ifndef SPK_CORE_IMAGE_CODEC_H
#define SPK_CORE_IMAGE_CODEC_H

#include "core/image/image.h"
#include "loader/base/slice.h"

/* The size as stored, and the metadata that may turn it. The slices lie in the file. */
typedef struct spk_image_header {
    uint32_t width;
    uint32_t height;
    spk_slice exif;
    spk_slice xmp;
} spk_image_header;

/* A message for SPK_ERROR_FORMAT is the cause alone. */
typedef struct spk_image_codec {
    const char *name;
    /* Allocates nothing that grows with the picture's size. */
    spk_status (*read_header)(spk_slice file, spk_image_header *header, spk_error *error);
    /* `image` has the header's size, and room for four bytes a pixel. It ends with three. */
    spk_status (*read_pixels)(spk_slice file, spk_image *image, spk_error *error);
} spk_image_codec;

extern const spk_image_codec spk_image_png;
extern const spk_image_codec spk_image_jpeg;
extern const spk_image_codec spk_image_webp;

/* RGBA over white. `rgb` may be `rgba`. */
void spk_image_flatten(const uint8_t *rgba, size_t pixels, uint8_t *rgb);

/* SPK_ERROR_LIMIT for a size past the limits of image.h. */
spk_status spk_image_check_size(uint32_t width, uint32_t height, spk_error *error);
/* Checks the size too. */
spk_status spk_image_allocate(uint32_t width, uint32_t height, size_t pixel_bytes, spk_image *image,
                              spk_error *error);

/* A number of up to four bytes. */
static inline uint32_t spk_image_number(const char *bytes, size_t count, bool big_endian) {
    uint32_t number = 0;
    for (size_t i = 0; i < count; i++) {
        number = number << 8 | (uint8_t)bytes[big_endian ? i : count - 1 - i];
    }
    return number;
}

#endif
