/* Cameras store a picture as the sensor lay, and note how to turn it. */
#ifndef SPK_CORE_IMAGE_ORIENTATION_H
#define SPK_CORE_IMAGE_ORIENTATION_H

#include "core/image/codec.h"

/* From stored to upright: the mirrors, then the exchange of rows and columns. */
typedef struct spk_orientation {
    bool mirror_columns;
    bool mirror_rows;
    bool transpose;
} spk_orientation;

/* EXIF's, or else XMP's. Metadata that cannot be read turns nothing, as in any viewer. */
spk_orientation spk_orientation_read(const spk_image_header *header);

/* Replaces the image. On failure it is as it was. */
spk_status spk_orientation_apply(spk_orientation orientation, spk_image *image, spk_error *error);

#endif
