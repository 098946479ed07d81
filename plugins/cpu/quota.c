/* Reads a cgroup's CPU quota. More threads than that would be stopped for part of every period. */
#include "cpu/cores.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The first two numbers of a file; 0 for one that is missing or a word, such as "max". */
static void read_numbers(const char *folder, const char *name, long long numbers[2]) {
    char path[PATH_MAX + 32];
    char line[64] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file)) {
            line[0] = '\0';
        }
        fclose(file);
    }
    char *rest = NULL;
    numbers[0] = strtoll(line, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static uint32_t folder_quota(const char *folder) {
    long long quota[2];
    read_numbers(folder, "cpu.max", quota);
    if (quota[0] <= 0) { /* version 1 keeps the two apart */
        long long period[2];
        read_numbers(folder, "cpu.cfs_quota_us", quota);
        read_numbers(folder, "cpu.cfs_period_us", period);
        quota[1] = period[0];
    }
    if (quota[0] <= 0 || quota[1] <= 0) {
        return 0;
    }
    long long cpus = (quota[0] - 1) / quota[1] + 1;
    return cpus < SPK_MAX_THREADS ? (uint32_t)cpus : SPK_MAX_THREADS;
}

static uint32_t tighter(uint32_t first, uint32_t second) {
    return first && (!second || first < second) ? first : second;
}

static uint32_t quota_upwards(const char *root, const char *controller, const char *group) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s%s", root, controller, group);
    size_t top = strnlen(folder, strlen(root) + strlen(controller));
    uint32_t quota = 0;
    for (;;) {
        quota = tighter(quota, folder_quota(folder));
        char *slash = strrchr(folder + top, '/');
        if (!slash) {
            return quota;
        }
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, "cpu") == 0) {
            return true;
        }
    }
    return false;
}

uint32_t spk_cgroup_quota(const char *membership, const char *root) {
    FILE *file = fopen(membership, "re");
    if (!file) {
        return 0;
    }
    uint32_t quota = 0;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) { /* number:controllers:group */
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (group && !*controllers) {
            quota = tighter(quota, quota_upwards(root, "", group));
        } else if (group && lists_cpu(controllers)) {
            quota = tighter(quota, quota_upwards(root, "/cpu", group));
        }
    }
    fclose(file);
    return quota;
}
