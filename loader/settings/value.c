/* Values as people type them, checked and brought to the one form that each kind keeps. */
#include "loader/settings/value.h"

#include "loader/base/array.h"
#include "loader/base/path.h"
#include "loader/base/report.h"
#include "loader/base/words.h"
#include "support/fail.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BETWEEN_WORDS " \t,\"'"
#define ON_WORDS "on yes true 1 y enabled"
#define OFF_WORDS "off no false 0 n disabled"

void spk_value_lower(char *text) {
    for (; *text; text++) {
        if (*text >= 'A' && *text <= 'Z') {
            *text = (char)(*text - 'A' + 'a');
        }
    }
}

const char *spk_value_number(const char *text, double *number) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    char *end = NULL;
    *number = plain ? strtod_l(text, &end, plain) : strtod(text, &end);
    if (plain) {
        freelocale(plain);
    }
    return isfinite(*number) ? end : text;
}

spk_status spk_value_check_device_name(const char *name, spk_error *error) {
    size_t length = strlen(name);
    if (length == 0 || length > SPK_DEVICE_NAME_LIMIT || strpbrk(name, " \t,:;=[]\"'")) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "\"%s\" is no device name. Use one word of at most %d bytes, as in "
                        "[device.local].",
                        name, SPK_DEVICE_NAME_LIMIT);
    }
    return SPK_OK;
}

static void describe_choices(const char *choices, spk_bytes *text) {
    const char *separator = "";
    for (spk_word word; spk_words_next(&choices, &word); separator = ", ") {
        spk_bytes_format(text, "%s%s", !*choices && *separator ? " or " : separator, word.text);
    }
}

void spk_value_describe(const spk_key *key, spk_bytes *text) {
    static const char *const phrases[] = {
        [SPK_KEY_TEXT] = "text",
        [SPK_KEY_INTEGER] = "a whole number",
        [SPK_KEY_TOKENS] = "a whole number",
        [SPK_KEY_SIZE] = "a size of at least 1 MiB, such as 8G or 7.5 GiB",
        [SPK_KEY_NUMBER] = "a number",
        [SPK_KEY_SWITCH] = "on or off",
        [SPK_KEY_CHOICE] = "",
        [SPK_KEY_PATH] = "a path",
        [SPK_KEY_MODEL] = "a path or an hf: name",
        [SPK_KEY_PLUGIN] = "a plugin's name or path, or auto",
        [SPK_KEY_FOLDERS] = "folders with : between",
        [SPK_KEY_WORDS] = "words with commas between",
        [SPK_KEY_NAMES] = "device names with commas between",
        [SPK_KEY_SHARES] = "NAME:NUMBER for each device, as in local:2, remote:1",
    };
    if (key->kind == SPK_KEY_SIZE && key->most < (double)INT64_MAX) {
        spk_bytes_format(text, "a size from 1 MiB to %s, such as 64M",
                         spk_label_size((uint64_t)key->most).text);
        return;
    }
    spk_bytes_append_text(text, phrases[key->kind]);
    if (key->kind == SPK_KEY_CHOICE) {
        describe_choices(key->choices, text);
    } else if (key->kind != SPK_KEY_SIZE && key->most > key->least) {
        spk_bytes_format(text, " from %g", key->least);
        if (key->most < (double)INT64_MAX) {
            spk_bytes_format(text, " to %.0f", key->most);
        }
    }
}

static spk_status reject(const spk_key *key, const char *text, spk_error *error) {
    spk_bytes wanted = {0};
    spk_value_describe(key, &wanted);
    const char *hint = "";
    if (strchr(text, ',') && key->most > key->least) {
        hint = " Write a decimal point, and no separator between thousands.";
    } else if (strpbrk(text, ";#")) {
        hint = " A comment needs a space before it.";
    }
    spk_error_set(error, SPK_ERROR_SETTINGS, "expected %s.%s", spk_bytes_text(&wanted), hint);
    spk_bytes_free(&wanted);
    return SPK_ERROR_SETTINGS;
}

static bool in_range(const spk_key *key, double number) {
    return number >= key->least && number <= key->most;
}

static bool parse_integer(const spk_key *key, const char *text, spk_bytes *kept) {
    char *end = NULL;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    if (end == text || errno || !in_range(key, (double)number)) {
        return false;
    }
    if (key->kind == SPK_KEY_TOKENS && strcmp(end + strspn(end, " "), "k") == 0) {
        number *= 1024;
    } else if (*end && strcmp(end, ".0") != 0) {
        return false;
    }
    spk_bytes_format(kept, "%" PRId64, number);
    return in_range(key, (double)number);
}

static bool parse_number(const spk_key *key, const char *text, spk_bytes *kept) {
    double number = 0;
    const char *end = spk_value_number(text, &number);
    spk_bytes_append_text(kept, text);
    return end != text && !*end && in_range(key, number);
}

/* G and GiB are powers of 1024, and GB a power of 1000, as in coreutils. */
static bool parse_size(const spk_key *key, const char *text, spk_bytes *kept) {
    static const char prefixes[] = "kmgt";
    double bytes = 0;
    const char *unit = spk_value_number(text, &bytes);
    unit += strspn(unit, " \t");
    const char *prefix = *unit ? strchr(prefixes, *unit) : NULL;
    if (prefix) {
        unit++;
        bytes *= pow(strcmp(unit, "b") == 0 ? 1000 : 1024, (double)(prefix - prefixes + 1));
        unit += *unit == 'i';
    }
    if ((*unit && strcmp(unit, "b") != 0) || !in_range(key, bytes) || bytes >= (double)INT64_MAX) {
        return false;
    }
    spk_bytes_format(kept, "%" PRId64, (int64_t)bytes);
    return true;
}

static bool parse_switch(const char *text, spk_bytes *kept) {
    bool on = spk_words_have(ON_WORDS, text);
    spk_bytes_append_text(kept, on ? "on" : "off");
    return on || spk_words_have(OFF_WORDS, text);
}

static bool parse_choice(const spk_key *key, const char *text, spk_bytes *kept) {
    if (!spk_words_have(key->choices, text) && spk_words_have(key->choices, "off")) {
        if (spk_words_have(OFF_WORDS, text)) {
            text = "off";
        } else if (spk_words_have(ON_WORDS, text)) {
            text = spk_words_have(key->choices, "on") ? "on" : "auto";
        }
    }
    spk_bytes_append_text(kept, text);
    return spk_words_have(key->choices, text);
}

static spk_status parse_path(const char *text, const char *folder, spk_bytes *kept,
                             spk_error *error) {
    if (text[0] == '~' || text[0] == '/' || !folder) {
        return spk_path_expand(text, kept, error);
    }
    spk_bytes_format(kept, "%s/%s", strcmp(folder, "/") == 0 ? "" : folder,
                     text + (strncmp(text, "./", 2) == 0 ? 2 : 0));
    return SPK_OK;
}

static spk_status parse_folders(char *text, const char *folder, spk_bytes *kept, spk_error *error) {
    char *rest = NULL;
    for (char *each = strtok_r(text, ":", &rest); each; each = strtok_r(NULL, ":", &rest)) {
        each += strspn(each, " \t");
        for (size_t end = strlen(each); end > 0 && strchr(" \t", each[end - 1]); end--) {
            each[end - 1] = '\0';
        }
        if (*each) {
            spk_bytes_append_text(kept, kept->length ? ":" : "");
            SPK_TRY(parse_path(each, folder, kept, error));
        }
    }
    return SPK_OK;
}

static void parse_words(char *text, spk_bytes *kept) {
    char *rest = NULL;
    for (char *word = strtok_r(text, BETWEEN_WORDS, &rest); word;
         word = strtok_r(NULL, BETWEEN_WORDS, &rest)) {
        spk_bytes_format(kept, "%s%s", kept->length ? " " : "", word);
    }
}

static void close_up_colons(char *text) {
    char *kept = text;
    for (const char *at = text; *at; at++) {
        bool beside_colon = at[strspn(at, " \t")] == ':' || (kept > text && kept[-1] == ':');
        if (!beside_colon || !strchr(" \t", *at)) {
            *kept++ = *at;
        }
    }
    *kept = '\0';
}

/* Names, or for shares NAME:NUMBER pairs. `seen` gathers the names. */
static spk_status parse_devices(const spk_key *key, char *text, spk_bytes *seen, spk_bytes *kept,
                                spk_error *error) {
    close_up_colons(text);
    char *rest = NULL;
    for (char *item = strtok_r(text, BETWEEN_WORDS, &rest); item;
         item = strtok_r(NULL, BETWEEN_WORDS, &rest)) {
        spk_bytes_format(kept, "%s%s", kept->length ? " " : "", item);
        char *share = strchr(item, ':');
        if (key->kind == SPK_KEY_SHARES) {
            double number = 0;
            if (!share || *spk_value_number(share + 1, &number) || !(number > 0)) {
                return reject(key, "", error);
            }
            *share = '\0';
        }
        SPK_TRY(spk_value_check_device_name(item, error));
        if (spk_words_have(spk_bytes_text(seen), item)) {
            return spk_fail(error, SPK_ERROR_SETTINGS, "%s is named twice. Name it once.", item);
        }
        spk_bytes_format(seen, " %s", item);
    }
    return kept->length ? SPK_OK : reject(key, "", error);
}

/* The kinds in which letter case means nothing. */
static spk_status parse_lowered(const spk_key *key, char *text, spk_bytes *kept, spk_error *error) {
    spk_value_lower(text);
    bool good = false;
    switch (key->kind) {
    case SPK_KEY_NUMBER:
        good = parse_number(key, text, kept);
        break;
    case SPK_KEY_SIZE:
        good = parse_size(key, text, kept);
        break;
    case SPK_KEY_SWITCH:
        good = parse_switch(text, kept);
        break;
    case SPK_KEY_CHOICE:
        good = parse_choice(key, text, kept);
        break;
    case SPK_KEY_NAMES:
    case SPK_KEY_SHARES: {
        spk_bytes seen = {0};
        spk_status status = parse_devices(key, text, &seen, kept, error);
        kept->failed |= seen.failed;
        spk_bytes_free(&seen);
        return status;
    }
    default:
        good = parse_integer(key, text, kept);
        break;
    }
    return good ? SPK_OK : reject(key, text, error);
}

static spk_status parse_copy(const spk_key *key, char *text, const char *folder, spk_bytes *kept,
                             spk_error *error) {
    switch (key->kind) {
    case SPK_KEY_PATH:
        return parse_path(text, folder, kept, error);
    case SPK_KEY_FOLDERS:
        return parse_folders(text, folder, kept, error);
    case SPK_KEY_MODEL:
        if (strncasecmp(text, "hf:", 3) != 0) {
            return parse_path(text, folder, kept, error);
        }
        spk_bytes_format(kept, "hf:%s", text + 3);
        return SPK_OK;
    case SPK_KEY_PLUGIN:
        if (strchr(text, '/')) {
            return parse_path(text, folder, kept, error);
        }
        spk_bytes_append_text(kept, text);
        return SPK_OK;
    case SPK_KEY_WORDS:
        parse_words(text, kept);
        return SPK_OK;
    case SPK_KEY_TEXT:
        spk_bytes_append_text(kept, text);
        return SPK_OK;
    default:
        return parse_lowered(key, text, kept, error);
    }
}

spk_status spk_value_parse(const spk_key *key, const char *text, const char *folder,
                           spk_bytes *kept, spk_error *error) {
    char *copy = strdup(text);
    if (!copy) {
        return spk_fail_memory(error, "a setting");
    }
    spk_status status = parse_copy(key, copy, folder, kept, error);
    free(copy);
    SPK_TRY(spk_bytes_check(kept, "a setting", error));
    return status;
}
