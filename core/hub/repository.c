/* Reading a model's name, and the variables that Hugging Face's own client reads. */
#include "core/hub/repository.h"

#include "core/hub/http.h"
#include "core/hub/hub.h"
#include "loader/base/array.h"
#include "loader/base/file.h"
#include "loader/base/path.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define NAME_PART_LIMIT 96
#define PATH_LIMIT 1024
#define TOKEN_FILE_LIMIT 8192
#define DEFAULT_CONNECTIONS 8
#define DEFAULT_STALL_SECONDS 30
/* The hub's rate limits are renewed every five minutes. */
#define DEFAULT_PATIENCE_SECONDS 600

const char *spk_repository_keep(spk_repository *repository, const char *text) {
    repository->out_of_memory |= !text;
    return text ? text : "";
}

const char *spk_hub_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool spk_hub_is_hash(const char *text, size_t length) {
    return text && strlen(text) == length && strspn(text, "0123456789abcdef") == length;
}

bool spk_hub_is_safe_path(const char *path) {
    if (!path || strlen(path) > PATH_LIMIT) {
        return false;
    }
    for (const char *at = path; *at; at++) {
        if ((uint8_t)*at < ' ' || *at == 0x7F || *at == '\\') {
            return false;
        }
    }
    for (const char *part = path;; part += strcspn(part, "/") + 1) {
        size_t length = strcspn(part, "/");
        if (strspn(part, ".") == length) {
            return false;
        }
        if (part[length] == '\0') {
            return true;
        }
    }
}

static bool is_on(const char *name) {
    static const char *const WORDS[] = {"1", "on", "yes", "true"};
    const char *value = spk_hub_variable(name);
    for (size_t at = 0; value && at < SPK_COUNT(WORDS); at++) {
        if (strcasecmp(value, WORDS[at]) == 0) {
            return true;
        }
    }
    return false;
}

/* The length of the owner's or repository's name that begins here; 0 if it is not one. */
static size_t measure_name(const char *text) {
    size_t length = strspn(text, NAME_LETTERS);
    /* "--" parts the two in the cache's folder names. */
    bool valid = length > 0 && length <= NAME_PART_LIMIT && !strchr(".-", text[0]) &&
                 !strchr(".-", text[length - 1]) && !memmem(text, length, "--", 2);
    return valid ? length : 0;
}

static spk_status read_name(spk_repository *repository, const char *name, spk_error *error) {
    bool prefixed = strncmp(name, SPK_HUB_PREFIX, strlen(SPK_HUB_PREFIX)) == 0;
    const char *text = prefixed ? name + strlen(SPK_HUB_PREFIX) : "";
    size_t owner = measure_name(text);
    size_t model = owner > 0 && text[owner] == '/' ? measure_name(text + owner + 1) : 0;
    const char *rest = model > 0 ? text + owner + 1 + model : NULL;
    if (!rest || (*rest && (*rest != ':' || !spk_hub_is_safe_path(rest + 1)))) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "\"%.300s\" is not a model's name. Write hf:owner/repo, or "
                        "hf:owner/repo:quant.",
                        name);
    }
    repository->name = spk_repository_format(repository, "%.*s", (int)(rest - text), text);
    repository->quant = *rest ? spk_repository_format(repository, "%s", rest + 1) : NULL;
    return SPK_OK;
}

/* NULL if it names a home folder that there is not. */
static const char *expand(spk_repository *repository, const char *path) {
    spk_bytes whole = {0};
    spk_error no_home;
    spk_status status = spk_path_expand(path, &whole, &no_home);
    const char *kept = spk_repository_format(repository, "%s", spk_bytes_text(&whole));
    repository->out_of_memory |= status == SPK_ERROR_MEMORY;
    spk_bytes_free(&whole);
    return status == SPK_ERROR_SETTINGS ? NULL : kept;
}

/* The variable's path with ~ expanded, or else `base`/`leaf`, or else NULL. */
static const char *find_path(spk_repository *repository, const char *variable, const char *base,
                             const char *leaf) {
    const char *value = spk_hub_variable(variable);
    if (value) {
        return expand(repository, value);
    }
    return base ? spk_repository_format(repository, "%s/%s", base, leaf) : NULL;
}

static spk_status find_cache(spk_repository *repository, const char *home, spk_error *error) {
    bool current = spk_hub_variable("HF_HUB_CACHE") != NULL;
    const char *cache =
        find_path(repository, current ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE", home, "hub");
    if (!cache) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "there is no home folder to keep models in. Set HF_HOME.");
    }
    const char *name = repository->name;
    size_t owner = strcspn(name, "/");
    const char *leaf = spk_repository_format(repository, "models--%.*s--%s", (int)owner, name,
                                             name + owner + (name[owner] == '/'));
    repository->folder = spk_repository_format(repository, "%s/%s", cache, leaf);
    repository->locks = spk_repository_format(repository, "%s/.locks/%s", cache, leaf);
    return SPK_OK;
}

/* No message shows the token. */
static spk_status accept_token(spk_repository *repository, const char *text, const char *source,
                               spk_error *error) {
    const char *spaces = " \t\r\n";
    text += strspn(text, spaces);
    size_t length = 0;
    while (text[length] > ' ' && text[length] < 0x7F) {
        length++;
    }
    if (text[length + strspn(text + length, spaces)] != '\0') {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "%s holds more than an access token. Copy the token into it again.",
                        source);
    }
    repository->token =
        length > 0 ? spk_repository_format(repository, "%.*s", (int)length, text) : NULL;
    return SPK_OK;
}

static spk_status find_token(spk_repository *repository, const char *home, spk_error *error) {
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        return SPK_OK;
    }
    const char *given = spk_hub_variable("HF_TOKEN");
    if (given) {
        return accept_token(repository, given, "HF_TOKEN", error);
    }
    const char *path = find_path(repository, "HF_TOKEN_PATH", home, "token");
    if (!path || !spk_file_exists(path)) {
        return SPK_OK;
    }
    spk_bytes text = {0};
    spk_status status = SPK_OK;
    if (spk_file_read_text(path, TOKEN_FILE_LIMIT, &text, error) == SPK_OK) {
        status = accept_token(repository, spk_bytes_text(&text), path, error);
    } else { /* a shared HF_HOME often holds another user's */
        spk_report(repository->reporter, SPK_LOG_WARNING, "Going on without an access token: %s",
                   error->message);
    }
    spk_bytes_free(&text);
    return status;
}

static spk_status read_seconds(const char *variable, long absent, long least, long *seconds,
                               spk_error *error) {
    const char *value = spk_hub_variable(variable);
    char *end = NULL;
    *seconds = value ? strtol(value, &end, 10) : absent;
    if (*seconds < least || (end && *end)) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "%s is not a time. Set it to whole seconds, %ld or more.", variable, least);
    }
    return SPK_OK;
}

static spk_status read_connection_count(spk_repository *repository, spk_error *error) {
    const char *value = spk_hub_variable("SPARKPLUG_DOWNLOAD_CONNECTIONS");
    char *end = NULL;
    long count = value ? strtol(value, &end, 10) : DEFAULT_CONNECTIONS;
    if (count < 1 || count > (long)SPK_MOST_CONNECTIONS || (end && *end)) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "SPARKPLUG_DOWNLOAD_CONNECTIONS is not a count. Set it to 1 to %u.",
                        SPK_MOST_CONNECTIONS);
    }
    repository->connections = (size_t)count;
    return SPK_OK;
}

static spk_status read_connection(spk_repository *repository, spk_error *error) {
    const char *endpoint = spk_hub_variable("HF_ENDPOINT");
    endpoint = endpoint ? endpoint : "https://huggingface.co";
    if (strncmp(endpoint, "https://", 8) != 0 && strncmp(endpoint, "http://", 7) != 0) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "HF_ENDPOINT is not a web address. Begin it with https:// or http://.");
    }
    size_t length = strlen(endpoint);
    while (endpoint[length - 1] == '/') {
        length--;
    }
    repository->endpoint = spk_repository_format(repository, "%.*s", (int)length, endpoint);
    SPK_TRY(read_seconds("HF_HUB_DOWNLOAD_TIMEOUT", DEFAULT_STALL_SECONDS, 1,
                         &repository->stall_seconds, error));
    SPK_TRY(read_connection_count(repository, error));
    repository->stall_seconds = SPK_MIN(repository->stall_seconds, 30000);
    return read_seconds("SPARKPLUG_DOWNLOAD_PATIENCE", DEFAULT_PATIENCE_SECONDS, 0,
                        &repository->patience_seconds, error);
}

spk_status spk_repository_open(spk_repository *repository, const char *name, bool offline,
                               const spk_reporter *reporter, spk_error *error) {
    repository->reporter = reporter;
    repository->connections = 1;
    repository->offline = offline || is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE");
    SPK_TRY(read_name(repository, name, error));
    const char *caches = find_path(repository, "XDG_CACHE_HOME", expand(repository, "~"), ".cache");
    const char *home = find_path(repository, "HF_HOME", caches, "huggingface");
    SPK_TRY(find_cache(repository, home, error));
    if (!repository->offline) {
        SPK_TRY(read_connection(repository, error));
        SPK_TRY(find_token(repository, home, error));
    }
    return repository->out_of_memory ? spk_fail_memory(error, "a path") : SPK_OK;
}

void spk_repository_close(spk_repository *repository) {
    spk_http_disconnect(repository);
    json_decref(repository->files);
    spk_arena_free(&repository->arena);
}
