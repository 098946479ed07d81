/* Structs that begin with their size, when the two sides were built against different versions. */
#ifndef SPK_SUPPORT_SIZED_H
#define SPK_SUPPORT_SIZED_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline size_t spk_size_of(const void *sized) {
    uint32_t size = 0;
    memcpy(&size, sized, sizeof size);
    return size;
}

/* Copies the fields that both have. `to` keeps its size. */
static inline void spk_sized_copy(void *to, const void *from) {
    size_t common = spk_size_of(to) < spk_size_of(from) ? spk_size_of(to) : spk_size_of(from);
    size_t head = sizeof(uint32_t);
    if (common > head) {
        memcpy((char *)to + head, (const char *)from + head, common - head);
    }
}

/* Copies into a struct of `size` bytes, in place of an assignment, which would read past the end of
 * an older version's. Fields that `from` lacks are zero. */
static inline void spk_sized_assign(void *to, size_t size, const void *from) {
    uint32_t own = (uint32_t)size;
    memset(to, 0, size);
    memcpy(to, &own, sizeof own);
    spk_sized_copy(to, from);
}

/* Whether it sets a field past the `known` bytes, and so asks for what this build cannot do. */
static inline bool spk_sets_unknown_field(const void *sized, size_t known) {
    for (size_t at = known; at < spk_size_of(sized); at++) {
        if (((const uint8_t *)sized)[at] != 0) {
            return true;
        }
    }
    return false;
}

#endif
