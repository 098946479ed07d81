/* Tells a file's format by its first bytes, and holds it to the limits before it is decoded. */
#include "core/image/orientation.h"
#include "loader/base/array.h"
#include "support/fail.h"

/* The formats without a codec are here to be named. */
static const struct {
    size_t offset;
    const char *signature;
    const spk_image_codec *codec;
    const char *other;
} signatures[] = {
    {0, "\x89PNG", &spk_image_png, NULL},
    {0, "\xff\xd8\xff", &spk_image_jpeg, NULL},
    {8, "WEBP", &spk_image_webp, NULL},
    {0, "GIF8", NULL, "a GIF"},
    {0, "BM", NULL, "a BMP"},
    {0, "II*", NULL, "a TIFF"},
    {4, "ftypavi", NULL, "an AVIF"},
    {4, "ftyphei", NULL, "a HEIC"},
    {0, "%PDF", NULL, "a PDF"},
    {0, "<svg", NULL, "an SVG"},
};

static spk_status find_codec(spk_slice file, const spk_image_codec **codec, spk_error *error) {
    const char *other = "no known kind of";
    for (size_t i = 0; i < SPK_COUNT(signatures); i++) {
        size_t offset = SPK_MIN(signatures[i].offset, spk_slice_length(file));
        if (spk_slice_begins((spk_slice){file.start + offset, file.end}, signatures[i].signature)) {
            if (signatures[i].codec) {
                *codec = signatures[i].codec;
                return SPK_OK;
            }
            other = signatures[i].other;
        }
    }
    return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                    "the picture is %s file. Convert it to PNG, JPEG or WebP.", other);
}

static spk_status explain(const spk_image_codec *codec, spk_status status, spk_error *error) {
    if (status == SPK_ERROR_FORMAT) {
        spk_error_prefix(error, "the %s picture is damaged or cut short (", codec->name);
        spk_error_append(error, "). Save or copy it again.");
    }
    return status;
}

static spk_status read_header(const char *bytes, size_t length, const spk_image_codec **codec,
                              spk_image_header *header, spk_error *error) {
    if (length == 0) {
        return spk_fail(error, SPK_ERROR_FORMAT, "the picture is empty. Save or copy it again.");
    }
    if (length > SPK_IMAGE_BYTE_LIMIT) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "the picture has %zu bytes, and the limit is %zu MiB. Scale it down.",
                        length, SPK_IMAGE_BYTE_LIMIT >> 20);
    }
    spk_slice file = {bytes, bytes + length};
    SPK_TRY(find_codec(file, codec, error));
    SPK_TRY(explain(*codec, (*codec)->read_header(file, header, error), error));
    return spk_image_check_size(header->width, header->height, error);
}

spk_status spk_image_measure(const void *file, size_t length, uint32_t *width, uint32_t *height,
                             spk_error *error) {
    const spk_image_codec *codec = NULL;
    spk_image_header header = {0};
    SPK_TRY(read_header(file, length, &codec, &header, error));
    bool transpose = spk_orientation_read(&header).transpose;
    *width = transpose ? header.height : header.width;
    *height = transpose ? header.width : header.height;
    return SPK_OK;
}

spk_status spk_image_decode(const void *file, size_t length, spk_image *image, spk_error *error) {
    const spk_image_codec *codec = NULL;
    spk_image_header header = {0};
    *image = (spk_image){0};
    SPK_TRY(read_header(file, length, &codec, &header, error));
    SPK_TRY(spk_image_allocate(header.width, header.height, 4, image, error));
    spk_slice bytes = {file, (const char *)file + length};
    spk_status status = explain(codec, codec->read_pixels(bytes, image, error), error);
    if (status == SPK_OK) {
        status = spk_orientation_apply(spk_orientation_read(&header), image, error);
    }
    if (status != SPK_OK) {
        spk_image_free(image);
    }
    return status;
}
