/* A worker: hands this machine's devices to a transport. Each client gets a device of its own,
 * admitted afresh, so that whatever it leaves behind goes with it, a lost device included. */
#include "core/callbacks.h"
#include "core/families/open.h"
#include "core/sparkplug.h"
#include "core/worker/cache.h"
#include "core/worker/origin.h"
#include "loader/admission/library.h"
#include "loader/base/array.h"
#include "loader/devices.h"
#include "loader/host/host.h"
#include "loader/sections.h"
#include "loader/transport.h"
#include "support/fail.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct lendable {
    char name[SPK_NAME_CAPACITY];
    bool has_section;
    uint64_t limit;
    uint64_t used; /* by all of its clients */
} lendable;

struct spk_worker {
    spk_reporter reporter;
    spk_services services;
    spk_settings *settings; /* a copy of those that concern devices */
    spk_model *model;
    spk_piece_cache *cache;
    bool drops_pages; /* of both: see spk_device_is_unified */
    const spk_serve_extension *serve;
    spk_server *server;
    pthread_mutex_t admitting;
    pthread_mutex_t counting;
    size_t count;
    lendable devices[SPK_DEVICE_LIMIT];
};

typedef struct loan {
    spk_loan public; /* first */
    spk_worker *worker;
    lendable *source;
    const spk_services *client;
    spk_reporter reporter;
    spk_open_device *device;
} loan;

static void log_here(void *context, uint32_t level, const char *line) {
    const spk_worker *self = context;
    spk_report(&self->reporter, level, "%s", line);
}

static void log_at_both_ends(void *context, uint32_t level, const char *line) {
    const loan *self = context;
    self->client->log(self->client->context, level, line);
    log_here(self->worker, level == SPK_LOG_NOTICE ? SPK_LOG_DEBUG : level, line);
}

static spk_status find_device(spk_worker *self, const char *name, lendable **source,
                              spk_error *error) {
    for (*source = self->devices; *source < self->devices + self->count; ++*source) {
        if (!*name || strcasecmp(name, (*source)->name) == 0) {
            return SPK_OK;
        }
    }
    spk_error_set(error, SPK_ERROR_SETTINGS, "there is no device %.200s. Ask for one of:", name);
    for (size_t i = 0; i < self->count; i++) {
        spk_error_append(error, " %s%s", self->devices[i].name, i + 1 < self->count ? "," : ".");
    }
    return SPK_ERROR_SETTINGS;
}

static spk_status lend(void *context, const char *name, const spk_services *client,
                       spk_loan **result, spk_error *error) {
    spk_worker *self = context;
    lendable *source = NULL;
    SPK_TRY(find_device(self, name, &source, error));
    loan *made = malloc(sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a client");
    }
    *made = (loan){.worker = self,
                   .source = source,
                   .client = client,
                   .reporter = {.context = made, .log = log_at_both_ends}};
    pthread_mutex_lock(&self->admitting);
    spk_status status = spk_section_open(self->settings, source->has_section ? source->name : NULL,
                                         &made->reporter, &made->device, error);
    pthread_mutex_unlock(&self->admitting);
    if (status != SPK_OK) {
        free(made);
        return status;
    }
    made->public = (spk_loan){.size = sizeof made->public,
                              .api = &made->device->api,
                              .device = made->device->handle,
                              .plugin = made->device->plugin,
                              .memory_cap = made->device->memory_cap};
    if (self->cache) {
        spk_piece_cache_begin(self->cache);
    }
    *result = &made->public;
    return SPK_OK;
}

static void give_back(spk_loan *public) {
    loan *self = (loan *)public;
    spk_devices_close(self->device, 1);
    free(self);
}

static spk_status describe(spk_loan *public, spk_device_info *info, spk_error *error) {
    const spk_plugin *api = public->api;
    SPK_TRY(api->describe(public->device, info, error));
    info->name[sizeof info->name - 1] = '\0';
    info->pool[sizeof info->pool - 1] = '\0';
    if (strcmp(info->pool, SPK_HOST_POOL) == 0) {
        spk_host_memory("", &info->memory_total, &info->memory_available);
    }
    if (!api->extension || !api->extension(public->device, SPK_EXTENSION_COLLECTIVE)) {
        info->capabilities &= ~(uint32_t)SPK_CAPABILITY_ALL_REDUCE;
    }
    return SPK_OK;
}

static spk_status charge(spk_loan *public, int64_t bytes, spk_error *error) {
    loan *self = (loan *)public;
    lendable *source = self->source;
    pthread_mutex_lock(&self->worker->counting);
    uint64_t used = source->used;
    bool fits = bytes <= 0 || (uint64_t)bytes <= source->limit - used;
    source->used += fits ? (uint64_t)bytes : 0;
    pthread_mutex_unlock(&self->worker->counting);
    return fits ? SPK_OK
                : spk_fail(error, SPK_ERROR_MEMORY,
                           "it takes %s, and the worker's clients hold %s of its %s. Use a smaller "
                           "model or context, or end the other clients.",
                           spk_label_size((uint64_t)bytes).text, spk_label_size(used).text,
                           spk_label_size(source->limit).text);
}

static int32_t find(void *context, const spk_offer *offer, void *data) {
    const spk_worker *self = context;
    return (self->model && spk_origin_read(&self->model->source.archive, offer, data)) ||
           (self->cache && spk_piece_cache_find(self->cache, offer, data));
}

static void keep(void *context, const void *data, uint64_t length) {
    const spk_worker *self = context;
    spk_piece_cache_keep(self->cache, data, length);
}

static void settle(void *context) {
    const spk_worker *self = context;
    if (self->model && self->drops_pages) {
        spk_archive_drop_pages(&self->model->source.archive);
    }
}

/* Opens it once, so that a fault shows at the start and not at the first client. */
static spk_status try_device(spk_worker *self, const spk_settings *settings, const char *section,
                             spk_error *error) {
    spk_open_device *device = NULL;
    SPK_TRY(spk_section_open(settings, section, &self->reporter, &device, error));
    lendable *added = &self->devices[self->count++];
    snprintf(added->name, sizeof added->name, "%s", device->name);
    added->has_section = section != NULL;
    added->limit = device->memory_cap          ? device->memory_cap
                   : device->info.memory_total ? device->info.memory_total
                                               : INT64_MAX;
    self->drops_pages |= spk_device_is_unified(device);
    spk_report(&self->reporter, SPK_LOG_NOTICE, "Lending %s: %s, with up to %s.", device->name,
               device->info.name, spk_label_size(added->limit).text);
    spk_devices_close(device, 1);
    return SPK_OK;
}

/* Both machines may have one file, so the sections that point at workers are passed over. */
static spk_status list_devices(spk_worker *self, const spk_settings *settings, spk_error *error) {
    spk_sections sections = {0};
    if (!spk_settings_has(settings, "plugins.use")) {
        SPK_TRY(spk_sections_read(settings, &sections, error));
    }
    for (size_t i = 0; i < sections.count; i++) {
        if (!spk_section_find(settings, sections.items[i].name, "address")) {
            SPK_TRY(try_device(self, settings, sections.items[i].name, error));
        }
    }
    if (self->count == 0) {
        SPK_TRY(try_device(self, settings, NULL, error));
    }
    SPK_TRY(spk_settings_create(&self->settings, error));
    size_t cursor = 0;
    for (const spk_setting *each; (each = spk_settings_next(settings, &cursor));) {
        const char *key = spk_key_of_device(each->key);
        if (key ? !spk_section_is_overruled(settings, each)
                : strncmp(each->key, "plugins.", strlen("plugins.")) == 0) {
            SPK_TRY(spk_settings_set(self->settings, each->key, each->value, error));
        }
    }
    return SPK_OK;
}

static spk_status open_stores(spk_worker *self, const spk_settings *settings, spk_error *error) {
    const char *model = spk_settings_text(settings, "model.path");
    if (model) {
        spk_model_options options = {.offline = spk_settings_switch(settings, "model.offline")};
        SPK_TRY(spk_model_open(model, &options, &self->reporter, &self->model, error));
    }
    uint64_t limit = (uint64_t)spk_settings_integer(settings, "worker.cache");
    return limit ? spk_piece_cache_open(spk_settings_text(settings, "worker.cache_path"), limit,
                                        self->drops_pages, &self->reporter, &self->cache, error)
                 : SPK_OK;
}

static spk_status start(spk_worker *self, const spk_settings *settings, spk_error *error) {
    spk_word transport;
    const char *address =
        spk_transport_split(spk_settings_text(settings, "worker.listen"), &transport);
    SPK_TRY(spk_transport_load(settings, &self->reporter, &transport, &self->serve, error));
    SPK_TRY(list_devices(self, settings, error));
    SPK_TRY(open_stores(self, settings, error));
    spk_serve_request request = {.size = sizeof request,
                                 .address = address,
                                 .key_file = spk_settings_text(settings, "worker.key_file"),
                                 .services = &self->services,
                                 .context = self,
                                 .lend = lend,
                                 .give_back = give_back,
                                 .describe = describe,
                                 .charge = charge,
                                 .find = self->model || self->cache ? find : NULL,
                                 .keep = self->cache ? keep : NULL,
                                 .settle = settle,
                                 .allows_plaintext =
                                     !spk_settings_switch(settings, "worker.encrypt")};
    spk_server *server = NULL;
    spk_status status = self->serve->start(&request, &server, error);
    if (status != SPK_OK) {
        spk_library_mend_error(status, error);
        return status;
    }
    self->server = server;
    spk_report(&self->reporter, SPK_LOG_NOTICE, "Listening on %s through %s, %s.",
               spk_worker_address(self), transport.text,
               request.key_file ? "for clients that have the key" : "for this machine alone");
    return SPK_OK;
}

static uint64_t read_clock(void *context) {
    (void)context;
    return spk_clock();
}

spk_status spk_worker_start(const spk_settings *settings, const spk_callbacks *callbacks,
                            spk_worker **worker, spk_error *error) {
    spk_worker *self = calloc(1, sizeof *self);
    if (!self) {
        return spk_fail_memory(error, "the worker");
    }
    self->reporter = spk_callbacks_reporter(callbacks);
    self->services = (spk_services){sizeof self->services, 0, self, log_here, read_clock};
    pthread_mutex_init(&self->admitting, NULL);
    pthread_mutex_init(&self->counting, NULL);
    spk_status status = start(self, settings, error);
    if (status != SPK_OK) {
        spk_worker_stop(self);
        return status;
    }
    *worker = self;
    return SPK_OK;
}

const char *spk_worker_address(const spk_worker *worker) {
    return worker->serve->address(worker->server);
}

void spk_worker_stop(spk_worker *worker) {
    if (!worker) {
        return;
    }
    if (worker->server) {
        worker->serve->stop(worker->server);
    }
    spk_piece_cache_close(worker->cache);
    spk_model_close(worker->model);
    spk_settings_destroy(worker->settings);
    pthread_mutex_destroy(&worker->admitting);
    pthread_mutex_destroy(&worker->counting);
    free(worker);
}
