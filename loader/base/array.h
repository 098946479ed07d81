/* Growing, counting and sorting arrays. */
#ifndef SPK_LOADER_ARRAY_H
#define SPK_LOADER_ARRAY_H

#include <stdbool.h>
#include <stddef.h>

/* Returns the array, moved if it had to grow. On failure it is returned as it was, and *capacity
 * stays below `needed`. */
void *spk_array_grow(void *items, size_t *capacity, size_t needed, size_t item_size);

/* Makes `items` hold at least `needed`; false when memory runs out. `capacity` is a size_t. */
#define SPK_RESERVE(items, capacity, needed)                                                       \
    ((items) = spk_array_grow((items), &(capacity), (needed), sizeof(__typeof__(*(items)))),       \
     (items) != NULL && (capacity) >= (needed))

/* Ascending. None is a NaN. */
void spk_sort_numbers(double *numbers, size_t count);

#define SPK_COUNT(array) (sizeof(array) / sizeof(__typeof__((array)[0])))
#define SPK_MIN(a, b) ((a) < (b) ? (a) : (b))
#define SPK_MAX(a, b) ((a) > (b) ? (a) : (b))

#endif
