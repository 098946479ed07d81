/* Waits for a job's tokens, and writes them as a reply or as server-sent events. */
#include "tools/sparkplug/serve/completion.h"

#include "tools/sparkplug/serve/responses.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>

struct completion {
    service *shared;
    int socket;
    completion_request wanted;
    job *work;
    identifier id;
    json_int_t created;
    uint64_t keep_alive; /* nanoseconds of silence that a stream may have */
    bool begun;
    bool complete;
    progress gained[MAX_CHOICES];
    choice choices[MAX_CHOICES];
};

static int append_piece(const char *piece, size_t length, void *out) {
    spk_bytes_append(out, piece, length);
    return 0;
}

void append_json(spk_bytes *out, json_t *value) {
    if (json_dump_callback(value, append_piece, out, JSON_COMPACT | JSON_REAL_PRECISION(9)) != 0) {
        out->failed = true;
    }
    json_decref(value);
}

static spk_status prepare(completion *answer, spk_bytes *body, const spk_engine *engine,
                          fault *problem) {
    completion_request *wanted = &answer->wanted;
    SPK_TRY(request_read(wanted, body, answer->shared, engine, problem));
    spk_bytes_free(body);
    return request_plan(wanted, answer->shared, engine, answer->work, &problem->error);
}

completion *completion_begin(service *shared, bool chat, spk_bytes *body, int socket,
                             fault *problem) {
    completion *answer = calloc(1, sizeof *answer);
    if (!answer) {
        fault_classify(problem, spk_fail_memory(&problem->error, "a request"));
        return NULL;
    }
    answer->shared = shared;
    answer->socket = socket;
    answer->wanted.chat = chat;
    answer->id = response_identifier(chat ? "chatcmpl-" : "cmpl-");
    answer->created = time(NULL);
    answer->keep_alive =
        (uint64_t)(spk_settings_number(shared->settings, "server.keep_alive") * (double)SECOND);
    const spk_engine *engine = NULL;
    if ((answer->work = service_admit(shared, &engine, problem))) {
        fault_classify(problem, prepare(answer, body, engine, problem));
        service_submit(shared, answer->work);
    }
    if (problem->kind) {
        completion_end(answer);
        return NULL;
    }
    return answer;
}

void completion_end(completion *answer) {
    if (!answer) {
        return;
    }
    if (answer->work) {
        service_leave(answer->shared, answer->work);
    }
    for (size_t i = 0; i < MAX_CHOICES; i++) {
        progress_free(&answer->gained[i]);
    }
    request_free(&answer->wanted);
    free(answer);
}

bool completion_is_streamed(const completion *answer) {
    return answer->wanted.streamed;
}

static json_t *envelope(const completion *answer, json_t *choices) {
    const completion_request *wanted = &answer->wanted;
    const char *kind = !wanted->chat      ? "text_completion"
                       : wanted->streamed ? "chat.completion.chunk"
                                          : "chat.completion";
    return json_pack("{s:s, s:s, s:I, s:s, s:s+, s:o, s:o*}", "id", answer->id.text, "object", kind,
                     "created", answer->created, "model", answer->shared->name,
                     "system_fingerprint", "sparkplug-", spk_version(), "choices", choices, "usage",
                     wanted->streamed && wanted->with_usage ? json_null() : NULL);
}

static json_t *with_totals(const completion *answer, json_t *choices) {
    json_t *reply = envelope(answer, choices);
    if (!response_totals(reply, &answer->wanted, answer->gained, answer->work->task_count,
                         answer->work->submitted_at)) {
        json_decref(reply);
        return NULL;
    }
    return reply;
}

static void append_event(spk_bytes *out, json_t *value) {
    spk_bytes_append_text(out, "data: ");
    append_json(out, value);
    spk_bytes_append_text(out, "\n\n");
}

static spk_status write_whole(completion *answer, spk_bytes *out, spk_error *error) {
    json_t *choices = json_array();
    spk_status status = SPK_OK;
    for (size_t i = 0; i < answer->work->task_count && status == SPK_OK; i++) {
        json_t *entry = NULL;
        status = response_choice(&answer->wanted, i, &answer->choices[i], &answer->gained[i],
                                 &entry, error);
        out->failed |= json_array_append_new(choices, entry) != 0;
    }
    append_json(out, with_totals(answer, choices));
    return status;
}

static spk_status write_events(completion *answer, bool over, spk_bytes *out, spk_error *error) {
    for (size_t i = 0; i < answer->work->task_count; i++) {
        choice *state = &answer->choices[i];
        for (bool more = !state->finished; more;) {
            json_t *entry = NULL;
            SPK_TRY(response_choice(&answer->wanted, i, state, &answer->gained[i], &entry, error));
            more = entry && !state->finished;
            if (entry) {
                append_event(out, envelope(answer, json_pack("[o]", entry)));
            }
        }
    }
    if (over && answer->wanted.with_usage) {
        append_event(out, with_totals(answer, json_array()));
    }
    spk_bytes_append_text(out, over ? "data: [DONE]\n\n" : "");
    return SPK_OK;
}

typedef enum wakening {
    WAKENING_BELL,
    WAKENING_SILENCE,
    WAKENING_HANG_UP,
} wakening;

/* A whole reply has no deadline. */
static wakening await(const completion *answer, uint64_t deadline) {
    struct pollfd watched[] = {{.fd = answer->socket, .events = POLLRDHUP},
                               {.fd = answer->work->bell, .events = POLLIN}};
    for (uint64_t now = spk_clock(); now < deadline || !answer->wanted.streamed;
         now = spk_clock()) {
        int milliseconds = answer->wanted.streamed ? (int)((deadline - now) / 1000000) + 1 : -1;
        if (poll(watched, 2, milliseconds) > 0) {
            eventfd_t rings = 0;
            eventfd_read(answer->work->bell, &rings);
            return watched[0].revents ? WAKENING_HANG_UP : WAKENING_BELL;
        }
    }
    return WAKENING_SILENCE;
}

static void write_progress(completion *answer, spk_bytes *out, fault *problem) {
    bool over = service_fetch(answer->shared, answer->work, answer->gained, problem);
    spk_error *error = &problem->error;
    if (!problem->kind) {
        spk_status status = answer->wanted.streamed ? write_events(answer, over, out, error)
                                                    : write_whole(answer, out, error);
        fault_classify(problem, status == SPK_OK ? spk_bytes_check(out, "a reply", error) : status);
    }
    answer->complete = over || problem->kind;
    if (problem->kind && answer->begun) {
        spk_bytes_free(out);
        append_event(out, fault_json(problem));
    }
}

bool completion_next(completion *answer, spk_bytes *out, fault *problem) {
    uint64_t deadline = spk_clock() + answer->keep_alive;
    while (out->length == 0 && !answer->complete) {
        wakening reason = await(answer, deadline);
        if (reason == WAKENING_HANG_UP) {
            return false;
        }
        if (reason == WAKENING_BELL) {
            write_progress(answer, out, problem);
        } else {
            spk_bytes_append_text(out, ": keep-alive\n\n");
            answer->complete = out->failed;
        }
    }
    answer->begun = true;
    return true;
}
