/* The text of a manifest. */
#include "loader/admission/manifest.h"

#include "loader/base/array.h"
#include "loader/base/path.h"
#include "loader/base/words.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum field_kind {
    NAME,
    WORDS,
    VERSION,
    INTEGER,
} field_kind;

typedef struct field {
    const char *key;
    field_kind kind;
    bool needed;
    size_t offset;
    size_t size;
} field;

#define MEMBER(name) offsetof(spk_manifest, name), sizeof(((spk_manifest *)0)->name)

static const field fields[] = {
    {"name", NAME, true, MEMBER(name)},
    {"version", NAME, true, MEMBER(version)},
    {"abi", VERSION, true, MEMBER(abi)},
    {"abi.least", VERSION, false, MEMBER(least_abi)},
    {"profile", NAME, false, MEMBER(profile)},
    {"priority", INTEGER, false, MEMBER(priority)},
    {"capabilities", WORDS, false, MEMBER(capabilities)},
    {"toolkit", VERSION, false, MEMBER(toolkit)},
    {"require.cpu", WORDS, true, MEMBER(features)},
    {"require.gpu", WORDS, false, MEMBER(gpu_targets)},
    {"require.driver", VERSION, false, MEMBER(driver)},
    {"require.pci", WORDS, false, MEMBER(pci)},
    {"require.node", WORDS, false, MEMBER(nodes)},
};

#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_.+"

static bool parse_version(const char *text, spk_major_minor *version) {
    size_t major = strspn(text, DIGITS);
    if (major == 0 || major > 4 || text[major] != '.') {
        return false;
    }
    const char *rest = text + major + 1;
    version->major = (uint32_t)strtoul(text, NULL, 10);
    version->minor = (uint32_t)strtoul(rest, NULL, 10);
    return *rest && strlen(rest) <= 4 && !rest[strspn(rest, DIGITS)];
}

static bool parse_field(const field *row, const char *value, void *member) {
    if (row->kind == VERSION) {
        return parse_version(value, member);
    }
    if (row->kind == INTEGER) {
        char *end = NULL;
        long number = strtol(value, &end, 10);
        *(int32_t *)member = (int32_t)number;
        return end != value && !*end && number >= INT32_MIN && number <= INT32_MAX;
    }
    if (row->kind == NAME && (!*value || value[strspn(value, NAME_CHARACTERS)])) {
        return false;
    }
    return (size_t)snprintf(member, row->size, "%s", value) < row->size;
}

static spk_status damaged(spk_error *error, const char *fault, const char *detail) {
    return spk_fail(error, SPK_ERROR_REFUSED,
                    "its manifest is damaged: %s%.80s. Reinstall the plugin, or rebuild it.", fault,
                    detail);
}

static spk_status parse_line(char *line, bool *seen, spk_manifest *manifest, spk_error *error) {
    for (const char *at = line; *at; at++) {
        if ((unsigned char)*at < ' ' || (unsigned char)*at > '~') {
            return damaged(error, "it holds bytes that are not ASCII text", "");
        }
    }
    char *value = strchr(line, '=');
    if (!value) {
        return damaged(error, "there is no = in the line ", line);
    }
    *value++ = '\0';
    for (size_t index = 0; index < SPK_COUNT(fields); index++) {
        const field *row = &fields[index];
        if (strcmp(row->key, line) != 0) {
            continue;
        }
        if (seen[index]) {
            return damaged(error, "it repeats the key ", line);
        }
        seen[index] = true;
        bool good = parse_field(row, value + strspn(value, " "), (char *)manifest + row->offset);
        return good ? SPK_OK : damaged(error, "it has a wrong value for ", line);
    }
    if (strncmp(line, "require.", strlen("require.")) == 0) {
        snprintf(manifest->unknown, sizeof manifest->unknown, "%s", line);
    }
    return SPK_OK;
}

spk_status spk_manifest_parse(char *text, spk_manifest *manifest, spk_error *error) {
    bool seen[SPK_COUNT(fields)] = {0};
    char *rest = NULL;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        SPK_TRY(parse_line(line, seen, manifest, error));
    }
    for (size_t index = 0; index < SPK_COUNT(fields); index++) {
        if (fields[index].needed && !seen[index]) {
            return damaged(error, "it lacks the key ", fields[index].key);
        }
    }
    if (manifest->least_abi.major == 0) {
        manifest->least_abi = (spk_major_minor){manifest->abi.major, 0};
    }
    return SPK_OK;
}

bool spk_manifest_declares(const spk_manifest *manifest, const char *capability) {
    return spk_words_have(manifest->capabilities, capability);
}

void spk_refusal_name(const char *path, spk_error *error) {
    spk_error_prefix(error, "%s refused: ", spk_path_name(path));
}
