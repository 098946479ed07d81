/* This machine's CPU features and devices. Features come from the CPU and the kernel's own word to
 * this process, never from /proc/cpuinfo, which is wrong under an emulator. */
#include "loader/host/host.h"

#include "loader/base/array.h"
#include "loader/base/words.h"
#include "loader/host/sysfs.h"

#include <sparkplug/targets.h>

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>

#define MACHINE "x86_64"

typedef struct feature {
    const char *name;
    unsigned leaf;
    unsigned subleaf;
    unsigned word;
    unsigned bit;
    unsigned state;
} feature;

#define ROW(name, macro, ...) {name, __VA_ARGS__},
static const feature features[] = {SPK_X86_FEATURES(ROW)};

static bool cpuid_bit(unsigned leaf, unsigned subleaf, unsigned word, unsigned bit) {
    unsigned words[4] = {0};
    return __get_cpuid_count(leaf, subleaf, &words[0], &words[1], &words[2], &words[3]) &&
           (words[word] >> bit & 1);
}

static unsigned enabled_state(void) {
    unsigned low = 0;
    unsigned high = 0;
    if (cpuid_bit(1, 0, 2, 27)) { /* OSXSAVE, without which xgetbv faults */
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    }
    return low;
}

static bool is_present(const feature *row) {
    return cpuid_bit(row->leaf, row->subleaf, row->word, row->bit) &&
           (enabled_state() & row->state) == row->state;
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

#define MACHINE "aarch64"

typedef struct feature {
    const char *name;
    unsigned word;
    unsigned bit;
} feature;

#define ROW(name, macro, ...) {name, __VA_ARGS__},
static const feature features[] = {SPK_ARM_FEATURES(ROW)};

static bool is_present(const feature *row) {
    return getauxval(row->word == 1 ? AT_HWCAP : AT_HWCAP2) >> row->bit & 1;
}

#else
#error "Sparkplug runs on x86-64 and aarch64."
#endif

void spk_host_describe(spk_host *host) {
    memset(host, 0, sizeof *host);
    gethostname(host->name, sizeof host->name - 1);
    snprintf(host->machine, sizeof host->machine, MACHINE);
    for (size_t index = 0; index < SPK_COUNT(features); index++) {
        if (is_present(&features[index])) {
            spk_words_add(host->features, sizeof host->features, features[index].name);
        }
    }
    spk_host_memory("", &host->memory_total, &host->memory_available);
}

static void add_pci_ids(spk_host *host) {
    glob_t found = {0};
    glob("/sys/bus/pci/devices/*", 0, NULL, &found);
    for (size_t index = 0; index < found.gl_pathc; index++) {
        char vendor[16];
        char device[16];
        if (spk_sysfs_line(found.gl_pathv[index], "vendor", vendor, sizeof vendor) &&
            spk_sysfs_line(found.gl_pathv[index], "device", device, sizeof device)) {
            char id[32];
            snprintf(id, sizeof id, "%s:%s", vendor + strlen("0x"), device + strlen("0x"));
            spk_words_add(host->pci, sizeof host->pci, id);
        }
    }
    globfree(&found);
}

/* These are many, and none is an accelerator. */
static bool is_common_node(const char *path) {
    static const char *const starts[] = {"tty", "vcs", "pts/", "fd/", "std", "char/", "input/"};
    for (size_t index = 0; index < SPK_COUNT(starts); index++) {
        if (strncmp(path + strlen("/dev/"), starts[index], strlen(starts[index])) == 0) {
            return true;
        }
    }
    return false;
}

static void add_nodes(spk_host *host) {
    glob_t found = {0};
    glob("/dev/*", 0, NULL, &found);
    glob("/dev/*/*", GLOB_APPEND, NULL, &found);
    for (size_t index = 0; index < found.gl_pathc; index++) {
        const char *path = found.gl_pathv[index];
        struct stat facts;
        if (!is_common_node(path) && stat(path, &facts) == 0 && S_ISCHR(facts.st_mode)) {
            spk_words_add(host->nodes, sizeof host->nodes, path);
        }
    }
    globfree(&found);
}

void spk_host_add_devices(spk_host *host) {
    add_pci_ids(host);
    add_nodes(host);
}
