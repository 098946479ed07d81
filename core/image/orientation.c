#include "core/image/orientation.h"

#include "loader/base/array.h"
#include "support/fail.h"

#define TIFF_HEADER_BYTES 8
#define TIFF_ENTRY_BYTES 12
#define TIFF_ORIENTATION 0x0112
#define TIFF_LONG 4

/* By EXIF's number. */
static const spk_orientation orientations[] = {
    [2] = {.mirror_columns = true},
    [3] = {.mirror_columns = true, .mirror_rows = true},
    [4] = {.mirror_rows = true},
    [5] = {.transpose = true},
    [6] = {.mirror_rows = true, .transpose = true},
    [7] = {.mirror_columns = true, .mirror_rows = true, .transpose = true},
    [8] = {.mirror_columns = true, .transpose = true},
};

/* EXIF is a TIFF file, whose first directory has the tag. Zero if it does not. */
static uint32_t from_exif(spk_slice tiff) {
    if (spk_slice_length(tiff) >= 6 && memcmp(tiff.start, "Exif\0", 6) == 0) {
        tiff.start += 6;
    }
    size_t length = spk_slice_length(tiff);
    if (length < TIFF_HEADER_BYTES) {
        return 0;
    }
    bool big = spk_slice_begins(tiff, "MM");
    size_t at = spk_image_number(tiff.start + 4, 4, big);
    if (at > length - 2) {
        return 0;
    }
    uint32_t entries = spk_image_number(tiff.start + at, 2, big);
    for (at += 2; entries > 0 && length - at >= TIFF_ENTRY_BYTES; entries--) {
        const char *entry = tiff.start + at;
        if (spk_image_number(entry, 2, big) == TIFF_ORIENTATION) {
            bool wide = spk_image_number(entry + 2, 2, big) == TIFF_LONG;
            return spk_image_number(entry + 8, wide ? 4 : 2, big);
        }
        at += TIFF_ENTRY_BYTES;
    }
    return 0;
}

/* It is an attribute or an element. */
static uint32_t from_xmp(spk_slice xmp) {
    xmp.start = xmp.start ? spk_slice_find(xmp, "tiff:Orientation") : NULL;
    if (!xmp.start || !spk_slice_take(&xmp, "tiff:Orientation")) {
        return 0;
    }
    bool opened = spk_slice_take(&xmp, "=\"") || spk_slice_take(&xmp, ">");
    return opened && xmp.start < xmp.end ? (uint32_t)(*xmp.start - '0') : 0;
}

spk_orientation spk_orientation_read(const spk_image_header *header) {
    uint32_t number = from_exif(header->exif);
    if (number == 0) {
        number = from_xmp(header->xmp);
    }
    return orientations[number < SPK_COUNT(orientations) ? number : 0];
}

spk_status spk_orientation_apply(spk_orientation orientation, spk_image *image, spk_error *error) {
    if (!orientation.mirror_columns && !orientation.mirror_rows && !orientation.transpose) {
        return SPK_OK;
    }
    spk_image upright;
    SPK_TRY(spk_image_allocate(orientation.transpose ? image->height : image->width,
                               orientation.transpose ? image->width : image->height, 3, &upright,
                               error));
    const uint8_t *pixel = image->pixels;
    for (size_t y = 0; y < image->height; y++) {
        size_t row = orientation.mirror_rows ? image->height - 1 - y : y;
        for (size_t x = 0; x < image->width; x++, pixel += 3) {
            size_t column = orientation.mirror_columns ? image->width - 1 - x : x;
            size_t at =
                orientation.transpose ? column * upright.width + row : row * upright.width + column;
            memcpy(upright.pixels + 3 * at, pixel, 3);
        }
    }
    spk_image_free(image);
    *image = upright;
    return SPK_OK;
}
