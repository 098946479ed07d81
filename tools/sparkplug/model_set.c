/* The accounts of a set of models. The system's own figure of free memory would not do: it knows of
 * no model that has yet to load, and of no cache page that has yet to be touched. */
#include "tools/sparkplug/model_set.h"

#include "core/generate/pooled.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct opening {
    model_set *set;
    size_t member;
    bool is_least;
} opening;

/* NULL if memory runs out. */
static memory_account *find_account(model_set *set, const spk_open_device *device, bool is_device) {
    const char *name = is_device ? device->name : device->info.pool;
    for (size_t i = 0; i < set->account_count; i++) {
        if (set->accounts[i].is_device == is_device && strcmp(set->accounts[i].name, name) == 0) {
            return &set->accounts[i];
        }
    }
    if (!SPK_RESERVE(set->accounts, set->account_capacity, set->account_count + 1)) {
        return NULL;
    }
    memory_account *added = &set->accounts[set->account_count++];
    *added = (memory_account){.is_device = is_device,
                              .room = is_device ? device->memory_cap : spk_pool_room(device)};
    snprintf(added->name, sizeof added->name, "%s", name);
    return added;
}

static uint64_t less(uint64_t from, uint64_t taken) {
    return from - SPK_MIN(from, taken);
}

/* What it was promised, and an equal part of the spare memory with those that have yet to open.
 * Other programs may have taken some since, so that only `room_now` is there. */
static uint64_t share_of(const opening *state, const memory_account *account, uint64_t room_now) {
    const model_set *set = state->set;
    uint64_t others = 0;
    uint64_t promised = 0;
    uint64_t sharers = 1;
    for (size_t i = 0; i < set->count; i++) {
        if (i != state->member && account->taken[i] > 0) {
            bool waits = !set->members[i].has_opened;
            others += account->taken[i];
            promised += waits ? account->taken[i] : 0;
            sharers += waits && set->members[i].can_grow && !state->is_least;
        }
    }
    uint64_t room = SPK_MIN(less(account->room, others), less(room_now, promised));
    uint64_t own = SPK_MIN(account->taken[state->member], room);
    return own + (room - own) / sharers;
}

static spk_status limit_devices(void *context, spk_device_set *devices, spk_error *error) {
    const opening *state = context;
    for (size_t d = 0; d < devices->count; d++) {
        spk_open_device *device = devices->all[d];
        const memory_account *pool = find_account(state->set, device, false);
        if (pool) {
            spk_pool_set_room(device, share_of(state, pool, spk_pool_room(device)));
        }
        const memory_account *cap = find_account(state->set, device, true);
        if (!pool || !cap) {
            return spk_fail_memory(error, "the memory plan");
        }
        if (cap->room > 0) {
            device->memory_cap = SPK_MAX(share_of(state, cap, cap->room), 1);
        }
    }
    return SPK_OK;
}

static spk_status charge(const opening *state, const spk_engine *engine, spk_error *error) {
    model_set *set = state->set;
    for (size_t i = 0; i < set->account_count; i++) {
        set->accounts[i].taken[state->member] = 0;
    }
    for (size_t i = 0; i < 2 * engine->devices.count; i++) {
        memory_account *account = find_account(set, engine->devices.all[i / 2], i % 2);
        if (!account) {
            return spk_fail_memory(error, "the memory plan");
        }
        account->taken[state->member] += spk_usage_total(&engine->budget.devices[i / 2]);
    }
    return SPK_OK;
}

static spk_status open_member(opening state, const spk_reporter *reporter, spk_engine_extras extras,
                              spk_engine **engine, spk_error *error) {
    const set_member *member = &state.set->members[state.member];
    extras.least = state.is_least;
    extras.plan_only |= state.is_least;
    extras.limit_devices = limit_devices;
    extras.context_of_limit = &state;
    if (extras.devices_opened) {
        *extras.devices_opened = false;
    }
    spk_engine *opened = NULL;
    spk_status status = spk_engine_open_with(member->settings, reporter, &extras, &opened, error);
    status = status == SPK_OK ? charge(&state, opened, error) : status;
    if (status != SPK_OK) {
        spk_engine_close(opened);
        spk_error_prefix(error, "model %s: ", member->name);
        return status;
    }
    *engine = opened;
    return SPK_OK;
}

static spk_status plan_least(model_set *set, size_t index, const spk_reporter *reporter,
                             const spk_engine_extras *extras, spk_error *misfit, spk_error *error) {
    spk_engine *engine = NULL;
    SPK_TRY(open_member((opening){set, index, true}, reporter, *extras, &engine, error));
    set_member *member = &set->members[index];
    member->task = spk_engine_task(engine);
    member->can_grow = !engine->model->pooling.is_encoder;
    member->least_bytes = 0;
    for (size_t d = 0; d < engine->devices.count; d++) {
        member->least_bytes += spk_usage_total(&engine->budget.devices[d]);
    }
    misfit->status = spk_engine_check_fit(engine, misfit);
    spk_engine_close(engine);
    return SPK_OK;
}

static spk_status refuse(const model_set *set, size_t blamed, const spk_error *misfit,
                         spk_error *error) {
    spk_error_set(error, SPK_ERROR_MEMORY, "the models do not fit together. At the least,");
    for (size_t i = 0; i < set->count; i++) {
        spk_error_append(error, " %s%s %s%s", set->members[i].name, i ? "" : " needs",
                         spk_label_size(set->members[i].least_bytes).text,
                         i + 1 < set->count ? "," : ".");
    }
    spk_error_append(error, " Leave one out, or make room for %s. Beside the others, %s",
                     set->members[blamed].name, misfit->message);
    return SPK_ERROR_MEMORY;
}

static int compare_sizes(const void *left, const void *right, void *context) {
    const set_member *members = context;
    size_t x = *(const size_t *)left;
    size_t y = *(const size_t *)right;
    uint64_t a = members[x].least_bytes;
    uint64_t b = members[y].least_bytes;
    return a != b ? (a > b) - (a < b) : (x > y) - (x < y);
}

/* In the first round a model knows only of those before it. In the second it may make way for the
 * later ones, by a shorter context, another placement or mapped experts. */
spk_status model_set_plan(model_set *set, const spk_reporter *reporter,
                          const spk_engine_extras *extras, spk_error *error) {
    set->account_count = 0;
    spk_error worst = {0};
    size_t blamed = 0;
    for (int round = 0; round == 0 || (round == 1 && worst.status != SPK_OK); round++) {
        worst.status = SPK_OK;
        for (size_t i = 0; i < set->count; i++) {
            size_t index = round == 0 ? i : set->order[set->count - 1 - i];
            spk_error misfit = {0};
            SPK_TRY(plan_least(set, index, reporter, extras, &misfit, error));
            if (misfit.status != SPK_OK && worst.status == SPK_OK) {
                worst = misfit;
                blamed = index;
            }
        }
        for (size_t i = 0; i < set->count; i++) {
            set->order[i] = i;
        }
        qsort_r(set->order, set->count, sizeof *set->order, compare_sizes, set->members);
    }
    bool overdrawn = false;
    for (size_t a = 0; a < set->account_count; a++) {
        const memory_account *account = &set->accounts[a];
        uint64_t taken = 0;
        for (size_t i = 0; i < set->count; i++) {
            taken += account->taken[i];
        }
        overdrawn |= taken > account->room && (account->room > 0 || !account->is_device);
    }
    return overdrawn && worst.status != SPK_OK ? refuse(set, blamed, &worst, error) : SPK_OK;
}

spk_status model_set_open(model_set *set, size_t member, const spk_reporter *reporter,
                          const spk_engine_extras *extras, spk_engine **engine, spk_error *error) {
    SPK_TRY(open_member((opening){set, member, false}, reporter, *extras, engine, error));
    set->members[member].has_opened = true;
    return SPK_OK;
}

bool model_set_share_device(const model_set *set, size_t one, size_t other) {
    for (size_t i = 0; i < set->account_count; i++) {
        const memory_account *account = &set->accounts[i];
        if (account->is_device && account->taken[one] > 0 && account->taken[other] > 0) {
            return true;
        }
    }
    return false;
}

void model_set_free(model_set *set) {
    free(set->accounts);
}
