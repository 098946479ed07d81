/* Reading the kernel's one-line files. */
#ifndef SPK_LOADER_HOST_SYSFS_H
#define SPK_LOADER_HOST_SYSFS_H

#include <stdbool.h>
#include <stddef.h>

/* The first line of FOLDER/NAME, without its end. If there is none, false and "". */
bool spk_sysfs_line(const char *folder, const char *name, char *line, size_t capacity);

#endif
