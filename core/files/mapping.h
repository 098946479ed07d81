/* Read-only mappings of files, which survive their files being cut short.
 *
 * Touching a page past a file's end raises SIGBUS. While any mapping exists, a handler puts zeros
 * in the place of one that faults and marks it as lost. Any other SIGBUS goes to the handler that
 * the program had. */
#ifndef SPK_CORE_MAPPING_H
#define SPK_CORE_MAPPING_H

#include <stdbool.h>
#include <stddef.h>

typedef struct spk_mapping spk_mapping;

/* NULL on failure, with errno set. */
spk_mapping *spk_mapping_open(int descriptor, size_t length);
/* Nothing reads it any longer. NULL is fine. */
void spk_mapping_close(spk_mapping *mapping);

const char *spk_mapping_data(const spk_mapping *mapping);
bool spk_mapping_is_lost(const spk_mapping *mapping);

#endif
