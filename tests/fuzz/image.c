/* An input is a picture's file. It is measured, decoded and resized. */
#include "core/image/image.h"
#include "tests/fuzz/fuzz.h"

/* Larger pictures take time, and reach no other code. */
#define MOST_PIXELS (1U << 18)

void fuzz_prepare(void) {
}

bool fuzz_try(spk_string input) {
    spk_error error = {0};
    uint32_t width = 0;
    uint32_t height = 0;
    spk_image image;
    spk_image resized;
    spk_status status = spk_image_measure(input.data, input.length, &width, &height, &error);
    if (!fuzz_succeeded(status, &error) || width * height > MOST_PIXELS ||
        !fuzz_succeeded(spk_image_decode(input.data, input.length, &image, &error), &error)) {
        return false;
    }
    FUZZ_REQUIRE(image.width == width && image.height == height);
    spk_resample resample = (spk_resample)(1 + input.length % 3);
    FUZZ_REQUIRE(spk_image_resize(&image, 48, 16, resample, &resized, &error) == SPK_OK);
    spk_image_free(&resized);
    spk_image_free(&image);
    return true;
}
