/* Reading the kernel's one-line files. */
#include "loader/host/sysfs.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

bool spk_sysfs_line(const char *folder, const char *name, char *line, size_t capacity) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    bool found = file && fgets(line, (int)capacity, file);
    line[found ? strcspn(line, "\n") : 0] = '\0';
    if (file) {
        fclose(file);
    }
    return found;
}
