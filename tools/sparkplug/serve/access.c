/* Reads the API keys, and judges a request's key, Origin and Host. */
#include "tools/sparkplug/serve/access.h"

#include "loader/base/array.h"
#include "loader/base/file.h"
#include "loader/base/slice.h"
#include "loader/base/text.h"
#include "loader/base/words.h"
#include "loader/settings/value.h"
#include "support/fail.h"

#include <arpa/inet.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define MAX_KEY_FILE (1 << 20)

/* One way to give a key. */
typedef struct source {
    const char *name;
    const char *value; /* NULL if it is not used */
    bool is_file;
    const char *separators; /* between several keys; in a file, line ends */
    const spk_setting *setting;
} source;

static source of_setting(const spk_settings *settings, const char *key, bool is_file) {
    const spk_setting *setting = spk_settings_find_given(settings, key);
    return (source){key, setting ? setting->value : NULL, is_file, "", setting};
}

static spk_status refuse_empty(const source *from, spk_error *error) {
    bool in_file = from->setting && from->setting->origin && !*from->value;
    spk_error_set(error, SPK_ERROR_SETTINGS,
                  "the API key of %s is empty, or has a line end in it. Give a key, or leave that "
                  "out to serve without.%s",
                  from->name, in_file ? " A value that begins with # or ; needs quotes." : "");
    spk_setting_blame(from->setting, error);
    return SPK_ERROR_SETTINGS;
}

static spk_status add_keys(const source *from, const char *text, spk_bytes *keys,
                           spk_error *error) {
    /* A file's only line is a key, whatever it begins with. */
    bool has_comments = from->is_file && spk_slice_find(spk_slice_trim(spk_slice_of(text)), "\n");
    while (*text) {
        size_t length = strcspn(text, from->is_file ? "\n" : from->separators);
        spk_slice key = spk_slice_trim((spk_slice){text, text + length});
        if (spk_slice_find(key, "\n")) {
            return refuse_empty(from, error);
        }
        if (spk_slice_length(key) > 0 && !(has_comments && *key.start == '#')) {
            spk_bytes_format(keys, "%.*s\n", (int)spk_slice_length(key), key.start);
        }
        text += length + (text[length] != '\0');
    }
    SPK_TRY(spk_bytes_check(keys, "the API key", error));
    return keys->length > 0 ? SPK_OK : refuse_empty(from, error);
}

static spk_status read_source(const source *from, spk_bytes *keys, spk_error *error) {
    if (!from->is_file || !*from->value) {
        return add_keys(from, from->value, keys, error);
    }
    spk_bytes content = {0};
    spk_status status = spk_file_read_text(from->value, MAX_KEY_FILE, &content, error);
    if (status == SPK_OK) {
        status = add_keys(from, spk_bytes_text(&content), keys, error);
    }
    spk_bytes_free(&content);
    return status;
}

static spk_status read_first_source(const options *parsed, const char *flags, spk_bytes *keys,
                                    spk_error *error) {
    /* A key and its file. The first pair that is used decides. */
    const source pairs[][2] = {
        {{"--api-key", flags, false, ",", NULL},
         {"--api-key-file", parsed->values[OPTION_API_KEY_FILE], true, "", NULL}},
        {of_setting(parsed->settings, "server.api_key", false),
         of_setting(parsed->settings, "server.api_key_file", true)},
        {{"SPARKPLUG_API_KEY", getenv("SPARKPLUG_API_KEY"), false, "", NULL}},
        {{"LLAMA_API_KEY", getenv("LLAMA_API_KEY"), false, ",", NULL},
         {"LLAMA_ARG_API_KEY_FILE", getenv("LLAMA_ARG_API_KEY_FILE"), true, "", NULL}},
    };
    for (size_t i = 0; i < SPK_COUNT(pairs); i++) {
        const source *key = &pairs[i][0];
        const source *file = &pairs[i][1];
        if (key->value && *key->value && file->value && *file->value) {
            return spk_fail(error, SPK_ERROR_SETTINGS, "give %s or %s, and not both.", key->name,
                            file->name);
        }
        if (key->value || file->value) {
            return read_source(!key->value || (file->value && *file->value) ? file : key, keys,
                               error);
        }
    }
    return SPK_OK;
}

spk_status access_read_keys(const options *parsed, spk_bytes *keys, spk_error *error) {
    spk_bytes flags = {0};
    for (size_t i = 0; i < parsed->keys.count; i++) {
        spk_bytes_format(&flags, "%s%s", flags.length > 0 ? "," : "", parsed->keys.items[i]);
    }
    spk_status status = spk_bytes_check(&flags, "the API key", error);
    if (status == SPK_OK) {
        status = read_first_source(parsed, parsed->keys.count > 0 ? spk_bytes_text(&flags) : NULL,
                                   keys, error);
    }
    spk_bytes_free(&flags);
    return status;
}

bool access_is_key(const char *keys, const char *given) {
    bool found = false;
    for (size_t length = 0; given && *keys; keys += length + 1) {
        length = strcspn(keys, "\n");
        found |= strlen(given) == length && CRYPTO_memcmp(given, keys, length) == 0;
    }
    return found;
}

/* Copied from an address bar, an origin ends with a slash, which a browser does not send. */
bool access_allows_origin(const spk_settings *settings, const char *origin) {
    const char *origins = spk_settings_text(settings, "server.origins");
    size_t length = strlen(origin);
    for (spk_word each; origins && spk_words_next(&origins, &each);) {
        if (strcmp(each.text, "*") == 0 ||
            (strncasecmp(each.text, origin, length) == 0 &&
             (!each.text[length] || strcmp(each.text + length, "/") == 0))) {
            return true;
        }
    }
    return false;
}

/* Without its port, its brackets or a last dot, and in lower case. */
static spk_word bare_host(const char *host) {
    bool bracketed = host[0] == '[';
    size_t length = strcspn(host + bracketed, bracketed ? "]" : ":");
    length -= !bracketed && length > 0 && host[length - 1] == '.';
    spk_word name = {{0}};
    if (length < sizeof name.text) {
        memcpy(name.text, host + bracketed, length);
    }
    spk_value_lower(name.text);
    return name;
}

static bool is_loopback(const char *name) {
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, name, &four) == 1) {
        return ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET || four.s_addr == INADDR_ANY;
    }
    if (inet_pton(AF_INET6, name, &six) == 1) {
        return IN6_IS_ADDR_LOOPBACK(&six);
    }
    return strcmp(name, "localhost") == 0 || spk_text_ends_with(name, ".localhost");
}

bool access_allows_host(const spk_settings *settings, const char *host) {
    spk_word name = bare_host(host);
    const char *listed = spk_settings_text(settings, "server.allowed_hosts");
    for (spk_word each; listed && spk_words_next(&listed, &each);) {
        if (strcmp(each.text, "*") == 0 || strcmp(bare_host(each.text).text, name.text) == 0) {
            return true;
        }
    }
    return is_loopback(name.text) ||
           strcasecmp(spk_settings_text(settings, "server.host"), name.text) == 0;
}

static bool names_this_machine(const char *name) {
    struct in6_addr address;
    char own[HOST_NAME_MAX + 1] = "";
    size_t length = gethostname(own, sizeof own - 1) == 0 ? strlen(own) : 0;
    return inet_pton(AF_INET, name, &address) == 1 || inet_pton(AF_INET6, name, &address) == 1 ||
           (length > 0 && strncasecmp(name, own, length) == 0 &&
            (!name[length] || strcmp(name + length, ".local") == 0));
}

bool access_is_own_page(const spk_settings *settings, const char *origin, const char *host,
                        bool has_keys) {
    spk_slice rest = spk_slice_of(origin);
    return host && spk_settings_switch(settings, "server.page") &&
           (spk_slice_take(&rest, "http://") || spk_slice_take(&rest, "https://")) &&
           strcasecmp(rest.start, host) == 0 &&
           (has_keys || access_allows_host(settings, host) ||
            names_this_machine(bare_host(host).text));
}
