/* Decodes pictures for pytest. A line in is "LENGTH WIDTH HEIGHT RESAMPLE", and the file follows; a
 * width of zero resizes nothing. A line out is "0 WIDTH HEIGHT", and the pixels follow, or else
 * "STATUS MESSAGE". */
#include "core/image/image.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    LENGTH,
    WIDTH,
    HEIGHT,
    RESAMPLE,
    FIELDS
};

static spk_status make(const void *file, const uint32_t *job, spk_image *image, spk_error *error) {
    uint32_t width = 0;
    uint32_t height = 0;
    SPK_TRY(spk_image_decode(file, job[LENGTH], image, error));
    SPK_TRY(spk_image_measure(file, job[LENGTH], &width, &height, error));
    if (width != image->width || height != image->height) {
        return spk_fail(error, SPK_ERROR_DEVICE, "measured as %u by %u", width, height);
    }
    if (job[WIDTH] == 0) {
        return SPK_OK;
    }
    spk_image whole = *image;
    spk_status status = spk_image_resize(&whole, job[WIDTH], job[HEIGHT],
                                         (spk_resample)job[RESAMPLE], image, error);
    spk_image_free(&whole);
    return status;
}

int main(void) {
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        uint32_t job[FIELDS];
        char *at = line;
        for (size_t i = 0; i < FIELDS; i++) {
            job[i] = (uint32_t)strtoul(at, &at, 10);
        }
        void *file = malloc(job[LENGTH] ? job[LENGTH] : 1);
        if (!file || fread(file, 1, job[LENGTH], stdin) != job[LENGTH]) {
            free(file);
            return EXIT_FAILURE;
        }
        spk_image image = {0};
        spk_error error;
        spk_status status = make(file, job, &image, &error);
        if (status == SPK_OK) {
            printf("0 %u %u\n", image.width, image.height);
            (void)fwrite(image.pixels, 3, (size_t)image.width * image.height, stdout);
        } else {
            printf("%d %s\n", status, error.message);
        }
        (void)fflush(stdout);
        spk_image_free(&image);
        free(file);
    }
    return EXIT_SUCCESS;
}
