/* Which CUDA code runs on which GPU, under which driver. */
#include "loader/admission/verdict.h"
#include "loader/base/array.h"
#include "loader/base/words.h"
#include "support/fail.h"

#include <sparkplug/targets.h>

#include <stdlib.h>
#include <string.h>

#define refuse(...) spk_fail(error, SPK_ERROR_REFUSED, __VA_ARGS__)

typedef struct gpu_target {
    unsigned capability;
    char suffix[2]; /* "a", "f" or "" */
    bool is_ptx;
} gpu_target;

/* NULL for a capability that the table lacks. */
static const char *suffixes_of(uint64_t capability) {
#define ROW(number, suffixes, products) {number, suffixes},
    static const struct {
        unsigned capability;
        const char *suffixes;
    } rows[] = {SPK_GPU_TARGETS(ROW)};
    for (size_t index = 0; index < SPK_COUNT(rows); index++) {
        if (rows[index].capability == capability) {
            return rows[index].suffixes;
        }
    }
    return NULL;
}

static bool parse_target(const char *word, gpu_target *target) {
    char *rest = NULL;
    unsigned long capability = strtoul(word, &rest, 10);
    const char *suffixes = suffixes_of(capability);
    *target = (gpu_target){.capability = (unsigned)capability};
    if (suffixes && *rest && strchr(suffixes, *rest)) {
        target->suffix[0] = *rest++;
    }
    target->is_ptx = strcmp(rest, "-ptx") == 0;
    return suffixes && (target->is_ptx || !*rest);
}

static bool runs_on(gpu_target target, uint64_t capability) {
    if (target.suffix[0] == 'a') {
        return capability == target.capability;
    }
    bool same_family = capability / 10 == target.capability / 10;
    return capability >= target.capability && (same_family || (target.is_ptx && !target.suffix[0]));
}

static uint64_t cuda_number(spk_major_minor version) {
    return 1000 * (uint64_t)version.major + 10 * (uint64_t)version.minor;
}

/* `need` gets the least driver under which some target runs on the GPU, or UINT64_MAX. */
static int best_fit(const spk_manifest *manifest, uint64_t capability, uint64_t driver,
                    uint64_t *need) {
    int best = 0;
    *need = UINT64_MAX;
    const char *words = manifest->gpu_targets;
    gpu_target target;
    for (spk_word word; spk_words_next(&words, &word);) {
        if (!parse_target(word.text, &target) || !runs_on(target, capability)) {
            continue;
        }
        /* A driver cannot compile PTX from a toolkit that is newer than itself. */
        uint64_t compiler = target.is_ptx ? cuda_number(manifest->toolkit) : 0;
        uint64_t least = SPK_MAX(compiler, cuda_number(manifest->driver));
        *need = SPK_MIN(*need, least);
        int narrowness = (target.suffix[0] != 0) + (target.suffix[0] == 'a');
        int fit = (target.is_ptx ? 0 : 10000) + 3 * (int)target.capability + narrowness;
        best = driver >= least ? SPK_MAX(best, fit) : best;
    }
    return best;
}

static void describe_targets(const char *words, spk_error *error) {
    gpu_target target;
    const char *before = "built for";
    for (spk_word word; spk_words_next(&words, &word); before = ", and for") {
        parse_target(word.text, &target);
        unsigned major = target.capability / 10;
        spk_error_append(error, "%s %s_%u%s%s, which runs only on compute capability %u.%u", before,
                         target.is_ptx ? "compute" : "sm", target.capability, target.suffix,
                         target.is_ptx ? " (PTX)" : "", major, target.capability % 10);
        if (target.is_ptx && !target.suffix[0]) {
            spk_error_append(error, " and later");
        } else if (target.suffix[0] != 'a') {
            spk_error_append(error, " and later %u.x", major);
        }
    }
}

spk_status spk_verdict_on_gpu(const spk_manifest *manifest, const spk_host_gpu *gpu,
                              uint64_t driver, spk_error *error) {
    uint64_t need = 0;
    if (best_fit(manifest, gpu->capability, driver, &need) > 0) {
        return SPK_OK;
    }
    unsigned capability = (unsigned)gpu->capability;
    const char *suffixes = suffixes_of(capability);
    if (need == UINT64_MAX) {
        *error = (spk_error){.status = SPK_ERROR_REFUSED};
        describe_targets(manifest->gpu_targets, error);
        spk_error_append(error, ". This GPU is %s (%u.%u). ", gpu->name, capability / 10,
                         capability % 10);
        if (suffixes) {
            spk_error_append(error, "Rebuild with -DSPK_CUDA_TARGETS=%u%.1s.", capability,
                             suffixes);
        } else {
            spk_error_append(error, "This Sparkplug has no target for it: use a CPU plugin, or a "
                                    "version that has one.");
        }
        return SPK_ERROR_REFUSED;
    }
    return refuse("needs a driver for CUDA %u.%u or later%s, and this one is for CUDA %u.%u. "
                  "Update the NVIDIA driver, or rebuild with a toolkit that is no newer than it.",
                  (unsigned)(need / 1000), (unsigned)(need % 1000 / 10),
                  need > cuda_number(manifest->driver) ? " to compile its PTX" : "",
                  (unsigned)(driver / 1000), (unsigned)(driver % 1000 / 10));
}

spk_status spk_verdict_on_gpus(const spk_manifest *manifest, const spk_host *host,
                               spk_error *error) {
    const char *words = manifest->gpu_targets;
    gpu_target target;
    for (spk_word word; spk_words_next(&words, &word);) {
        if (!parse_target(word.text, &target)) {
            return refuse("built for the GPU target %s, which this Sparkplug does not know. Update "
                          "Sparkplug, or rebuild the plugin against this version.",
                          word.text);
        }
    }
    if (!manifest->gpu_targets[0] || spk_gpu_fit(manifest, host) > 0) {
        return SPK_OK;
    }
    if (host->gpu_count == 0) {
        return refuse("needs an NVIDIA GPU, and %s. Install the driver and make the GPU visible, "
                      "or use a CPU plugin.",
                      host->no_gpu[0] ? host->no_gpu : "this machine has none");
    }
    /* A GPU that only waits for a newer driver has the more useful message. */
    const spk_host_gpu *subject = &host->gpus[0];
    for (uint64_t index = 0; index < host->gpu_count; index++) {
        uint64_t need = 0;
        if (best_fit(manifest, host->gpus[index].capability, UINT64_MAX, &need) > 0) {
            subject = &host->gpus[index];
        }
    }
    return spk_verdict_on_gpu(manifest, subject, host->driver, error);
}

int spk_gpu_fit(const spk_manifest *manifest, const spk_host *host) {
    int best = 0;
    for (uint64_t index = 0; index < host->gpu_count; index++) {
        uint64_t need = 0;
        int fit = best_fit(manifest, host->gpus[index].capability, host->driver, &need);
        best = SPK_MAX(best, fit);
    }
    return best;
}
