/* Submits a request's job, and waits for its tokens. */
#include "tools/sparkplug/serve/completion.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>

struct completion {
    service *shared;
    int socket;
    completion_request wanted;
    job *work;
    uint64_t keep_alive; /* nanoseconds of silence that a stream may have */
    bool begun;
    bool complete;
    spk_bytes ready; /* the response, if nothing is generated for it */
    progress gained[MAX_CHOICES];
    reply said;
};

static spk_status prepare(completion *answer, spk_bytes *body, fault *problem) {
    completion_request *wanted = &answer->wanted;
    SPK_TRY(request_read(wanted, body, problem));
    spk_bytes_free(body);
    if (wanted->protocol->answer) {
        wanted->streamed = false;
        SPK_TRY(wanted->protocol->answer(wanted, &answer->ready, &problem->error));
        return spk_bytes_check(&answer->ready, "a reply", &problem->error);
    }
    if (wanted->protocol->plan) {
        return wanted->protocol->plan(wanted, answer->work, problem);
    }
    SPK_TRY(request_plan(wanted, answer->work, problem));
    answer->said.choice_count = answer->work->task_count;
    answer->said.usage.prompt = (json_int_t)wanted->prompts[0].count;
    return SPK_OK;
}

/* Only the body tells which model's queue it is for. */
static service *choose_model(roster *all, completion_request *wanted, const spk_bytes *body,
                             fault *problem) {
    while (sem_wait(&all->parsers) != 0) {
    }
    spk_status status = request_parse(wanted, body, &problem->error);
    sem_post(&all->parsers);
    const json_t *name = json_object_get(wanted->body, "model");
    if (name && !json_is_string(name) && !json_is_null(name)) {
        status = fields_blame(refuse(&problem->error, "must be a string."), "model", problem);
    }
    fault_classify(problem, status);
    return problem->kind
               ? NULL
               : roster_find(all, json_string_value(name), wanted->protocol->task, problem);
}

completion *completion_begin(roster *all, const api *protocol, caller from, spk_bytes *body,
                             fault *problem) {
    completion *answer = calloc(1, sizeof *answer);
    if (!answer) {
        fault_classify(problem, spk_fail_memory(&problem->error, "a request"));
        return NULL;
    }
    answer->socket = from.socket;
    answer->wanted = (completion_request){protocol, .key = from.key};
    service *shared =
        all->count > 1 ? choose_model(all, &answer->wanted, body, problem) : all->services;
    answer->shared = answer->wanted.shared = shared;
    answer->said.wanted = &answer->wanted;
    answer->said.id = identifier_make("");
    answer->said.created = time(NULL);
    answer->keep_alive =
        (uint64_t)(spk_settings_number(all->settings, "server.keep_alive") * (double)SECOND);
    if (shared && (answer->work = service_admit(shared, &answer->wanted.engine, problem))) {
        fault_classify(problem, prepare(answer, body, problem));
        answer->wanted.engine = NULL;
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
    spk_bytes_free(&answer->ready);
    reply_free(&answer->said);
    request_free(&answer->wanted);
    free(answer);
}

bool completion_is_streamed(const completion *answer) {
    return answer->wanted.streamed;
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
    if (!problem->kind) {
        const api *protocol = answer->wanted.protocol;
        if (!protocol->plan) {
            reply_advance(&answer->said, answer->gained, answer->work->submitted_at, over, out);
        } else if (over) {
            protocol->write_whole(&answer->said, out);
        }
        fault_classify(problem, spk_bytes_check(out, "a reply", &problem->error));
    }
    answer->complete = over || problem->kind;
    if (problem->kind && answer->begun) {
        spk_bytes_free(out);
        reply_tell(&answer->said, (reply_event){REPLY_FAILURE, .problem = problem}, out);
    }
}

bool completion_next(completion *answer, spk_bytes *out, fault *problem) {
    uint64_t deadline = spk_clock() + answer->keep_alive;
    if (answer->ready.length > 0) {
        spk_bytes_free(out);
        *out = answer->ready;
        answer->ready = (spk_bytes){0};
        answer->complete = true;
    }
    while (out->length == 0 && !answer->complete) {
        wakening reason = await(answer, deadline);
        if (reason == WAKENING_HANG_UP) {
            return false;
        }
        if (reason == WAKENING_BELL) {
            write_progress(answer, out, problem);
        } else {
            reply_tell(&answer->said, (reply_event){.kind = REPLY_SILENCE}, out);
            answer->complete = out->failed;
        }
    }
    answer->begun = true;
    return true;
}
