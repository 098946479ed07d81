/* JPEG, by libjpeg. Colour profiles are passed over, as the reference processors do. */
#include "core/image/codec.h"
#include "support/fail.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

/* Encoders write about ten. Each costs a pass over the picture, however short it is. */
#define SCAN_LIMIT 100

typedef struct reading {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    spk_image_header *header;
    spk_error *error;
} reading;

static void on_error(j_common_ptr jpeg) {
    reading *state = jpeg->client_data;
    if (jpeg->err->msg_code == JERR_OUT_OF_MEMORY) {
        (void)spk_fail_memory(state->error, "a picture");
    } else {
        char message[JMSG_LENGTH_MAX];
        jpeg->err->format_message(jpeg, message);
        spk_error_set(state->error, SPK_ERROR_FORMAT, "%s", message);
    }
    longjmp(state->escape, 1);
}

/* libjpeg only warns of damage, and paints over it. Cameras earn these four with whole pictures. */
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                    code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) {
        on_error(jpeg);
    }
}

static void on_progress(j_common_ptr jpeg) {
    reading *state = jpeg->client_data;
    if (state->jpeg.input_scan_number > SCAN_LIMIT) {
        spk_error_set(state->error, SPK_ERROR_LIMIT,
                      "the JPEG picture has more than %d scans, the limit. Save it again.",
                      SCAN_LIMIT);
        longjmp(state->escape, 1);
    }
}

/* APP1 holds EXIF or XMP. The whole file is the source's buffer, so the segment stays in place. */
static boolean on_metadata(j_decompress_ptr jpeg) {
    reading *state = jpeg->client_data;
    const char *start = (const char *)jpeg->src->next_input_byte;
    size_t left = jpeg->src->bytes_in_buffer;
    size_t size = left >= 2 ? spk_image_number(start, 2, true) : 0;
    if (size < 2 || size > left) {
        ERREXIT(jpeg, JERR_BAD_LENGTH);
        return FALSE;
    }
    spk_slice content = {start + 2, start + size};
    if (spk_slice_begins(content, "Exif") && !state->header->exif.start) {
        state->header->exif = content;
    } else if (spk_slice_begins(content, "http://ns.adobe.com/xap/1.0/")) {
        state->header->xmp = content;
    }
    jpeg->src->skip_input_data(jpeg, (long)size);
    return TRUE;
}

/* Adobe's programs, and all that follow them, store each ink inverted. */
static void convert_inks(uint8_t *pixels, size_t count) {
    for (size_t i = 0; i < count; i++) {
        unsigned black = pixels[4 * i + 3];
        for (size_t c = 0; c < 3; c++) {
            pixels[3 * i + c] = (uint8_t)((pixels[4 * i + c] * black + 127) / 255);
        }
    }
}

static void read_rows(j_decompress_ptr jpeg, spk_image *image) {
    bool inks = jpeg->num_components == 4;
    jpeg->out_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    size_t row_bytes = (size_t)image->width * (inks ? 4 : 3);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = image->pixels + jpeg->output_scanline * row_bytes;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    jpeg_finish_decompress(jpeg);
    if (inks) {
        convert_inks(image->pixels, (size_t)image->width * image->height);
    }
}

static spk_status try_reading(reading *state, spk_slice file, spk_image *image) {
    if (setjmp(state->escape)) {
        return state->error->status;
    }
    j_decompress_ptr jpeg = &state->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &state->progress;
    jpeg_mem_src(jpeg, (const unsigned char *)file.start, spk_slice_length(file));
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, on_metadata);
    jpeg_read_header(jpeg, TRUE);
    state->header->width = jpeg->image_width;
    state->header->height = jpeg->image_height;
    if (image) {
        read_rows(jpeg, image);
    }
    return SPK_OK;
}

/* Without an image, it stops after the header. */
static spk_status read_file(spk_slice file, spk_image_header *header, spk_image *image,
                            spk_error *error) {
    reading state = {.progress.progress_monitor = on_progress, .header = header, .error = error};
    state.jpeg.err = jpeg_std_error(&state.errors);
    state.jpeg.client_data = &state;
    state.errors.error_exit = on_error;
    state.errors.emit_message = on_message;
    spk_status status = try_reading(&state, file, image);
    jpeg_destroy_decompress(&state.jpeg);
    return status;
}

static spk_status read_header(spk_slice file, spk_image_header *header, spk_error *error) {
    return read_file(file, header, NULL, error);
}

static spk_status read_pixels(spk_slice file, spk_image *image, spk_error *error) {
    spk_image_header header = {0};
    return read_file(file, &header, image, error);
}

const spk_image_codec spk_image_jpeg = {"JPEG", read_header, read_pixels};
