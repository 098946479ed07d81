/* GET requests on libcurl. Redirects are followed here, so that one rule says who sees the token.
 */
#include "core/hub/http.h"

#include "loader/base/array.h"
#include "loader/base/bytes.h"
#include "support/fail.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define REDIRECT_LIMIT 10
#define CONNECT_SECONDS 15L
#define RETRY_SECONDS_LIMIT 1000000L
#define IGNORED_BODY_LIMIT ((uint64_t)1 << 20)

typedef struct exchange {
    spk_repository *repository;
    spk_http_request *request;
    spk_error *error;
    spk_status status; /* of the request's own functions */
    long code;
    uint64_t range_start;
    uint64_t stated_size; /* of the whole file, from Content-Range; 0 if it gives none */
    uint64_t received;
    long limit_seconds; /* until a rate limit that is used up is renewed */
    bool has_range;
    bool is_web_page;
    bool has_cause; /* the hub itself says why it refuses */
    bool gated;
    bool stopped; /* by us, with all that was wanted */
    char reason[CURL_ERROR_SIZE];
} exchange;

/* NULL if the line is another header. */
static const char *header_value(const char *line, const char *name) {
    size_t length = strlen(name);
    return strncasecmp(line, name, length) == 0 ? line + length + strspn(line + length, " \t")
                                                : NULL;
}

static void read_link(exchange *current, const char *value) {
    for (const char *start = strchr(value, '<'); start; start = strchr(start + 1, '<')) {
        size_t length = strcspn(start + 1, ">");
        const char *rest = start + 1 + length;
        if (memmem(rest, strcspn(rest, ","), "next", 4)) {
            current->request->next_page =
                spk_repository_format(current->repository, "%.*s", (int)length, start + 1);
        }
    }
}

/* "bytes FIRST-LAST/SIZE" */
static void read_range(exchange *current, const char *value) {
    const char *first = value + strcspn(value, "0123456789");
    const char *slash = strchr(value, '/');
    current->has_range = *first != '\0';
    current->range_start = strtoull(first, NULL, 10);
    current->stated_size = slash ? strtoull(slash + 1, NULL, 10) : 0;
}

/* A list of `"POLICY";r=REQUESTS_LEFT;t=SECONDS`. */
static void read_rate_limit(exchange *current, const char *value) {
    for (const char *item = value; *item; item += strspn(item, ",")) {
        size_t length = strcspn(item, ",");
        const char *left = memmem(item, length, "r=", 2);
        const char *time = memmem(item, length, "t=", 2);
        if (left && time && strtol(left + 2, NULL, 10) == 0) {
            current->limit_seconds = SPK_MAX(current->limit_seconds, strtol(time + 2, NULL, 10));
        }
        item += length;
    }
}

static size_t on_header(char *data, size_t size, size_t count, void *context) {
    exchange *current = context;
    char line[8192];
    snprintf(line, sizeof line, "%.*s", (int)SPK_MIN(size * count, sizeof line - 1), data);
    curl_easy_getinfo(current->repository->connection, CURLINFO_RESPONSE_CODE, &current->code);
    const char *range = header_value(line, "Content-Range:");
    const char *link = header_value(line, "Link:");
    const char *cause = header_value(line, "X-Error-Code:");
    const char *limit = header_value(line, "RateLimit:");
    const char *type = header_value(line, "Content-Type:");
    if (range) {
        read_range(current, range);
    }
    if (link && current->code == 200) {
        read_link(current, link);
    }
    if (limit && current->code == 429) {
        read_rate_limit(current, limit);
    }
    current->is_web_page |= type && header_value(type, "text/html");
    current->has_cause |= cause != NULL;
    current->gated |= cause && strstr(cause, "Gated");
    return size * count;
}

/* The whole file's size as the answer states it; -1 if it does not. */
static int64_t stated_size(const exchange *current) {
    curl_off_t length = -1;
    curl_easy_getinfo(current->repository->connection, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    if (current->code == 200) {
        return length;
    }
    return current->stated_size > 0 ? (int64_t)SPK_MIN(current->stated_size, INT64_MAX) : -1;
}

static spk_status fail_content(const exchange *current) {
    current->request->outlook = SPK_HTTP_PASSING;
    return spk_fail(current->error, SPK_ERROR_IO,
                    "the server sent something other than the wanted part of %s. Check any proxy "
                    "or mirror, and whether the network wants a login.",
                    current->request->subject);
}

/* Holds a file's answer to its request, before each part of the body. */
static spk_status check_content(const exchange *current, uint64_t part_end) {
    spk_http_request *request = current->request;
    int64_t stated = stated_size(current);
    bool placed =
        current->code == 200 || (current->has_range && current->range_start <= request->offset);
    bool sized = stated < 0 ? !current->is_web_page : (uint64_t)stated == request->size;
    if (!placed || !sized || part_end > request->size) {
        request->unconfirmed = true;
        return fail_content(current);
    }
    /* With neither a range nor a length, only getting as far as was asked tells it from a page. */
    request->unconfirmed = current->code == 200 && stated < 0 && part_end < request->end;
    return SPK_OK;
}

static size_t on_body(char *data, size_t size, size_t count, void *context) {
    exchange *current = context;
    const spk_http_request *request = current->request;
    size_t length = size * count;
    uint64_t position = (current->code == 206 ? current->range_start : 0) + current->received;
    current->received += length;
    if (current->code != 200 && current->code != 206) {
        return current->received <= IGNORED_BODY_LIMIT ? length : 0;
    }
    if (request->size > 0) {
        current->status = check_content(current, position + length);
    }
    if (current->status == SPK_OK) {
        current->status =
            request->receive(request->context, position, data, length, current->error);
    }
    current->stopped = request->stops_at_end && position + length > request->end;
    return current->status == SPK_OK && !current->stopped ? length : 0;
}

static int on_tick(void *context, curl_off_t total, curl_off_t done, curl_off_t upload_total,
                   curl_off_t upload_done) {
    (void)total, (void)done, (void)upload_total, (void)upload_done;
    exchange *current = context;
    if (current->status == SPK_OK && current->request->tick) {
        current->status = current->request->tick(current->request->context, current->error);
    }
    return current->status != SPK_OK;
}

static void start_library(void) {
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

/* libcurl reads the proxy variables itself, but not those for certificates. */
static void trust_certificates(CURL *curl) {
    static const char *const BUNDLES[] = {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"};
    for (size_t at = 0; at < SPK_COUNT(BUNDLES); at++) {
        if (spk_hub_variable(BUNDLES[at])) {
            curl_easy_setopt(curl, CURLOPT_CAINFO, spk_hub_variable(BUNDLES[at]));
        }
    }
    if (spk_hub_variable("SSL_CERT_DIR")) {
        curl_easy_setopt(curl, CURLOPT_CAPATH, spk_hub_variable("SSL_CERT_DIR"));
    }
}

static spk_status prepare(spk_repository *repository, spk_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    CURL *curl = repository->connection = curl_easy_init();
    if (!curl) {
        return spk_fail_memory(error, "a connection");
    }
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "sparkplug/" SPK_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, repository->stall_seconds);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    trust_certificates(curl);
    return SPK_OK;
}

void spk_http_disconnect(spk_repository *repository) {
    curl_easy_cleanup(repository->connection);
    repository->connection = NULL;
}

/* "scheme://host:port", or "" for what is no web address. Messages show only this, as the rest may
 * hold a password or a signature. */
static const char *origin_of(spk_repository *repository, const char *url) {
    CURLU *parsed = curl_url();
    char *scheme = NULL;
    char *host = NULL;
    char *port = NULL;
    bool valid = parsed && !curl_url_set(parsed, CURLUPART_URL, url, 0) &&
                 !curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) &&
                 !curl_url_get(parsed, CURLUPART_HOST, &host, 0) &&
                 !curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
                 (strcmp(scheme, "https") == 0 || strcmp(scheme, "http") == 0);
    const char *origin =
        valid ? spk_repository_format(repository, "%s://%s:%s", scheme, host, port) : "";
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return origin;
}

static CURLcode perform(exchange *current, const char *url, bool with_token) {
    spk_repository *repository = current->repository;
    CURL *curl = repository->connection;
    struct curl_slist *headers = NULL;
    if (with_token && repository->token) {
        headers = curl_slist_append(
            NULL, spk_repository_format(repository, "Authorization: Bearer %s", repository->token));
        if (!headers) {
            return CURLE_OUT_OF_MEMORY;
        }
    }
    const spk_http_request *request = current->request;
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, request->offset, request->end - 1);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_RANGE, request->end > 0 ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, current);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, current);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, current);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, current->reason);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, NULL);
    curl_slist_free_all(headers);
    return result;
}

static spk_status explain_transport(const exchange *current, CURLcode result, const char *origin) {
    bool distrusted =
        result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
    bool local = result == CURLE_OUT_OF_MEMORY || result == CURLE_URL_MALFORMAT ||
                 result == CURLE_UNSUPPORTED_PROTOCOL;
    current->request->outlook = distrusted || local ? SPK_HTTP_LASTING : SPK_HTTP_PASSING;
    return spk_fail(
        current->error, result == CURLE_OPERATION_TIMEDOUT ? SPK_ERROR_TIMEOUT : SPK_ERROR_IO,
        "cannot fetch %s from %s: %s. %s", current->request->subject, origin,
        current->reason[0] ? current->reason : curl_easy_strerror(result),
        distrusted ? "If your network has its own authority, name its file in SSL_CERT_FILE."
                   : "Check the connection and any proxy, then try again.");
}

static spk_http_outlook outlook_of_refusal(const exchange *current) {
    long code = current->code;
    if (code == 408 || code == 429 || code >= 500) {
        return SPK_HTTP_PASSING;
    }
    return current->request->size > 0 && !current->has_cause ? SPK_HTTP_DOUBTFUL : SPK_HTTP_LASTING;
}

static spk_status explain_refusal(const exchange *current, const char *origin) {
    const spk_repository *repository = current->repository;
    long code = current->code;
    const char *remedy = "Try again later.";
    if (current->gated) {
        remedy = "The model is gated: accept its terms on its page, and set HF_TOKEN to a token of "
                 "that account.";
    } else if ((code == 401 || code == 403 || code == 404) && repository->token) {
        remedy = "Check the name, and that your access token (HF_TOKEN) is valid and may read it.";
    } else if (code == 401 || code == 403 || code == 404) {
        remedy = "Check the name; if the model is private or gated, set HF_TOKEN.";
    }
    curl_off_t seconds = 0;
    curl_easy_getinfo(repository->connection, CURLINFO_RETRY_AFTER, &seconds);
    current->request->outlook = outlook_of_refusal(current);
    current->request->retry_seconds =
        (long)SPK_MIN(SPK_MAX(seconds, current->limit_seconds), RETRY_SECONDS_LIMIT);
    return spk_fail(current->error, SPK_ERROR_IO, "%s answered HTTP %ld for %s. %s", origin, code,
                    current->request->subject, remedy);
}

spk_status spk_http_get(spk_repository *repository, spk_http_request *request, spk_error *error) {
    if (!repository->connection) {
        SPK_TRY(prepare(repository, error));
    }
    request->next_page = NULL;
    request->unconfirmed = false;
    request->outlook = SPK_HTTP_LASTING;
    request->retry_seconds = 0;
    const char *hub = origin_of(repository, repository->endpoint);
    const char *url = request->url;
    for (int hop = 0; hop <= REDIRECT_LIMIT; hop++) {
        const char *origin = origin_of(repository, url);
        if (!*origin || (strncmp(hub, "https", 5) == 0 && strncmp(origin, "https", 5) != 0)) {
            return spk_fail(error, SPK_ERROR_IO,
                            "the way to %s leads to an address that is malformed or not secure. "
                            "Check HF_ENDPOINT.",
                            request->subject);
        }
        exchange current = {.repository = repository, .request = request, .error = error};
        CURLcode result = perform(&current, url, strcasecmp(origin, hub) == 0);
        repository->reached |= current.code != 0;
        request->is_range = current.code == 206;
        SPK_TRY(current.status);
        if (result != CURLE_OK && current.code < 400 && !current.stopped) {
            return explain_transport(&current, result, origin);
        }
        if (current.code == 200 || current.code == 206) {
            return request->unconfirmed ? fail_content(&current) : SPK_OK;
        }
        char *target = NULL;
        curl_easy_getinfo(repository->connection, CURLINFO_REDIRECT_URL, &target);
        if (!target) {
            return explain_refusal(&current, origin);
        }
        url = spk_repository_format(repository, "%s", target);
    }
    return spk_fail(error, SPK_ERROR_IO,
                    "the way to %s has more than %d redirects. Check HF_ENDPOINT and any proxy.",
                    request->subject, REDIRECT_LIMIT);
}

const char *spk_http_escape(spk_repository *repository, const char *path) {
    spk_bytes text = {0};
    for (const uint8_t *at = (const uint8_t *)path; *at; at++) {
        if (*at < 0x80 && (isalnum(*at) || strchr("/._-~", *at))) {
            spk_bytes_append(&text, at, 1);
        } else {
            spk_bytes_format(&text, "%%%02X", *at);
        }
    }
    repository->out_of_memory |= text.failed;
    const char *kept = spk_repository_format(repository, "%s", spk_bytes_text(&text));
    spk_bytes_free(&text);
    return kept;
}
