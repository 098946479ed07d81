/* Forms a group and runs its steps. Remote ranks take their submits first, without waiting. The
 * first local rank runs on the caller's thread, and each further one on a thread of its own. */
#include "core/devices/group.h"

#include "core/devices/device.h"
#include "core/devices/group_local.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/thread.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define LEAST_CAPACITY 1024U

typedef struct member {
    spk_group *group;
    spk_open_device *device;
    const spk_remote_extension *remote;
    const spk_collective_extension *collective; /* of a local rank */
    spk_remote_info info;
    uint64_t handle; /* of a remote rank that has entered */
    bool has_thread;
    pthread_t thread;
    spk_signal started;
    spk_signal finished;
    spk_plan *plan; /* the step; to a thread, NULL is the call to stop */
    const spk_submit *submit;
    uint64_t ticket;
    spk_status status;
    spk_error error;
} member;

struct spk_group {
    spk_group_request request;
    member members[SPK_MAX_RANKS];
    spk_exchange *exchanges[SPK_MAX_RANKS];
    spk_local_ranks *local;               /* what made the exchanges: this, */
    const spk_remote_extension *attacher; /* or this */
    spk_error failure;
};

static void start_step(member *rank) {
    const spk_open_device *device = rank->device;
    rank->status =
        device->api.submit(device->handle, rank->plan, rank->submit, &rank->ticket, &rank->error);
}

static void finish_step(member *rank) {
    const spk_open_device *device = rank->device;
    if (rank->status == SPK_OK) {
        rank->status =
            device->api.wait(device->handle, rank->ticket, SPK_WAIT_FOREVER, &rank->error);
    }
}

static void run_local(member *rank) {
    start_step(rank);
    finish_step(rank);
    if (rank->status != SPK_OK) {
        const spk_exchange *exchange = rank->group->exchanges[rank - rank->group->members];
        exchange->cancel(exchange->context);
    }
}

static void *serve_steps(void *argument) {
    member *rank = argument;
    for (uint32_t seen = 0;; seen++) {
        spk_signal_await(&rank->started, seen);
        if (!rank->plan) {
            return NULL;
        }
        run_local(rank);
        spk_signal_raise(&rank->finished);
    }
}

static spk_status start_threads(spk_group *group, spk_error *error) {
    uint32_t locals = 0;
    for (uint32_t i = 0; i < group->request.rank_count; i++) {
        member *rank = &group->members[i];
        if (!rank->remote && locals++ > 0) {
            SPK_TRY(spk_start_thread(&rank->thread, serve_steps, rank, error));
            rank->has_thread = true;
        }
    }
    return SPK_OK;
}

static spk_status add_member(spk_group *group, spk_open_device *device, spk_error *error) {
    spk_contact *contact = &group->request.contacts[group->request.rank_count];
    member *rank = &group->members[group->request.rank_count++];
    rank->group = group;
    rank->device = device;
    rank->remote = spk_device_extension(device, SPK_EXTENSION_REMOTE);
    rank->collective = spk_device_extension(device, SPK_EXTENSION_COLLECTIVE);
    if (!(device->info.capabilities & SPK_CAPABILITY_ALL_REDUCE) ||
        (!rank->remote && !rank->collective)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "device %s cannot be a rank of a tensor split. Use --split layer.",
                        device->name);
    }
    if (rank->remote) {
        rank->info = spk_device_remote_info(device);
        *contact = rank->info.contact;
    } else if (rank->collective->engine) {
        snprintf(rank->info.engine, sizeof rank->info.engine, "%s", rank->collective->engine);
    }
    snprintf(contact->name, sizeof contact->name, "%s", device->name);
    return SPK_OK;
}

/* Between two ranks one direct write is the quickest; an engine pays from three up. It has
 * connections of its own, which would go around a link's encryption. */
static spk_status choose_engine(spk_group *group, const char *collective, spk_error *error) {
    bool is_free = !collective || strcmp(collective, "auto") == 0;
    if (is_free ? group->request.rank_count == 2 : strcmp(collective, "transport") == 0) {
        return SPK_OK;
    }
    const char *wanted = is_free ? group->members[0].info.engine : collective;
    for (uint32_t i = 0; i < group->request.rank_count; i++) {
        const member *rank = &group->members[i];
        if (rank->info.is_encrypted) {
            return is_free ? SPK_OK
                           : spk_fail(error, SPK_ERROR_SETTINGS,
                                      "the link to device %s is encrypted, and %s's traffic cannot "
                                      "be. Set placement.collective to auto, or on a direct cable, "
                                      "encrypt = false for the device and its worker.",
                                      rank->device->name, wanted);
        }
        if (!wanted[0] || strcmp(rank->info.engine, wanted) != 0) {
            return is_free ? SPK_OK
                           : spk_fail(error, SPK_ERROR_SETTINGS,
                                      "device %s cannot reduce through %s. Set "
                                      "placement.collective to auto or transport.",
                                      rank->device->name, wanted);
        }
    }

    group->request.use_engine = 1;
    return SPK_OK;
}

/* A GPU outruns the one core that would encrypt its sums, and leaves the others idle. Each
 * lane has a link to every peer, so larger groups have fewer. */
static uint32_t choose_lanes(const spk_group *group) {
    const spk_group_request *request = &group->request;
    bool are_gpus = true;
    for (uint32_t i = 0; i < request->rank_count; i++) {
        are_gpus = are_gpus && group->members[i].device->info.kind == SPK_DEVICE_GPU;
    }
    static const uint32_t by_ranks[SPK_MAX_RANKS + 1] = {[2] = 4, 2, 1, 1, 1, 1, 1};
    return are_gpus && !request->use_engine ? by_ranks[request->rank_count] : 0;
}

static spk_status join(spk_group *group, spk_error *error) {
    spk_group_request *request = &group->request;
    if (getentropy(request->secret, sizeof request->secret) != 0) {
        return spk_fail(error, SPK_ERROR_IO, "there are no random numbers: %s.", strerror(errno));
    }
    const member *ablest = NULL;
    for (uint32_t i = 0; i < request->rank_count; i++) {
        member *rank = &group->members[i];
        if (!rank->remote) {
            continue;
        }
        spk_status status =
            rank->remote->enter(rank->device->handle, request, i, &rank->handle, error);
        SPK_TRY(spk_device_result(rank->device, status, error));
        if (!ablest || rank->info.contact.transport > ablest->info.contact.transport) {
            ablest = rank;
            group->attacher = rank->remote;
        }
    }
    const spk_remote_extension *attacher = group->attacher;
    if (!ablest || !attacher) {
        return spk_local_ranks_create(request->rank_count, request->capacity, request->use_engine,
                                      group->exchanges, &group->local, error);
    }
    for (uint32_t i = 0; i < request->rank_count; i++) {
        const member *rank = &group->members[i];
        if (rank->remote) {
            spk_status status = rank->remote->connect(rank->device->handle, rank->handle, error);
            SPK_TRY(spk_device_result(rank->device, status, error));
        }
    }
    return attacher->attach(ablest->device->handle, request, group->exchanges, error);
}

static spk_status form(spk_group *group, spk_open_device *const *devices, uint32_t count,
                       const char *collective, spk_error *error) {
    for (uint32_t i = 0; i < count; i++) {
        SPK_TRY(add_member(group, devices[i], error));
    }
    SPK_TRY(choose_engine(group, collective, error));
    group->request.lanes = choose_lanes(group);
    SPK_TRY(join(group, error));
    return start_threads(group, error);
}

spk_status spk_group_open(spk_open_device *const *devices, uint32_t count, uint64_t most_floats,
                          const char *collective, spk_group **group, spk_error *error) {
    *group = NULL;
    if (count < 2 || count > SPK_MAX_RANKS) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "a tensor split takes 2 to %d devices, not %u. Use --split layer.",
                        SPK_MAX_RANKS, count);
    }
    spk_group *made = calloc(1, sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a group of devices");
    }
    made->request.size = sizeof made->request;
    made->request.capacity = SPK_MAX(most_floats, LEAST_CAPACITY);
    spk_status status = form(made, devices, count, collective, error);
    if (status != SPK_OK) {
        spk_group_close(made);
        return status;
    }
    *group = made;
    return SPK_OK;
}

void spk_group_close(spk_group *group) {
    if (!group) {
        return;
    }
    for (uint32_t i = 0; i < group->request.rank_count; i++) {
        member *rank = &group->members[i];
        if (rank->has_thread) {
            rank->plan = NULL;
            spk_signal_raise(&rank->started);
            pthread_join(rank->thread, NULL);
        }
        if (rank->handle) {
            rank->remote->leave(rank->device->handle, rank->handle);
        }
        if (group->attacher && group->exchanges[i]) {
            group->attacher->detach(group->exchanges[i]);
        }
    }
    spk_local_ranks_destroy(group->local);
    free(group);
}

uint32_t spk_group_size(const spk_group *group) {
    return group->request.rank_count;
}

spk_open_device *spk_group_device(const spk_group *group, uint32_t rank) {
    return group->members[rank].device;
}

uint64_t spk_group_capacity(const spk_group *group) {
    return group->request.capacity;
}

spk_status spk_group_compile(spk_group *group, uint32_t rank, const spk_graph *graph,
                             spk_plan **plan, spk_error *error) {
    const member *self = &group->members[rank];
    spk_device *handle = self->device->handle;
    spk_status status =
        self->remote
            ? self->remote->compile(handle, self->handle, graph, plan, error)
            : self->collective->compile(handle, graph, group->exchanges[rank], plan, error);
    return spk_device_result(self->device, status, error);
}

static void cancel_all(spk_group *group) {
    for (uint32_t i = 0; i < group->request.rank_count; i++) {
        const member *rank = &group->members[i];
        if (rank->remote) {
            rank->remote->cancel(rank->device->handle, rank->handle);
        } else {
            group->exchanges[i]->cancel(group->exchanges[i]->context);
        }
    }
}

/* A rank that was cancelled is only a witness. */
static spk_status find_failure(spk_group *group, spk_error *error) {
    const member *failed = NULL;
    for (uint32_t i = 0; i < group->request.rank_count; i++) {
        const member *rank = &group->members[i];
        if (rank->status != SPK_OK && (!failed || (failed->status == SPK_ERROR_CANCELLED &&
                                                   rank->status != SPK_ERROR_CANCELLED))) {
            failed = rank;
        }
    }
    if (!failed) {
        return SPK_OK;
    }
    group->failure = failed->error;
    /* To the library's caller, "cancelled" would mean by itself. */
    group->failure.status =
        failed->status == SPK_ERROR_CANCELLED ? SPK_ERROR_DEVICE : failed->status;
    spk_device_result(failed->device, failed->status, &group->failure);
    *error = group->failure;
    return error->status;
}

spk_status spk_group_run(spk_group *group, spk_plan *const *plans, const spk_submit *submits,
                         spk_error *error) {
    if (group->failure.status != SPK_OK) {
        *error = group->failure;
        return error->status;
    }
    member *end = group->members + group->request.rank_count;
    member *own = NULL;
    bool refused = false;
    for (member *rank = group->members; rank < end; rank++) {
        rank->plan = plans[rank - group->members];
        rank->submit = &submits[rank - group->members];
        if (rank->remote) {
            start_step(rank);
            refused |= rank->status != SPK_OK;
        } else if (rank->has_thread) {
            spk_signal_raise(&rank->started);
        } else {
            own = rank;
        }
    }
    if (refused) {
        cancel_all(group);
    }
    if (own) {
        run_local(own);
    }
    for (member *rank = group->members; rank < end; rank++) {
        if (rank->remote) {
            finish_step(rank);
        } else if (rank->has_thread) {
            spk_signal_await(&rank->finished, atomic_load(&rank->started.value) - 1);
        }
        if (rank->status != SPK_OK) {
            cancel_all(group);
        }
    }
    return find_failure(group, error);
}
