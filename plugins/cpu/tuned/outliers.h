/* A few values in a real model's rows are far greater than the rest, and each would coarsen the
 * scale of its whole span. These outliers are left out when a row is rounded to bytes, and are
 * multiplied as floats. */
#ifndef SPK_CPU_TUNED_OUTLIERS_H
#define SPK_CPU_TUNED_OUTLIERS_H

#include "cpu/tuned/tuned.h"

/* A list is in the order of its columns, and ends with an entry that has this one. */
#define SPK_NO_COLUMN UINT32_MAX

#define SPK_GROUP_TOKENS 72 /* the most inputs that share one unpacking of the weights */

typedef struct spk_outlier {
    uint32_t column;
    uint32_t token;
    float value;
} spk_outlier;

/* The entries that the list of one row may take, with its end. */
size_t spk_outlier_room(size_t columns);

/* Lists the outliers of a row, which depend on that row alone. */
void spk_find_outliers(const float *values, size_t columns, uint32_t token, spk_outlier *list);

/* Makes one list of a group's, which lie spk_outlier_room entries apart. */
void spk_merge_outliers(const spk_outlier *lists, size_t count, size_t columns,
                        spk_outlier *merged);

#endif
