/* Starts the models one after another, and finds the one that a request is for. */
#include "tools/sparkplug/serve/roster.h"

#include "tools/sparkplug/models.h"

#include <strings.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#define MOST_PARSERS 8
#define MOST_DECODERS 4 /* the largest picture takes 192 MB while it is decoded */
#define BODY_WITH_PICTURES (64U << 20)

typedef struct runner {
    service *shared;
    pthread_t thread;
    spk_status status;
    spk_error error;
} runner;

static spk_status add_service(roster *all, spk_error *error) {
    const set_member *member = &all->set.members[all->count];
    const spk_settings *settings = member->settings;
    service *shared = &all->services[all->count];
    *shared = (service){.all = all,
                        .index = all->count,
                        .settings = settings,
                        .name = member->name,
                        .max_tokens = -1,
                        .most_requests = (size_t)(spk_settings_integer(settings, "model.parallel") +
                                                  spk_settings_integer(settings, "server.queue")),
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER};
    fault_set(&shared->outage, FAULT_LOADING, "the model is loading. Try again shortly.");
    SPK_TRY(bells_start(&shared->bells, error));
    all->count++;
    return SPK_OK;
}

spk_status roster_open(roster *all, const spk_settings *settings, spk_error *error) {
    all->settings = settings;
    all->started_at = time(NULL);
    all->responses.limit = (size_t)spk_settings_integer(settings, "server.store");
    pthread_mutex_init(&all->responses.lock, NULL);
    pthread_mutex_init(&all->loading, NULL);
    pthread_mutex_init(&all->turns.lock, NULL);
    pthread_cond_init(&all->turns.changed, NULL);
    sem_init(&all->loaded, 0, 0);
    sem_init(&all->parsers, 0, MOST_PARSERS);
    sem_init(&all->decoders, 0, MOST_DECODERS);
    all->body_limit = (uint64_t)spk_settings_integer(settings, "server.max_body");
    if ((all->ended = eventfd(0, EFD_CLOEXEC)) < 0) {
        return spk_fail(error, SPK_ERROR_IO, "too many files are open. Raise the limit.");
    }
    SPK_TRY(spk_model_list_read(settings, &all->list, error));
    SPK_TRY(models_gather(&all->list, &all->names, &all->set, error));
    while (all->count < all->set.count) {
        SPK_TRY(add_service(all, error));
    }
    return SPK_OK;
}

void roster_close(roster *all) {
    for (size_t i = 0; i < all->count; i++) {
        bells_stop(&all->services[i].bells);
        json_decref(all->services[i].template_arguments);
    }
    if (all->ended >= 0) {
        close(all->ended);
    }
    store_free(&all->responses);
    model_set_free(&all->set);
    spk_arena_free(&all->names);
    spk_model_list_free(&all->list);
}

/* The model is loaded here too: a plugin may bind the thread that opens it to a core. */
static void *run_engine(void *context) {
    runner *self = context;
    self->status = service_run(self->shared, &self->error);
    eventfd_write(self->shared->all->ended, 1);
    return NULL;
}

spk_status roster_run(roster *all, spk_error *error) {
    runner runners[SPK_MAX_MODELS];
    size_t started = 0;
    spk_status status = all->count > 1 ? service_plan_all(all->services, error) : SPK_OK;
    all->is_planned = status == SPK_OK;
    for (bool serves = true; status == SPK_OK && serves && started < all->count;) {
        runner *next = &runners[started];
        *next = (runner){.shared = &all->services[all->set.order[started]]};
        if (pthread_create(&next->thread, NULL, run_engine, next) != 0) {
            status = spk_fail_memory(error, "an engine's thread");
        } else {
            started++;
            while (sem_wait(&all->loaded) != 0) {
            }
            serves = next->shared->has_served;
        }
    }
    if (status != SPK_OK) {
        eventfd_write(all->ended, 1);
    }
    for (size_t i = 0; i < started; i++) {
        pthread_join(runners[i].thread, NULL);
        if (status == SPK_OK && runners[i].status != SPK_OK) {
            status = runners[i].status;
            *error = runners[i].error;
        }
    }
    return status == SPK_ERROR_CANCELLED ? SPK_OK : status;
}

static service *refuse_name(const roster *all, const char *name, fault *problem) {
    fault_set(problem, FAULT_MODEL, "there is no model \"%.100s\". Ask for one of:", name);
    for (size_t i = 0; i < all->count; i++) {
        spk_error_append(&problem->error, " %s%s", all->services[i].name,
                         i + 1 < all->count ? "," : ".");
    }
    snprintf(problem->parameter, sizeof problem->parameter, "model");
    return NULL;
}

service *roster_find(roster *all, const char *name, uint32_t purpose, fault *problem) {
    bool is_named = name && *name;
    for (size_t i = 0; i < all->count && all->count > 1; i++) {
        if (is_named ? strcasecmp(name, all->services[i].name) == 0
                     : all->is_planned && all->set.members[i].task == purpose) {
            return &all->services[i];
        }
    }
    return is_named && all->count > 1 ? refuse_name(all, name, problem) : all->services;
}

void roster_health(roster *all, fault *problem) {
    for (size_t i = 0; i < all->count && !problem->kind; i++) {
        service_health(&all->services[i], problem);
        if (problem->kind == FAULT_DEVICE && all->count > 1) {
            spk_error_prefix(&problem->error, "model %s: ", all->services[i].name);
        }
    }
}

void roster_expect_pictures(roster *all) {
    if (!spk_settings_has(all->settings, "server.max_body")) {
        all->body_limit = BODY_WITH_PICTURES;
    }
}

size_t roster_most_requests(const roster *all) {
    size_t count = 0;
    for (size_t i = 0; i < all->count; i++) {
        count += all->services[i].most_requests;
    }
    return count;
}

size_t roster_drain(roster *all) {
    size_t requests = 0;
    for (size_t i = 0; i < all->count; i++) {
        requests += service_drain(&all->services[i]);
    }
    return requests;
}

void roster_stop(roster *all) {
    for (size_t i = 0; i < all->count; i++) {
        service_stop(&all->services[i]);
    }
}
