/* Many small allocations that are freed together. */
#include "loader/base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK_BYTES ((size_t)64 << 10)

/* AddressSanitizer sees only whole blocks, unless it is told where each item ends. */
#ifdef __has_feature
#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define GAP_BYTES 1
#endif
#endif
#ifndef GAP_BYTES
#define GAP_BYTES 0
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
#endif

struct spk_arena_block {
    struct spk_arena_block *next;
    size_t used;
    size_t capacity;
    alignas(max_align_t) unsigned char data[];
};

/* A large item gets a block to itself, behind the first, whose spare room stays in use. */
static struct spk_arena_block *add_block(spk_arena *arena, size_t bytes) {
    size_t capacity = bytes > BLOCK_BYTES / 4 ? bytes : BLOCK_BYTES;
    struct spk_arena_block *block = calloc(1, sizeof *block + capacity);
    if (!block) {
        return NULL;
    }
    ASAN_POISON_MEMORY_REGION(block->data, capacity);
    struct spk_arena_block **link = &arena->blocks;
    if (*link && capacity == bytes) {
        link = &(*link)->next;
    }
    block->capacity = capacity;
    block->next = *link;
    *link = block;
    arena->total += capacity;
    return block;
}

void *spk_arena_allocate(spk_arena *arena, size_t count, size_t item_size) {
    if (item_size > 0 && count > SIZE_MAX / 2 / item_size) {
        return NULL;
    }
    size_t wanted = count * item_size;
    size_t bytes = (wanted + GAP_BYTES + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    struct spk_arena_block *block = arena->blocks;
    if (!block || block->capacity - block->used < bytes) {
        block = add_block(arena, bytes);
    }
    if (!block) {
        return NULL;
    }
    void *item = block->data + block->used;
    block->used += bytes;
    ASAN_UNPOISON_MEMORY_REGION(item, wanted);
    return item;
}

char *spk_arena_text(spk_arena *arena, const char *text, size_t length) {
    char *copy = spk_arena_allocate(arena, length + 1, 1);
    if (copy && length > 0) {
        memcpy(copy, text, length);
    }
    return copy;
}

char *spk_arena_format(spk_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : spk_arena_allocate(arena, (size_t)length + 1, 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

void spk_arena_free(spk_arena *arena) {
    spk_arena_rewind(arena, (spk_arena_position){0});
}

spk_arena_position spk_arena_tell(const spk_arena *arena) {
    struct spk_arena_block *block = arena->blocks;
    return block ? (spk_arena_position){block, block->next, block->used} : (spk_arena_position){0};
}

static void truncate_block(struct spk_arena_block *block, size_t used) {
    ASAN_UNPOISON_MEMORY_REGION(block->data + used, block->used - used);
    memset(block->data + used, 0, block->used - used);
    ASAN_POISON_MEMORY_REGION(block->data + used, block->used - used);
    block->used = used;
}

void spk_arena_rewind(spk_arena *arena, spk_arena_position position) {
    /* After a block that is nearly full the newest stays, or a loop would remake it every time. */
    bool crowded = position.block && position.block->capacity - position.used < BLOCK_BYTES / 4;
    const struct spk_arena_block *spare = crowded ? arena->blocks : NULL;
    for (struct spk_arena_block **link = &arena->blocks; *link != position.older;) {
        struct spk_arena_block *block = *link;
        if (block == position.block || block == spare) {
            truncate_block(block, block == position.block ? position.used : 0);
            link = &block->next;
        } else {
            *link = block->next;
            arena->total -= block->capacity;
            free(block);
        }
    }
}
