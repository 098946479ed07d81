/* Separable, antialiased resampling that rounds as torchvision's does on bytes: the width first,
 * weights of 16 bits, and a byte between the two passes. */
#include "core/image/codec.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <math.h>
#include <stdlib.h>

#define MOST_FRACTION_BITS 22

static double sinc(double x) {
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double lanczos(double x) {
    return x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static double triangle(double x) {
    return x < 1 ? 1 - x : 0;
}

/* Keys's, with a = -1/2. */
static double cubic(double x) {
    if (x < 1) {
        return (1.5 * x - 2.5) * x * x + 1;
    }
    return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

typedef struct filter {
    double (*at)(double distance);
    double radius;
} filter;

static const filter filters[] = {
    [SPK_RESAMPLE_LANCZOS] = {lanczos, 3},
    [SPK_RESAMPLE_BILINEAR] = {triangle, 1},
    [SPK_RESAMPLE_BICUBIC] = {cubic, 2},
};

typedef struct window {
    size_t first;
    size_t count;
} window;

/* For each position of the result along one axis: which source positions it sums, and by what. */
typedef struct kernel {
    window *windows;
    int16_t *weights; /* `stride` for each window */
    size_t stride;
    int fraction_bits;
} kernel;

/* Fills the windows and their weights, which sum to one. Gives the greatest. */
static double weigh(const filter *shape, double scale, uint32_t from, uint32_t to, kernel *made,
                    double *exact) {
    double widening = fmax(scale, 1);
    double support = shape->radius * widening;
    double greatest = 0;
    for (size_t i = 0; i < to; i++, exact += made->stride) {
        double centre = scale * ((double)i + 0.5);
        size_t first = (size_t)fmax(centre - support + 0.5, 0);
        size_t end = (size_t)fmin(centre + support + 0.5, from);
        size_t count = SPK_MIN(end - first, made->stride);
        double sum = 0;
        for (size_t j = 0; j < count; j++) {
            exact[j] = shape->at(fabs(((double)(first + j) - centre + 0.5) * (1 / widening)));
            sum += exact[j];
        }
        for (size_t j = 0; j < count; j++) {
            exact[j] /= sum;
            greatest = fmax(greatest, exact[j]);
        }
        made->windows[i] = (window){first, count};
    }
    return greatest;
}

/* The caller frees the kernel's arrays either way. */
static bool make_kernel(const filter *shape, uint32_t from, uint32_t to, kernel *made) {
    double scale = (double)from / to;
    made->stride = 2 * (size_t)ceil(shape->radius * fmax(scale, 1)) + 1;
    size_t count = made->stride * to;
    made->windows = calloc(to, sizeof(window));
    made->weights = calloc(count, sizeof(int16_t));
    double *exact = calloc(count, sizeof(double));
    bool allocated = made->windows && made->weights && exact;
    if (allocated) {
        double greatest = weigh(shape, scale, from, to, made, exact);
        made->fraction_bits = 1;
        while (made->fraction_bits < MOST_FRACTION_BITS &&
               round(ldexp(greatest, made->fraction_bits + 1)) <= INT16_MAX) {
            made->fraction_bits++;
        }
        for (size_t i = 0; i < count; i++) {
            made->weights[i] = (int16_t)round(ldexp(exact[i], made->fraction_bits));
        }
    }
    free(exact);
    return allocated;
}

static uint8_t to_byte(int32_t sum, int fraction_bits) {
    int32_t rounded = SPK_MAX(sum + (1 << (fraction_bits - 1)), 0) >> fraction_bits;
    return (uint8_t)SPK_MIN(rounded, 255);
}

static void resample_width(const kernel *by, const spk_image *from, spk_image *to) {
    uint8_t *out = to->pixels;
    for (size_t y = 0; y < to->height; y++) {
        for (size_t x = 0; x < to->width; x++) {
            const uint8_t *in = from->pixels + 3 * (y * from->width + by->windows[x].first);
            const int16_t *weights = by->weights + x * by->stride;
            int32_t sums[3] = {0};
            for (size_t j = 0; j < by->windows[x].count; j++, in += 3) {
                sums[0] += in[0] * weights[j];
                sums[1] += in[1] * weights[j];
                sums[2] += in[2] * weights[j];
            }
            for (size_t c = 0; c < 3; c++) {
                *out++ = to_byte(sums[c], by->fraction_bits);
            }
        }
    }
}

/* In runs of a row, so that the inner loop is along memory. */
static void resample_height(const kernel *by, const spk_image *from, spk_image *to) {
    enum {
        RUN = 1024
    };
    size_t row_bytes = (size_t)3 * to->width;
    for (size_t y = 0; y < to->height; y++) {
        const int16_t *weights = by->weights + y * by->stride;
        for (size_t start = 0; start < row_bytes; start += RUN) {
            size_t length = SPK_MIN(row_bytes - start, (size_t)RUN);
            const uint8_t *in = from->pixels + by->windows[y].first * row_bytes + start;
            int32_t sums[RUN] = {0};
            for (size_t j = 0; j < by->windows[y].count; j++) {
                for (size_t i = 0; i < length; i++) {
                    sums[i] += in[j * row_bytes + i] * weights[j];
                }
            }
            for (size_t i = 0; i < length; i++) {
                to->pixels[y * row_bytes + start + i] = to_byte(sums[i], by->fraction_bits);
            }
        }
    }
}

/* At most one side changes. */
static spk_status resample_side(const spk_image *from, uint32_t width, uint32_t height,
                                const filter *shape, spk_image *to, spk_error *error) {
    SPK_TRY(spk_image_allocate(width, height, 3, to, error));
    kernel by = {0};
    bool across = width != from->width;
    spk_status status = SPK_OK;
    if (!across && height == from->height) {
        memcpy(to->pixels, from->pixels, (size_t)3 * width * height);
    } else if (make_kernel(shape, across ? from->width : from->height, across ? width : height,
                           &by)) {
        (across ? resample_width : resample_height)(&by, from, to);
    } else {
        spk_image_free(to);
        status = spk_fail_memory(error, "a picture");
    }
    free(by.windows);
    free(by.weights);
    return status;
}

spk_status spk_image_resize(const spk_image *from, uint32_t width, uint32_t height,
                            spk_resample resample, spk_image *to, spk_error *error) {
    *to = (spk_image){0};
    if ((size_t)resample >= SPK_COUNT(filters) || !filters[resample].at) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "pictures cannot be resized with \"resample\" %d. The known ones are 1 "
                        "(Lanczos), 2 (bilinear) and 3 (bicubic).",
                        (int)resample);
    }
    spk_image between;
    SPK_TRY(resample_side(from, width, from->height, &filters[resample], &between, error));
    spk_status status = resample_side(&between, width, height, &filters[resample], to, error);
    spk_image_free(&between);
    return status;
}
