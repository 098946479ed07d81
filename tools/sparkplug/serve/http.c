/* Requests as libmicrohttpd hands them over: first the headers, then the body in pieces. */
#include "tools/sparkplug/serve/http.h"

#include "loader/base/array.h"
#include "loader/base/slice.h"
#include "loader/base/words.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/serve/access.h"
#include "tools/sparkplug/serve/completion.h"
#include "tools/sparkplug/serve/page.h"
#include "tools/sparkplug/serve/writing.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <strings.h>

#define IDLE_SECONDS 120U
#define SPARE_CONNECTIONS 512U /* beyond the requests in flight: idle ones, and those refused */
#define HEADER_BYTES ((size_t)64 << 10)
#define STACK_BYTES ((size_t)4 << 20) /* a template needs 1 MiB, and more under a sanitizer */
#define EVENT_BLOCK 16384

typedef struct exchange {
    const http_server *server;
    struct MHD_Connection *connection;
    connection_entry *entry;
    const route *way;
    spk_word name;  /* that the path ends with */
    spk_bytes key;  /* the one that it has been let in with */
    char label[96]; /* for the log */
    unsigned status;
    uint64_t started_at;
    fault problem;
    spk_bytes body;
    uint64_t received;
    completion *answer;
    spk_bytes out;
    size_t sent; /* of a stream's `out` */
} exchange;

static const char *header(const exchange *current, const char *name) {
    return MHD_lookup_connection_value(current->connection, MHD_HEADER_KIND, name);
}

static int socket_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

static const spk_settings *settings_of(const exchange *current) {
    return current->server->all->settings;
}

static void allow_origin(const exchange *current, struct MHD_Response *response) {
    const char *origin = header(current, "Origin");
    const char *asked = header(current, "Access-Control-Request-Headers");
    if (origin && access_allows_origin(settings_of(current), origin)) {
        MHD_add_response_header(response, "Access-Control-Allow-Origin", origin);
        MHD_add_response_header(response, "Vary", "Origin");
        if (asked) {
            MHD_add_response_header(response, "Access-Control-Allow-Headers", asked);
        }
    }
}

static enum MHD_Result respond(exchange *current, struct MHD_Response *response, const char *type) {
    if (!response) {
        return MHD_NO;
    }
    current->status = fault_http_status(&current->problem);
    MHD_add_response_header(response, "Content-Type", type);
    MHD_add_response_header(response, "Cache-Control", "no-store");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    if (strncmp(type, "text/html", strlen("text/html")) == 0) {
        MHD_add_response_header(response, "Content-Security-Policy", PAGE_POLICY);
    }
    allow_origin(current, response);
    if (current->status == MHD_HTTP_TOO_MANY_REQUESTS ||
        current->status == MHD_HTTP_SERVICE_UNAVAILABLE) {
        MHD_add_response_header(response, "Retry-After", "1");
    } else if (current->status == MHD_HTTP_UNAUTHORIZED) {
        MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    } else if (current->status == MHD_HTTP_METHOD_NOT_ALLOWED) {
        MHD_add_response_header(response, "Allow", current->way->methods);
    }
    current->server->all->statuses[current->status]++;
    enum MHD_Result result = MHD_queue_response(current->connection, current->status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result send_bytes(exchange *current, const char *type) {
    const spk_bytes *out = &current->out;
    return out->failed ? MHD_NO
                       : respond(current,
                                 MHD_create_response_from_buffer(out->length, out->data,
                                                                 MHD_RESPMEM_PERSISTENT),
                                 type);
}

static bool is_of_anthropic(const exchange *current) {
    return header(current, "Anthropic-Version") != NULL;
}

static enum MHD_Result send_fault(exchange *current) {
    const api *protocol = current->way ? current->way->protocol : NULL;
    protocol = protocol ? protocol : is_of_anthropic(current) ? &messages_api : &chat_api;
    spk_bytes_free(&current->out);
    append_json(&current->out, protocol->error(&current->problem));
    return send_bytes(current, JSON_TYPE);
}

static enum MHD_Result inquire(exchange *current, const char *method) {
    inquiry asked = {current->server->all, method, current->name.text,
                     spk_bytes_text(&current->key), is_of_anthropic(current)};
    const char *type = current->way->answer(&asked, &current->out, &current->problem);
    return type ? send_bytes(current, type) : send_fault(current);
}

/* The wait for a reply is not the client's idleness. */
static bool await_reply(exchange *current) {
    connection_note(current->entry, true);
    bool is_heard = completion_next(current->answer, &current->out, &current->problem);
    connection_note(current->entry, false);
    return is_heard;
}

static ssize_t read_events(void *context, uint64_t position, char *buffer, size_t room) {
    (void)position;
    exchange *current = context;
    spk_bytes *out = &current->out;
    if (current->sent == out->length) {
        current->sent = 0;
        spk_bytes_truncate(out, 0);
        if (!await_reply(current) || out->failed) {
            return MHD_CONTENT_READER_END_WITH_ERROR;
        }
        if (out->length == 0) {
            return MHD_CONTENT_READER_END_OF_STREAM;
        }
    }
    size_t length = SPK_MIN(room, out->length - current->sent);
    memcpy(buffer, out->data + current->sent, length);
    current->sent += length;
    return (ssize_t)length;
}

static enum MHD_Result complete(exchange *current) {
    struct MHD_Connection *connection = current->connection;
    caller from = {spk_bytes_text(&current->key), socket_of(connection)};
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    connection_note(current->entry, true);
    current->answer = completion_begin(current->server->all, current->way->protocol, from,
                                       &current->body, &current->problem);
    connection_note(current->entry, false);
    spk_bytes_free(&current->body);
    if (current->answer && !await_reply(current)) {
        return MHD_NO;
    }
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, IDLE_SECONDS);
    if (current->problem.kind) {
        return send_fault(current);
    }
    if (!completion_is_streamed(current->answer)) {
        return send_bytes(current, JSON_TYPE);
    }
    struct MHD_Response *response = MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, EVENT_BLOCK,
                                                                      read_events, current, NULL);
    if (response) {
        MHD_add_response_header(response, "X-Accel-Buffering", "no"); /* for nginx */
    }
    return respond(current, response, "text/event-stream; charset=utf-8");
}

static bool authorize(exchange *current) {
    const char *keys = current->server->keys;
    const char *given = header(current, "Authorization");
    given = given && strncasecmp(given, "Bearer ", 7) == 0 ? given + 7 : NULL;
    const char *const offered[] = {given ? given + strspn(given, " ") : NULL,
                                   header(current, "X-Api-Key")};
    for (size_t i = 0; keys && i < SPK_COUNT(offered); i++) {
        if (access_is_key(keys, offered[i])) {
            spk_bytes_append_text(&current->key, offered[i]);
            return !current->key.failed;
        }
    }
    return !keys;
}

/* A browser sends a simple POST to any address, and only then asks whether the page may read the
 * reply. So a page that is not welcome must be refused, and not only kept from reading. */
static void check_caller(exchange *current) {
    const http_server *server = current->server;
    const char *origin = header(current, "Origin");
    const char *host = header(current, "Host");
    if (origin && !access_allows_origin(settings_of(current), origin) &&
        !access_is_own_page(settings_of(current), origin, host, server->keys != NULL)) {
        fault_set(&current->problem, FAULT_ORIGIN,
                  "web pages from \"%.200s\" may not call this server. List that origin in the "
                  "setting server.origins.",
                  origin);
    } else if (host && server->loopback && !server->keys &&
               !access_allows_host(settings_of(current), host)) {
        fault_set(&current->problem, FAULT_HOST,
                  "the request is for the host \"%.200s\", and without a key this server answers "
                  "only as localhost. Give --api-key, or list the name in the setting "
                  "server.allowed_hosts.",
                  host);
    } else if (!(current->way && current->way->open) && !authorize(current)) {
        fault_set(&current->problem, FAULT_KEY,
                  "the API key is missing or wrong. Send \"Authorization: Bearer KEY\".");
    }
}

static uint64_t body_limit(const exchange *current) {
    return current->server->all->body_limit;
}

static void refuse_size(exchange *current) {
    spk_bytes_free(&current->body);
    fault_set(&current->problem, FAULT_SIZE,
              "the request is larger than %s. Shorten it, or raise server.max_body.",
              spk_label_size(body_limit(current)).text);
}

/* Most clients read no response until they have sent the whole body, so that of a refused request
 * is read and dropped, up to this size. */
static uint64_t patience(const exchange *current) {
    return SPK_MAX(4 * body_limit(current), (uint64_t)256 << 20);
}

static bool allows(const route *way, const char *method) {
    const char *methods = way->methods;
    for (spk_word each; spk_words_next(&methods, &each);) {
        each.text[strcspn(each.text, ",")] = '\0';
        if (strcmp(each.text, method) == 0) {
            return true;
        }
    }
    return false;
}

static void check_route(exchange *current, const char *method, uint64_t length) {
    const route *way = current->way;
    if (!way) {
        fault_set(&current->problem, FAULT_PATH,
                  "%s is not an endpoint. There are " ROUTE_NAMES ".", current->label);
    } else if (!allows(way, method)) {
        fault_set(&current->problem, FAULT_METHOD, "%s is not allowed. Use %s.", current->label,
                  way->methods);
    } else if (length > body_limit(current)) {
        refuse_size(current);
    }
}

static enum MHD_Result take_headers(exchange *current, const char *url, const char *method) {
    snprintf(current->label, sizeof current->label, "%s %s", method, url);
    for (char *byte = current->label; *byte; byte++) {
        *byte = (char)(*byte >= ' ' && *byte <= '~' ? *byte : '?');
    }
    current->way = route_find(method, url, &current->name);
    const char *declared = header(current, "Content-Length");
    uint64_t length = declared ? strtoull(declared, NULL, 10) : 0;
    check_caller(current);
    if (!current->problem.kind) {
        check_route(current, method, length);
    }
    bool at_once = header(current, "Expect") || length > patience(current);
    return current->problem.kind && at_once ? send_fault(current) : MHD_YES;
}

static enum MHD_Result take_body(exchange *current, const char *piece, size_t length) {
    current->received += length;
    if (!current->problem.kind && current->received > body_limit(current)) {
        refuse_size(current);
    }
    if (!current->problem.kind && current->way->protocol) {
        spk_bytes_append(&current->body, piece, length);
        fault_classify(&current->problem,
                       spk_bytes_check(&current->body, "a request", &current->problem.error));
    }
    return current->received > patience(current) ? MHD_NO : MHD_YES;
}

static enum MHD_Result on_request(void *server, struct MHD_Connection *connection, const char *url,
                                  const char *method, const char *version, const char *piece,
                                  size_t *length, void **context) {
    (void)version;
    exchange *current = *context;
    connection_entry *entry =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    connection_note(entry, false);
    if (!current) {
        if (!(*context = current = calloc(1, sizeof *current))) {
            return MHD_NO;
        }
        current->server = server;
        current->connection = connection;
        current->entry = entry;
        current->started_at = spk_clock();
        return take_headers(current, url, method);
    }
    if (*length > 0) {
        size_t taken = *length;
        *length = 0;
        return take_body(current, piece, taken);
    }
    if (current->problem.kind) {
        return send_fault(current);
    }
    return current->way->protocol ? complete(current) : inquire(current, method);
}

static void on_end(void *server, struct MHD_Connection *connection, void **context,
                   enum MHD_RequestTerminationCode reason) {
    (void)server;
    (void)connection;
    exchange *current = *context;
    if (!current) {
        return;
    }
    completion_end(current->answer);
    spk_report(console_reporter(), SPK_LOG_DEBUG, "%s: %u%s, %.3f s", current->label,
               current->status, reason == MHD_REQUEST_TERMINATED_COMPLETED_OK ? "" : " (cut off)",
               spk_seconds_since(current->started_at));
    spk_bytes_free(&current->body);
    spk_bytes_free(&current->out);
    spk_bytes_free(&current->key);
    free(current);
    *context = NULL;
}

static void on_connection(void *context, struct MHD_Connection *connection, void **entry,
                          enum MHD_ConnectionNotificationCode event) {
    http_server *server = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *entry = connections_add(&server->connections, socket_of(connection));
    } else {
        connections_remove(&server->connections, *entry);
    }
}

spk_status http_start(http_server *server, int listener, spk_error *error) {
    server->connections.limit = roster_most_requests(server->all) + SPARE_CONNECTIONS;
    unsigned connections = (unsigned)server->connections.limit + CLOSING_CONNECTIONS;
    server->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        on_request, server, MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_NOTIFY_COMPLETED, on_end,
        server, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server, MHD_OPTION_CONNECTION_LIMIT,
        connections, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEADER_BYTES, MHD_OPTION_THREAD_STACK_SIZE, STACK_BYTES,
        MHD_OPTION_END);
    return server->daemon ? SPK_OK
                          : spk_fail(error, SPK_ERROR_IO,
                                     "the HTTP server could not start. Check the limits on threads "
                                     "and open files.");
}

void http_stop(http_server *server) {
    MHD_stop_daemon(server->daemon);
}
