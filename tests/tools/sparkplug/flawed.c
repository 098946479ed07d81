/* The reference plugin with one flaw, which the variable SPK_TEST_FLAW names.
 *
 * Two more variables stand for a machine that has other work. SPK_TEST_BUSY slows the device that
 * was opened as that number, from 1, and SPK_TEST_MEMORY gives it a pool with so many bytes free.
 */
#include "tests/tools/sparkplug/flawed.h"

#include "support/clock.h"
#include "support/fail.h"
#include "support/graph_copy.h"
#include "tests/support/reference_plugin.h"

#include <sparkplug/ext/planes.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

const spk_plugin *reference;
static const spk_device *busy_device;

bool has_flaw(const char *name) {
    const char *chosen = getenv("SPK_TEST_FLAW");
    return chosen && strcmp(chosen, name) == 0;
}

static uint64_t read_variable(const char *name) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : 0;
}

static spk_status open_device(const spk_open_request *request, spk_device **device,
                              spk_error *error) {
    static uint64_t opened;
    SPK_TRY(reference->open(request, device, error));
    busy_device = ++opened == read_variable("SPK_TEST_BUSY") ? *device : busy_device;
    return SPK_OK;
}

static spk_status describe(spk_device *device, spk_device_info *info, spk_error *error) {
    SPK_TRY(reference->describe(device, info, error));
    if (read_variable("SPK_TEST_MEMORY") > 0) {
        info->memory_total = info->memory_available = read_variable("SPK_TEST_MEMORY");
        snprintf(info->pool, sizeof info->pool, "own");
    }
#ifdef INEXACT
    info->capabilities &= ~(uint32_t)SPK_CAPABILITY_ROW_INVARIANT;
#endif
    return SPK_OK;
}

/* `earlier` counts the nodes of the same op before it. */
static void spoil_node(spk_node *node, uint32_t earlier) {
    if (has_flaw("attention") && node->op == SPK_OP_ATTENTION) {
        node->parameters.attention.scale /= 2;
    } else if (has_flaw("gate") && node->op == SPK_OP_GATE && earlier == 1) {
        node->parameters.gate.activation = SPK_ACTIVATION_SIGMOID;
    } else if (has_flaw("rope") && node->op == SPK_OP_ROPE) {
        node->parameters.rope.scale *= 1.2F;
    }
}

static spk_status compile_rank(spk_device *device, const spk_graph *graph,
                               const spk_exchange *exchange, spk_plan **plan, spk_error *error) {
    spk_graph *copy = NULL;
    SPK_TRY(spk_graph_copy(graph, &copy, error));
    uint32_t counts[64] = {0};
    for (uint32_t i = 0; i < copy->node_count; i++) {
        spoil_node((spk_node *)copy->nodes[i], counts[copy->nodes[i]->op % 64]++);
    }
    spk_status status = compile_sequences(device, copy, exchange, plan, error);
    free(copy);
    return status;
}

static spk_status compile(spk_device *device, const spk_graph *graph, spk_plan **plan,
                          spk_error *error) {
    return compile_rank(device, graph, NULL, plan, error);
}

/* It stands for a plugin from before ext/planes.h. */
static const void *extension(spk_device *device, const char *name) {
    if (strcmp(name, SPK_EXTENSION_PLANES) == 0) {
        return NULL;
    }
    static const spk_collective_extension collective = {.size = sizeof collective,
                                                        .compile = compile_rank};
    return strcmp(name, SPK_EXTENSION_COLLECTIVE) == 0 ? &collective
                                                       : reference->extension(device, name);
}

/* The log-sum-exp is the last result that a step reads, and has one float for each output. */
static void round_by_count(const spk_submit *step) {
    const spk_transfer *last = &step->reads[step->read_count - 1];
    if (step->output_count > 1 && last->length == step->output_count * sizeof(float)) {
        *(float *)last->host *= 1.000001F;
    }
}

static spk_status submit(spk_device *device, spk_plan *plan, const spk_submit *step,
                         uint64_t *ticket, spk_error *error) {
    bool generating = step->phase == SPK_PHASE_GENERATION;
    if (has_flaw("lost") && generating && step->length_bound > 40) {
        return spk_fail(error, SPK_ERROR_DEVICE, "it fell off the bus.");
    }
    if (has_flaw("crash") && generating && step->length_bound > 40) {
        signal(SIGSEGV, SIG_DFL); /* a sanitizer would report it */
        raise(SIGSEGV);
    }
    if (has_flaw("stall") && !generating) {
        nanosleep(&(struct timespec){.tv_sec = 3}, NULL);
    }
    if (has_flaw("slow")) {
        nanosleep(&(struct timespec){.tv_nsec = generating ? 5000000 : 150000000}, NULL);
    }
    if (has_flaw("telltale")) {
        fprintf(stderr, "%s %u %u\n", generating ? "generation" : "prompt", step->token_count,
                step->length_bound);
    }
    uint64_t start = spk_clock();
    SPK_TRY(submit_sequences(device, plan, step, ticket, error));
    SPK_TRY(reference->wait(device, *ticket, SPK_WAIT_FOREVER, error));
    if (device == busy_device) {
        uint64_t delay = 4 * (spk_clock() - start);
        nanosleep(&(struct timespec){(time_t)(delay / 1000000000), (long)(delay % 1000000000)},
                  NULL);
    }
    if (has_flaw("variance") && generating && step->read_count > 0) {
        round_by_count(step);
    }
    return SPK_OK;
}

static void replace(spk_plugin *table) {
    table->open = open_device;
    table->describe = describe;
    table->compile = compile;
    table->destroy_plan = destroy_sequences;
    table->submit = submit;
    table->extension = extension;
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    (void)abi_major, (void)abi_minor;
    return wrap_reference_plugin(&reference, replace);
}
