/* Pictures in memory: decoding PNG, JPEG and WebP, and resizing. Both give the bytes that the image
 * processors of transformers work on. Any thread may call these. */
#ifndef SPK_CORE_IMAGE_H
#define SPK_CORE_IMAGE_H

#include <sparkplug/error.h>

#include <stddef.h>
#include <stdint.h>

#define SPK_IMAGE_PIXEL_LIMIT 64000000U
#define SPK_IMAGE_SIDE_LIMIT 65535U
#define SPK_IMAGE_BYTE_LIMIT ((size_t)64 << 20) /* of a file */

typedef struct spk_image {
    uint32_t width;
    uint32_t height;
    uint8_t *pixels; /* red, green and blue, row after row from the top, with no padding */
} spk_image;

/* The size that decoding would give, from the file's headers alone. */
spk_status spk_image_measure(const void *file, size_t length, uint32_t *width, uint32_t *height,
                             spk_error *error);

/* Gives the picture upright and over white; of an animation, the first frame. A damaged or cut file
 * is SPK_ERROR_FORMAT, another format SPK_ERROR_UNSUPPORTED, and one past a limit SPK_ERROR_LIMIT,
 * before any pixel is decoded. On failure, `image` is empty. */
spk_status spk_image_decode(const void *file, size_t length, spk_image *image, spk_error *error);

/* The numbers are those of "resample" in preprocessor_config.json. */
typedef enum spk_resample {
    SPK_RESAMPLE_LANCZOS = 1,
    SPK_RESAMPLE_BILINEAR = 2,
    SPK_RESAMPLE_BICUBIC = 3,
} spk_resample;

/* Makes `to`, which is not `from`, with antialiasing. On failure, `to` is empty. */
spk_status spk_image_resize(const spk_image *from, uint32_t width, uint32_t height,
                            spk_resample resample, spk_image *to, spk_error *error);

/* Leaves it empty, as a zeroed struct is. */
void spk_image_free(spk_image *image);

#endif
