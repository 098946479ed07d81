/* Holds a manifest against a host's machine type, ABI, CPU and devices. */
#include "loader/admission/verdict.h"

#include "loader/base/array.h"
#include "loader/base/words.h"
#include "support/fail.h"

#include <sparkplug/targets.h>

#include <string.h>

#define refuse(...) spk_fail(error, SPK_ERROR_REFUSED, __VA_ARGS__)
#define UPDATE "Update Sparkplug, or rebuild the plugin against this version."

typedef struct profile {
    const char *name;
    const char *machine;
    const char *features;
    const char *flags;
} profile;

#define PROFILE(name, machine, features, flags, instructions) {name, machine, features, flags},
static const profile profiles[] = {SPK_CPU_PROFILES(PROFILE)};

#define FEATURE(name, ...) " " name
static const char known_features[] = SPK_X86_FEATURES(FEATURE) SPK_ARM_FEATURES(FEATURE);

typedef struct word_list {
    char text[1024];
} word_list;

static word_list missing(const char *wanted, const char *present) {
    word_list list = {0};
    for (spk_word word; spk_words_next(&wanted, &word);) {
        if (!spk_words_have(present, word.text)) {
            spk_words_add(list.text, sizeof list.text, word.text);
        }
    }
    return list;
}

static spk_status check_abi(const spk_manifest *manifest, spk_error *error) {
    spk_major_minor least = manifest->least_abi;
    if (manifest->abi.major < SPK_ABI_MAJOR || least.major > SPK_ABI_MAJOR) {
        return refuse("built for plugin ABI %u.%u, and this Sparkplug has ABI %d.%d. %s",
                      manifest->abi.major, manifest->abi.minor, SPK_ABI_MAJOR, SPK_ABI_MINOR,
                      least.major > SPK_ABI_MAJOR ? UPDATE : "Rebuild it against this version.");
    }
    if (least.major == SPK_ABI_MAJOR && least.minor > SPK_ABI_MINOR) {
        return refuse("needs plugin ABI %u.%u or later, and this Sparkplug has ABI %d.%d. " UPDATE,
                      least.major, least.minor, SPK_ABI_MAJOR, SPK_ABI_MINOR);
    }
    return SPK_OK;
}

static spk_status check_profile(const spk_manifest *manifest, spk_error *error) {
    if (!manifest->profile[0]) {
        return SPK_OK;
    }
    for (size_t index = 0; index < SPK_COUNT(profiles); index++) {
        const profile *named = &profiles[index];
        if (strcmp(named->name, manifest->profile) != 0) {
            continue;
        }
        word_list lacking = missing(named->features, manifest->features);
        if (lacking.text[0]) {
            return refuse("names the profile %s, which means %s, but was built without %s and "
                          "would be slow. Rebuild it with %s.",
                          named->name, named->features, lacking.text, named->flags);
        }
        return SPK_OK;
    }
    return refuse("names the CPU profile %s, which this Sparkplug does not know. " UPDATE,
                  manifest->profile);
}

static const char *best_profile(const spk_host *host) {
    const char *best = profiles[0].name;
    for (size_t index = 0; index < SPK_COUNT(profiles); index++) {
        if (strcmp(profiles[index].machine, host->machine) == 0 &&
            !missing(profiles[index].features, host->features).text[0]) {
            best = profiles[index].name;
        }
    }
    return best;
}

bool spk_verdict_has_features(const spk_manifest *manifest, const spk_host *host) {
    return !missing(manifest->features, host->features).text[0];
}

static spk_status check_features(const spk_manifest *manifest, const spk_host *host,
                                 spk_error *error) {
    word_list unknown = missing(manifest->features, known_features);
    if (unknown.text[0]) {
        return refuse("needs the CPU feature %s, which this Sparkplug does not know. " UPDATE,
                      unknown.text);
    }
    word_list lacking = missing(manifest->features, host->features);
    if (lacking.text[0]) {
        return refuse("needs a CPU with %s, which this one lacks. Use a plugin that was built for "
                      "this CPU, whose best profile is %s.",
                      lacking.text, best_profile(host));
    }
    return SPK_OK;
}

static bool has_pci_device(const char *wanted, const spk_host *host) {
    for (spk_word id; spk_words_next(&wanted, &id);) {
        char *star = strchr(id.text, '*');
        size_t compared = star ? (size_t)(star - id.text) : sizeof id.text;
        const char *present = host->pci;
        for (spk_word each; spk_words_next(&present, &each);) {
            if (strncasecmp(id.text, each.text, compared) == 0) {
                return true;
            }
        }
    }
    return false;
}

static spk_status check_devices(const spk_manifest *manifest, const spk_host *host,
                                spk_error *error) {
    if (manifest->pci[0] && !has_pci_device(manifest->pci, host)) {
        return refuse("needs one of the PCI devices %s, and this machine has none. Use it on a "
                      "machine with that hardware.",
                      manifest->pci);
    }
    word_list lacking = missing(manifest->nodes, host->nodes);
    if (lacking.text[0]) {
        return refuse("needs the device %s, which this machine lacks. Load its driver, or pass it "
                      "into the container.",
                      lacking.text);
    }
    return SPK_OK;
}

spk_status spk_verdict(const spk_manifest *manifest, const spk_host *host, spk_error *error) {
    if (strcmp(manifest->machine, host->machine) != 0) {
        return refuse("built for %s, and this machine is %s. Install the %s build of the plugin.",
                      manifest->machine, host->machine, host->machine);
    }
    SPK_TRY(check_abi(manifest, error));
    if (manifest->unknown[0]) {
        return refuse("has the requirement %s, which this Sparkplug does not know. " UPDATE,
                      manifest->unknown);
    }
    SPK_TRY(check_profile(manifest, error));
    SPK_TRY(check_features(manifest, host, error));
    SPK_TRY(check_devices(manifest, host, error));
    return spk_verdict_on_gpus(manifest, host, error);
}
