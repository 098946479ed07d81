/* The conformance suite: holds an open device to the reference plugin, and to the contract. */
#ifndef SPK_CONFORMANCE_H
#define SPK_CONFORMANCE_H

#include "loader/devices.h"

#include <stdbool.h>

#define SPK_REFERENCE_PLUGIN "cpu-generic"

typedef enum spk_case_outcome {
    SPK_CASE_PASSED,
    SPK_CASE_DECLINED, /* the device does not offer what the case needs, which is no fault */
    SPK_CASE_FAILED,
} spk_case_outcome;

typedef struct spk_case_result {
    const char *name; /* "matmul/Q4_K/2" */
    spk_case_outcome outcome;
    /* The shapes. For a failure also the step and the first wrong element; for a declined case,
     * the device's reason. */
    const char *detail;
    double closeness; /* the greatest error seen, as a share of its tolerance */
    const spk_node *nodes;
    uint32_t node_count;
} spk_case_result;

/* A zeroed struct asks for a quick, silent run of every case. */
typedef struct spk_conformance_options {
    bool thorough; /* more shapes, real models' widths, longer contexts */
    uint64_t seed; /* a case's shapes and data follow from this, `thorough` and its name alone */
    /* Patterns with commas between them, in any letter case. A case runs if one matches whole parts
     * of its name: "matmul", "q4_k", "attention/i8,layer", "iq*". NULL runs all. */
    const char *filter;
    void (*report)(void *context, const spk_case_result *result); /* after each case; may be NULL */
    void *context;
} spk_conformance_options;

/* Whether such a filter takes this name. */
bool spk_filter_matches(const char *filter, const char *name);

typedef struct spk_conformance_totals {
    uint32_t passed;
    uint32_t declined;
    uint32_t failed;
} spk_conformance_totals;

/* A failed case is counted, and the run goes on: the device conforms if `failed` is 0 and `passed`
 * is not. An error means that the run ended early (the device was lost, memory ran out, or the
 * reference failed), or that the filter matches no case. `reference` is a separately opened device
 * of SPK_REFERENCE_PLUGIN. */
spk_status spk_conformance_run(const spk_open_device *device, const spk_open_device *reference,
                               const spk_conformance_options *options,
                               spk_conformance_totals *totals, spk_error *error);

#endif
