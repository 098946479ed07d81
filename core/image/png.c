/* PNG, by libpng. Gamma and colour profiles are passed over, as the reference processors do. */
#include "core/image/codec.h"
#include "support/fail.h"

#include <png.h>
#include <stdlib.h>

#define SIGNATURE_BYTES 8
#define CHUNK_FRAME_BYTES 12 /* its length and type before it, and a checksum after */

typedef struct reading {
    spk_slice rest;
    spk_error *error;
    bool out_of_memory;
} reading;

/* The chunks are walked here, as libpng reaches those behind the pixels only by decoding them. */
static spk_status read_header(spk_slice file, spk_image_header *header, spk_error *error) {
    size_t length = spk_slice_length(file);
    for (size_t at = SIGNATURE_BYTES; at + CHUNK_FRAME_BYTES <= length;) {
        size_t size = spk_image_number(file.start + at, 4, true);
        if (size > length - at - CHUNK_FRAME_BYTES) {
            break;
        }
        spk_slice type = {file.start + at + 4, file.start + at + 8};
        spk_slice content = {type.end, type.end + size};
        if (at == SIGNATURE_BYTES && spk_slice_is(type, "IHDR") && size >= 8) {
            header->width = spk_image_number(content.start, 4, true);
            header->height = spk_image_number(content.start + 4, 4, true);
            SPK_TRY(spk_image_check_size(header->width, header->height, error));
        }
        if (header->width == 0 || header->height == 0) {
            return spk_fail(error, SPK_ERROR_FORMAT, "it does not begin with its size");
        }
        if (spk_slice_is(type, "eXIf")) {
            header->exif = content;
        } else if (spk_slice_is(type, "iTXt") && spk_slice_begins(content, "XML:com.adobe.xmp")) {
            header->xmp = content;
        } else if (spk_slice_is(type, "IEND")) {
            return SPK_OK;
        }
        at += CHUNK_FRAME_BYTES + size;
    }
    return spk_fail(error, SPK_ERROR_FORMAT, "its last chunk is missing");
}

static void on_error(png_structp png, png_const_charp message) {
    reading *state = png_get_error_ptr(png);
    spk_error_set(state->error, SPK_ERROR_FORMAT, "%s", message);
    png_longjmp(png, 1);
}

/* What libpng only warns of leaves the pixels whole. */
static void on_warning(png_structp png, png_const_charp message) {
    (void)png;
    (void)message;
}

static png_voidp on_allocate(png_structp png, png_alloc_size_t size) {
    reading *state = png_get_mem_ptr(png);
    void *memory = malloc(size);
    state->out_of_memory |= !memory;
    return memory;
}

static void on_read(png_structp png, png_bytep to, size_t length) {
    reading *state = png_get_io_ptr(png);
    if (length > spk_slice_length(state->rest)) {
        png_error(png, "it ends early");
    }
    memcpy(to, state->rest.start, length);
    state->rest.start += length;
}

static void read_rows(png_structp png, png_infop info, spk_image *image) {
    png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); /* all but the pixels' */
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    size_t row_bytes = png_get_rowbytes(png, info);
    if (row_bytes > (size_t)4 * image->width) {
        png_error(png, "it has two sizes");
    }
    for (int pass = 0; pass < passes; pass++) {
        for (size_t y = 0; y < image->height; y++) {
            png_read_row(png, image->pixels + y * row_bytes, NULL);
        }
    }
    png_read_end(png, NULL);
    if (png_get_channels(png, info) == 4) {
        spk_image_flatten(image->pixels, (size_t)image->width * image->height, image->pixels);
    }
}

static bool try_rows(png_structp png, png_infop info, spk_image *image) {
    if (setjmp(png_jmpbuf(png))) {
        return false;
    }
    read_rows(png, info, image);
    return true;
}

static spk_status read_pixels(spk_slice file, spk_image *image, spk_error *error) {
    reading state = {.rest = file, .error = error};
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &state, on_error, on_warning,
                                               &state, on_allocate, NULL);
    png_infop info = png_create_info_struct(png);
    bool done = false;
    if (info) {
        png_set_read_fn(png, &state, on_read);
        done = try_rows(png, info, image);
    }
    png_destroy_read_struct(&png, &info, NULL);
    if (state.out_of_memory) {
        return spk_fail_memory(error, "a picture");
    }
    return done ? SPK_OK : SPK_ERROR_FORMAT;
}

const spk_image_codec spk_image_png = {"PNG", read_header, read_pixels};
