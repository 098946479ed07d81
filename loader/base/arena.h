/* Many small allocations that are freed together. A zeroed struct is empty. */
#ifndef SPK_LOADER_ARENA_H
#define SPK_LOADER_ARENA_H

#include <stddef.h>

typedef struct spk_arena {
    struct spk_arena_block *blocks;
    size_t total; /* bytes taken from the heap, for callers that keep a limit */
} spk_arena;

/* Zeroed and aligned for any type. These three return NULL when memory runs out. */
void *spk_arena_allocate(spk_arena *arena, size_t count, size_t item_size);
/* A terminated copy. */
char *spk_arena_text(spk_arena *arena, const char *text, size_t length);
char *spk_arena_format(spk_arena *arena, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void spk_arena_free(spk_arena *arena);

typedef struct spk_arena_position {
    struct spk_arena_block *block;
    struct spk_arena_block *older;
    size_t used;
} spk_arena_position;

spk_arena_position spk_arena_tell(const spk_arena *arena);
/* Frees what was allocated since. Later positions are then void. */
void spk_arena_rewind(spk_arena *arena, spk_arena_position position);

#endif
