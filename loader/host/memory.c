/* How much memory the host's pool has for this process. */
#include "loader/base/array.h"
#include "loader/host/host.h"
#include "loader/host/sysfs.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct cgroup_version {
    const char *marker; /* before the group's path in /proc/self/cgroup */
    const char *mount;
    const char *limit;
    const char *usage;
    const char *cache[2];
} cgroup_version;

static const cgroup_version versions[] = {
    {"\n0::", "", "memory.max", "memory.current", {"\nactive_file ", "\ninactive_file "}},
    {":memory:",
     "/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"\ntotal_active_file ", "\ntotal_inactive_file "}},
};

/* A file after a newline, so that each of its lines has one before it. */
typedef struct lines {
    char text[8192];
} lines;

static lines read_lines(const char *folder, const char *name) {
    lines file = {"\n"};
    spk_sysfs_text(folder, name, file.text + 1, sizeof file.text - 1);
    return file;
}

static uint64_t number_after(const lines *file, const char *label) {
    const char *at = strstr(file->text, label);
    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

static void apply_group(const cgroup_version *version, const char *folder, uint64_t *total,
                        uint64_t *available) {
    char line[32];
    spk_sysfs_line(folder, version->limit, line, sizeof line);
    uint64_t limit = strtoull(line, NULL, 10); /* "max" gives 0 */
    if (limit == 0) {
        return;
    }
    spk_sysfs_line(folder, version->usage, line, sizeof line);
    uint64_t used = strtoull(line, NULL, 10);
    lines counts = read_lines(folder, "memory.stat");
    uint64_t cache =
        number_after(&counts, version->cache[0]) + number_after(&counts, version->cache[1]);
    used -= SPK_MIN(used, cache);
    uint64_t room = limit - SPK_MIN(limit, used);
    *total = SPK_MIN(*total, limit);
    *available = SPK_MIN(*available, room);
}

static void apply_cgroups(const char *root, uint64_t *total, uint64_t *available) {
    lines groups = read_lines(root, "proc/self/cgroup");
    for (size_t index = 0; index < SPK_COUNT(versions); index++) {
        const cgroup_version *version = &versions[index];
        const char *group = strstr(groups.text, version->marker);
        if (!group) {
            continue;
        }
        group += strlen(version->marker);
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, version->mount);
        size_t top = strlen(folder);
        snprintf(folder + top, sizeof folder - top, "%.*s/", (int)strcspn(group, "\n"), group);
        for (char *end = strrchr(folder + top, '/'); end; end = strrchr(folder + top, '/')) {
            *end = '\0';
            apply_group(version, folder, total, available);
        }
    }
}

void spk_host_memory(const char *root, uint64_t *total, uint64_t *available) {
    lines counts = read_lines(root, "proc/meminfo");
    *total = number_after(&counts, "\nMemTotal:") * 1024;
    *available = number_after(&counts, "\nMemAvailable:") * 1024;
    if (*total == 0) {
        uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
        *total = (uint64_t)sysconf(_SC_PHYS_PAGES) * page;
        *available = (uint64_t)sysconf(_SC_AVPHYS_PAGES) * page;
    }
    apply_cgroups(root, total, available);
}
