/* An engine's parts, for the core and for the tools that measure and check it. */
#ifndef SPK_CORE_ENGINE_H
#define SPK_CORE_ENGINE_H

#include "core/cache/pages.h"
#include "core/families/open.h"
#include "core/generate/defaults.h"
#include "core/generate/disk_tier.h"
#include "core/generate/sampler.h"
#include "core/generate/speculation.h"
#include "core/generate/vision.h"
#include "core/place/planner.h"
#include "core/schedule/schedule.h"
#include "core/sparkplug.h"
#include "core/text/chat/chat.h"
#include "core/text/grammar/token_trie.h"

#include <stdatomic.h>

#define SPK_MAX_PARALLEL 256U
#define SPK_CHUNK_HALVINGS 3U
#define SPK_MAX_STOPS 64

/* The streams whose chunks share a step, in the order of its rows. */
typedef struct spk_pieces {
    spk_stream *streams[SPK_MOST_PIECES];
    uint32_t count;
} spk_pieces;

/* The likeliest tokens that their masks allow, for some streams of a step. */
typedef struct spk_masked_results {
    int32_t ids[SPK_MAX_PARALLEL][SPK_MAX_CANDIDATES];
    float logits[SPK_MAX_PARALLEL][SPK_MAX_CANDIDATES];
    float log_sums[SPK_MAX_PARALLEL];
} spk_masked_results;

/* An engine's owner may take the tokens of one step while the device runs the next. The function
 * is called early in each step, and again after a prompt has given a token. It may read any stream,
 * and close those that have ended. */
typedef struct spk_collector {
    void (*collect)(void *context); /* or NULL */
    void *context;
    bool is_due;
    bool has_news; /* since this batch began */
} spk_collector;

/* The latest slice of a prompt. */
typedef struct spk_slice_timing {
    spk_party party;
    uint64_t began_at;
    uint64_t took; /* the latest that has ended */
} spk_slice_timing;

struct spk_engine {
    spk_reporter reporter;
    spk_model *model;
    spk_tokenizer *tokenizer; /* NULL, like the chat format, if the files have none */
    spk_chat_format *chat;
    spk_token_trie *_Atomic token_trie; /* NULL until a constraint needs it */
    spk_speculation speculation;
    spk_vision vision;
    spk_request defaults;
    spk_unasked unasked;
    spk_token_list suppressed;

    spk_device_set devices;
    spk_planning planning;
    const char *device_names[SPK_MAX_DEVICES]; /* of those that hold a part */
    size_t device_count;
    spk_network networks[SPK_NETWORKS];
    size_t network_count;
    spk_budget budget;
    spk_headroom headroom;
    spk_weight_store weight_store;
    spk_runner runners[SPK_NETWORKS];

    uint32_t pool;                            /* tokens that all streams share */
    uint32_t context;                         /* of which one may take so many */
    uint32_t chunk;                           /* prompts are cut at its multiples */
    uint32_t halved_from[SPK_CHUNK_HALVINGS]; /* the positions from which it halves; or 0 */
    uint32_t ring; /* recurrent states for each slot; the snapshots' come after them all */
    uint32_t snapshots;
    uint32_t scored_rows; /* the most in a chunk whose logits are wanted, with or without drafts */
    uint32_t window;      /* the widest of the sliding layers; 0 without any */
    bool prefix_cache;
    spk_pages pages;
    spk_disk_tier tier;
    spk_stream *streams; /* oldest first */
    spk_stream *slots[SPK_MAX_PARALLEL];
    uint32_t parallel;
    spk_pieces tracks[SPK_TRACKS]; /* the steps that stand between two slices */
    spk_shares shares;
    spk_slice_timing slice;
    spk_collector collector;
    spk_whole_row row;
    spk_masked_results masked;
};

/* What the measuring tools need beyond the settings. */
typedef struct spk_engine_extras {
    uint32_t outputs;     /* rows of logits that one prompt chunk may give */
    uint32_t context;     /* used if the settings give none */
    uint32_t former_pool; /* of an earlier load: taken again if it fits at all */
    bool drafts;          /* leave room for SPK_MAX_DRAFT drafts, whatever the settings say */
    bool plain;           /* no drafts, unless a setting asks for them */
    bool wide_inputs;     /* no device may round a matmul's inputs to four bits */
    bool trace;           /* see spk_program_compile */
    bool plan_only; /* stop before loading, whether or not the model fits; no stream can open */
    const char *const *hosts; /* with that: machines to plan for, instead of the devices */
    size_t host_count;
    atomic_bool *devices_opened; /* if not NULL, set once they have been */
    bool least;                  /* with plan_only: take no memory that nobody asked for */
    /* If not NULL, it may lower the open devices' memory before anything is planned. */
    spk_status (*limit_devices)(void *context, spk_device_set *devices, spk_error *error);
    void *context_of_limit;
} spk_engine_extras;

spk_status spk_engine_open_with(const spk_settings *settings, const spk_reporter *reporter,
                                const spk_engine_extras *extras, spk_engine **engine,
                                spk_error *error);

/* spk_tokenize, into an empty list, which may have a limit. */
spk_status spk_engine_encode(const spk_engine *engine, const char *text, size_t length,
                             uint32_t flags, spk_token_list *list, spk_error *error);

/* The stages of opening. The first decides how to draft, and opens a draft model. */
spk_status spk_speculation_open(spk_engine *engine, const spk_settings *settings,
                                const spk_engine_extras *extras, spk_error *error);
/* Whether the model or its draft model keeps recurrent state. */
bool spk_engine_is_recurrent(const spk_engine *engine);
/* Whether each draft then takes a whole state, because a device cannot replay drafts. */
bool spk_engine_drafts_take_states(const spk_engine *engine);
/* Sizes the context, and builds and places the networks. It loads no weight. */
spk_status spk_engine_fit(spk_engine *engine, const spk_settings *settings,
                          const spk_engine_extras *extras, spk_error *error);
/* SPK_ERROR_MEMORY, with what would fit, if what that chose does not. */
spk_status spk_engine_check_fit(const spk_engine *engine, spk_error *error);

#endif
