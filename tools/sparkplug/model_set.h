/* Several models under one memory budget. Each is promised the least that it can run in before any
 * of them loads, and what is left over is dealt out as they load. One thread at a time uses it. */
#ifndef SPK_TOOLS_MODEL_SET_H
#define SPK_TOOLS_MODEL_SET_H

#include "core/generate/engine.h"
#include "loader/settings/models.h"

/* A limit on memory: a pool's, or the cap of a device. */
typedef struct memory_account {
    char name[SPK_NAME_CAPACITY];
    bool is_device;
    uint64_t room; /* before any model loaded; 0 for a device without a cap */
    uint64_t taken[SPK_MAX_MODELS];
} memory_account;

typedef struct set_member {
    const char *name; /* these two are the caller's */
    const spk_settings *settings;
    uint32_t task;
    uint64_t least_bytes;
    bool can_grow; /* it has a use for spare memory */
    bool has_opened;
} set_member;

/* Zero it, and fill in the members' names and settings. */
typedef struct model_set {
    set_member members[SPK_MAX_MODELS];
    size_t count;
    size_t order[SPK_MAX_MODELS]; /* in which to open them: the smallest first */
    memory_account *accounts;
    size_t account_count;
    size_t account_capacity;
} model_set;

/* Loads no weight. SPK_ERROR_MEMORY if the models do not fit together. */
spk_status model_set_plan(model_set *set, const spk_reporter *reporter,
                          const spk_engine_extras *extras, spk_error *error);
/* Then spk_engine_open_with, in a member's share of the memory. It may be repeated after a loss. */
spk_status model_set_open(model_set *set, size_t member, const spk_reporter *reporter,
                          const spk_engine_extras *extras, spk_engine **engine, spk_error *error);
bool model_set_share_device(const model_set *set, size_t one, size_t other);
void model_set_free(model_set *set);

#endif
