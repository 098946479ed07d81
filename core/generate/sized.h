/* Copies between two versions of a public struct, each of which begins with its own size. */
#ifndef SPK_CORE_SIZED_H
#define SPK_CORE_SIZED_H

#include <stdint.h>
#include <string.h>

/* Copies the fields that both have. `to` keeps its size. */
static inline void spk_sized_copy(void *to, const void *from) {
    uint32_t sizes[2];
    memcpy(&sizes[0], to, sizeof *sizes);
    memcpy(&sizes[1], from, sizeof *sizes);
    size_t common = sizes[0] < sizes[1] ? sizes[0] : sizes[1];
    if (common > sizeof *sizes) {
        memcpy((char *)to + sizeof *sizes, (const char *)from + sizeof *sizes,
               common - sizeof *sizes);
    }
}

#endif
