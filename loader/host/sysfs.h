/* Reading the kernel's small files. It allocates nothing, so a lack of memory hides no limit. */
#ifndef SPK_LOADER_HOST_SYSFS_H
#define SPK_LOADER_HOST_SYSFS_H

#include <stdbool.h>
#include <stddef.h>

/* As much of FOLDER/NAME as fits. If there is nothing, false and "". */
bool spk_sysfs_text(const char *folder, const char *name, char *text, size_t capacity);
/* The same for its first line, without the end. */
bool spk_sysfs_line(const char *folder, const char *name, char *line, size_t capacity);

#endif
