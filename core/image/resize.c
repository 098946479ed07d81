/* Separable, antialiased resampling that rounds as torchvision's does on bytes: the width first,
 * weights of 16 bits, and a byte between the two passes. */
#include "core/image/codec.h"
#include "loader/base/array.h"
#include "loader/base/threads.h"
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

/* Bytes that are blended side by side: the colours of so many pixels. */
enum {
    BAND = 16,
    RUN = 3 * BAND
};

/* Sums the runs of one position's window, which lie `pitch` apart from `in` on. The compiler makes
 * vectors of it where the length is known. */
static inline void blend(const kernel *by, size_t position, const uint8_t *in, size_t pitch,
                         size_t length, uint8_t *restrict out) {
    const int16_t *weights = by->weights + position * by->stride;
    int bits = by->fraction_bits;
    int32_t sums[RUN];
    for (size_t i = 0; i < length; i++) {
        sums[i] = 1 << (bits - 1);
    }
    in += by->windows[position].first * pitch;
    for (size_t j = 0; j < by->windows[position].count; j++, in += pitch) {
        for (size_t i = 0; i < length; i++) {
            sums[i] += (int16_t)in[i] * weights[j];
        }
    }
    /* Weights sum to one, so a result is not far outside a byte. */
    for (size_t i = 0; i < length; i++) {
        int16_t level = (int16_t)(sums[i] >> bits);
        out[i] = (uint8_t)(level < 0 ? 0 : level > UINT8_MAX ? UINT8_MAX : level);
    }
}

typedef struct pass {
    kernel by;
    const spk_image *from;
    spk_image *to;
} pass;

static void copy_pixels(const uint8_t *from, size_t from_pitch, uint8_t *to, size_t to_pitch,
                        size_t count) {
    for (size_t i = 0; i < count; i++) {
        memcpy(to + i * to_pitch, from + i * from_pitch, 3);
    }
}

/* A band of rows is turned on its side, so that its pixels of one column are a run. */
static spk_status resample_width(void *context, size_t first, size_t end, spk_error *error) {
    const pass *work = context;
    size_t from_pitch = (size_t)3 * work->from->width;
    size_t to_pitch = (size_t)3 * work->to->width;
    uint8_t *turned = calloc(work->from->width, RUN);
    if (!turned) {
        return spk_fail_memory(error, "a picture");
    }
    for (size_t y = first; y < end; y += BAND) {
        size_t rows = SPK_MIN(end - y, (size_t)BAND);
        for (size_t x = 0; x < work->from->width; x++) {
            copy_pixels(work->from->pixels + y * from_pitch + 3 * x, from_pitch, turned + x * RUN,
                        3, rows);
        }
        for (size_t x = 0; x < work->to->width; x++) {
            uint8_t column[RUN];
            blend(&work->by, x, turned, RUN, RUN, column);
            copy_pixels(column, 3, work->to->pixels + y * to_pitch + 3 * x, to_pitch, rows);
        }
    }
    free(turned);
    return SPK_OK;
}

static spk_status resample_height(void *context, size_t first, size_t end, spk_error *error) {
    (void)error;
    const pass *work = context;
    size_t pitch = (size_t)3 * work->to->width;
    size_t whole = pitch / RUN * RUN;
    for (size_t y = first; y < end; y++) {
        uint8_t *out = work->to->pixels + y * pitch;
        for (size_t at = 0; at < whole; at += RUN) {
            blend(&work->by, y, work->from->pixels + at, pitch, RUN, out + at);
        }
        blend(&work->by, y, work->from->pixels + whole, pitch, pitch - whole, out + whole);
    }
    return SPK_OK;
}

/* At most one side changes. */
static spk_status resample_side(const spk_image *from, uint32_t width, uint32_t height,
                                const filter *shape, spk_image *to, spk_error *error) {
    SPK_TRY(spk_image_allocate(width, height, 3, to, error));
    pass work = {.from = from, .to = to};
    bool across = width != from->width;
    spk_status status = SPK_OK;
    if (!across && height == from->height) {
        memcpy(to->pixels, from->pixels, (size_t)3 * width * height);
    } else if (make_kernel(shape, across ? from->width : from->height, across ? width : height,
                           &work.by)) {
        status = spk_run_ranges(across ? resample_width : resample_height, &work, height,
                                width * work.by.stride, error);
    } else {
        status = spk_fail_memory(error, "a picture");
    }
    if (status != SPK_OK) {
        spk_image_free(to);
    }
    free(work.by.windows);
    free(work.by.weights);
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
    if (width == from->width || height == from->height) {
        return resample_side(from, width, height, &filters[resample], to, error);
    }
    spk_image between;
    SPK_TRY(resample_side(from, width, from->height, &filters[resample], &between, error));
    spk_status status = resample_side(&between, width, height, &filters[resample], to, error);
    spk_image_free(&between);
    return status;
}
