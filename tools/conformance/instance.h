/* A trial on one device: its buffers and its plans. */
#ifndef SPK_CONFORMANCE_INSTANCE_H
#define SPK_CONFORMANCE_INSTANCE_H

#include "loader/devices.h"
#include "tools/conformance/peer.h"
#include "tools/conformance/trial.h"

/* Some of a trial's nodes, with a list of just their tensors. */
typedef struct spk_trial_graph {
    spk_graph graph;
    spk_tensor tensors[SPK_TRIAL_OPERANDS];
    spk_node nodes[SPK_TRIAL_NODES];
    const spk_tensor *tensor_list[SPK_TRIAL_OPERANDS];
    const spk_node *node_list[SPK_TRIAL_NODES];
} spk_trial_graph;

typedef struct spk_instance {
    const spk_trial *trial;
    const spk_open_device *device;
    spk_tensor tensors[SPK_TRIAL_OPERANDS]; /* by operand, with this device's buffers */
    struct {
        void *start;
        size_t length;
    } mappings[SPK_TRIAL_OPERANDS];
    spk_plan *plans[2];
    spk_peer peer;   /* open if the trial has reductions */
    uint64_t ticket; /* the latest; valid if `submitted` */
    bool submitted;
    spk_trial_graph graph; /* room to work in */
} spk_instance;

/* The reference keeps borrowed weights resident, and shows its router's logits. */
void spk_instance_init(spk_instance *instance, const spk_trial *trial,
                       const spk_open_device *device, bool is_reference);
void spk_instance_free(spk_instance *instance);

/* Fills `instance->graph` with the nodes from `first` to before `end`. */
spk_trial_graph *spk_instance_graph(spk_instance *instance, uint32_t first, uint32_t end);

/* SPK_ERROR_UNSUPPORTED if the device declines any of the trial. */
spk_status spk_instance_ask(spk_instance *instance, spk_error *error);

/* Gives an operand its buffer. `data` is a weight's content, and NULL for any other. */
spk_status spk_instance_place(spk_instance *instance, const spk_operand *operand, const void *data,
                              spk_error *error);
spk_status spk_instance_compile(spk_instance *instance, spk_error *error);

/* Submits each plan: the writes go with the first, and the reads with the last. */
spk_status spk_instance_submit(spk_instance *instance, const spk_submit *submit, spk_error *error);
spk_status spk_instance_wait(spk_instance *instance, spk_error *error);

#endif
