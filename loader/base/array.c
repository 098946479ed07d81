/* Growing and sorting arrays. */
#include "loader/base/array.h"

#include <stdint.h>
#include <stdlib.h>

void *spk_array_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    if (items && needed <= *capacity) {
        return items;
    }
    if (needed > SIZE_MAX / 2 / item_size) {
        return items;
    }
    size_t wanted = SPK_MAX(needed, *capacity * 2);
    wanted = SPK_MAX(wanted, 8);
    void *grown = realloc(items, wanted * item_size);
    if (!grown) {
        return items;
    }
    *capacity = wanted;
    return grown;
}

static int ascending(const void *left, const void *right) {
    double one = *(const double *)left;
    double other = *(const double *)right;
    return (one > other) - (one < other);
}

void spk_sort_numbers(double *numbers, size_t count) {
    qsort(numbers, count, sizeof *numbers, ascending);
}
