/* The pool of the sliding layers' KV pages. Each belongs to a page of the full pool, whose
 * positions it holds, but is kept only while those are inside some sequence's window. Afterwards
 * it stays for the prefix cache until its memory is needed. */
#ifndef SPK_CORE_WINDOWS_H
#define SPK_CORE_WINDOWS_H

#include <sparkplug/error.h>

#include <stdbool.h>

#define SPK_NO_PAGE (-1)

/* A zeroed struct is that of a model without sliding layers. */
typedef struct spk_windows {
    int32_t *of_page; /* by full page; SPK_NO_PAGE if it has none */
    struct spk_window_page *pages;
    uint32_t count;
    uint32_t window; /* positions */
    uint64_t clock;
} spk_windows;

/* The pages that never run out for so many sequences and steps of so many tokens, with room for
 * `resting` more windows in the prefix cache. */
uint32_t spk_windows_needed(uint32_t window, uint32_t sequences, uint32_t tokens, uint32_t resting);
/* Free the pool even if this fails. */
spk_status spk_windows_create(spk_windows *pool, uint32_t window, uint32_t count,
                              uint32_t full_pages, spk_error *error);
void spk_windows_free(spk_windows *pool);

/* Of a sequence's pages, the first that the token at this position attends to. */
uint32_t spk_windows_first_page(const spk_windows *pool, uint32_t position);

/* Holds a full page's window page, which it is given if it has none. */
void spk_windows_hold(spk_windows *pool, int32_t page);
/* One that is `valued` is taken for other use only after all that are not. */
void spk_windows_release(spk_windows *pool, int32_t page, bool valued);
/* The full page's content is of no more use. */
void spk_windows_forget(spk_windows *pool, int32_t page);

#endif
