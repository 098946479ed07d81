/* WebP, by libwebp. A still picture is an animation of one frame that fills its canvas. */
#include "core/image/codec.h"
#include "support/fail.h"

#include <webp/demux.h>

static WebPDemuxer *open_chunks(spk_slice file, spk_error *error) {
    WebPData data = {(const uint8_t *)file.start, spk_slice_length(file)};
    WebPDemuxer *chunks = WebPDemux(&data);
    if (!chunks) {
        spk_error_set(error, SPK_ERROR_FORMAT, "its chunks cannot be read");
    }
    return chunks;
}

static spk_slice find_chunk(const WebPDemuxer *chunks, const char *type) {
    WebPChunkIterator found;
    spk_slice content = {0};
    if (WebPDemuxGetChunk(chunks, type, 1, &found)) {
        content.start = (const char *)found.chunk.bytes;
        content.end = content.start + found.chunk.size;
        WebPDemuxReleaseChunkIterator(&found);
    }
    return content;
}

static spk_status read_header(spk_slice file, spk_image_header *header, spk_error *error) {
    WebPDemuxer *chunks = open_chunks(file, error);
    if (!chunks) {
        return SPK_ERROR_FORMAT;
    }
    header->width = WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH);
    header->height = WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT);
    header->exif = find_chunk(chunks, "EXIF");
    header->xmp = find_chunk(chunks, "XMP ");
    WebPDemuxDelete(chunks);
    return SPK_OK;
}

/* The canvas starts transparent, and libwebp holds the frame to what is left of it. */
static VP8StatusCode draw(const WebPIterator *frame, spk_image *canvas) {
    WebPDecoderConfig config;
    size_t row_bytes = (size_t)4 * canvas->width;
    size_t size = row_bytes * canvas->height;
    size_t offset = (size_t)frame->y_offset * row_bytes + (size_t)frame->x_offset * 4;
    if (offset >= size || !WebPInitDecoderConfig(&config)) {
        return VP8_STATUS_INVALID_PARAM;
    }
    config.output.colorspace = MODE_RGBA;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){canvas->pixels + offset, (int)row_bytes, size - offset};
    return WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
}

static spk_status read_pixels(spk_slice file, spk_image *image, spk_error *error) {
    WebPDemuxer *chunks = open_chunks(file, error);
    if (!chunks) {
        return SPK_ERROR_FORMAT;
    }
    WebPIterator frame;
    VP8StatusCode code = VP8_STATUS_NOT_ENOUGH_DATA;
    if (WebPDemuxGetFrame(chunks, 1, &frame)) {
        code = draw(&frame, image);
        WebPDemuxReleaseIterator(&frame);
    }
    WebPDemuxDelete(chunks);
    if (code == VP8_STATUS_OUT_OF_MEMORY) {
        return spk_fail_memory(error, "a picture");
    }
    if (code != VP8_STATUS_OK) {
        return spk_fail(error, SPK_ERROR_FORMAT, "its pixels cannot be read");
    }
    spk_image_flatten(image->pixels, (size_t)image->width * image->height, image->pixels);
    return SPK_OK;
}

const spk_image_codec spk_image_webp = {"WebP", read_header, read_pixels};
