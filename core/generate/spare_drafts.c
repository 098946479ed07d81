/* Drafts that nobody asked for take only the memory that is left over. */
#include "core/generate/fit.h"

#include "core/generate/mapped_experts.h"
#include "core/graph/shard.h"
#include "loader/base/array.h"
#include "support/fail.h"

#define FEW_DRAFTS 3U
/* What is spare beside mapped experts is their cache. */
#define SHARE_BESIDE_MAPPED 0.25

typedef struct choice {
    bool has_network;
    uint32_t most;
} choice;

static double spare_bytes(const spk_engine *engine) {
    return (double)engine->headroom.room - (double)spk_usage_total(&engine->headroom.usage);
}

static spk_status arrange_drafts(spk_engine *engine, const spk_workload *workload,
                                 spk_error *error) {
    SPK_TRY(spk_engine_arrange(engine, workload, error));
    const spk_network *target = &engine->networks[SPK_TARGET];
    uint64_t sum = (uint64_t)target->capacity.tokens * spk_network_widest_sum(target);
    SPK_TRY(target->ranks ? spk_device_set_join(&engine->devices, sum, error) : SPK_OK);
    return spk_engine_check_borrowable(engine, error);
}

/* An MTP block would keep a layer split's prompt from running as a pipeline. */
static bool may_have_network(const spk_engine *engine) {
    return engine->speculation.source == SPK_DRAFT_MTP &&
           engine->planning.options[engine->planning.chosen].placement.split != SPK_SPLIT_LAYER;
}

static void settle(spk_engine *engine, choice taken) {
    spk_speculation *speculation = &engine->speculation;
    if (speculation->source == SPK_DRAFT_MTP && !taken.has_network) {
        spk_report(&engine->reporter, SPK_LOG_NOTICE,
                   "The MTP block does not draft, as %s. --draft auto turns it on.",
                   may_have_network(engine) ? "there is no room to spare for it"
                                            : "it would slow a layer split's prompts");
    } else if (taken.most == 0) {
        spk_report(&engine->reporter, SPK_LOG_NOTICE,
                   "Nothing is drafted, as there is no room to spare. --draft auto makes room.");
    }
    speculation->most = taken.most;
    speculation->looks_up = taken.most > 0;
    if (!taken.has_network) {
        speculation->source = taken.most > 0 ? SPK_DRAFT_NGRAM : SPK_DRAFT_NONE;
    }
}

spk_status spk_engine_add_spare_drafts(spk_engine *engine, const spk_engine_extras *extras,
                                       const spk_workload *plain, spk_error *error) {
    uint32_t most = engine->speculation.most;
    const choice choices[] = {{true, most}, {true, FEW_DRAFTS}, {false, most}, {false, FEW_DRAFTS}};
    double kept =
        plain->capacity.borrow_experts ? (1 - SHARE_BESIDE_MAPPED) * spare_bytes(engine) : 0;
    spk_workload workload = *plain;
    for (size_t i = may_have_network(engine) ? 0 : 2; i < SPK_COUNT(choices); i++) {
        spk_engine_plan_drafts(engine, extras, choices[i].most, choices[i].has_network, &workload);
        spk_status status = arrange_drafts(engine, &workload, error);
        if (status == SPK_OK && engine->headroom.caches >= 1 && spare_bytes(engine) >= kept) {
            settle(engine, choices[i]);
            return SPK_OK;
        }
        SPK_TRY(status == SPK_ERROR_UNSUPPORTED ? SPK_OK : status);
    }
    settle(engine, (choice){0});
    spk_engine_plan_drafts(engine, extras, 0, false, &workload);
    return spk_engine_arrange(engine, &workload, error);
}
