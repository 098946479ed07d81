/* Reading the kernel's small files. */
#include "loader/host/sysfs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool spk_sysfs_text(const char *folder, const char *name, char *text, size_t capacity) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    size_t length = 0;
    if (file >= 0) {
        for (ssize_t got = 0; (got = read(file, text + length, capacity - 1 - length)) > 0;) {
            length += (size_t)got;
        }
        close(file);
    }
    text[length] = '\0';
    return length > 0;
}

bool spk_sysfs_line(const char *folder, const char *name, char *line, size_t capacity) {
    bool found = spk_sysfs_text(folder, name, line, capacity);
    line[strcspn(line, "\n")] = '\0';
    return found;
}
