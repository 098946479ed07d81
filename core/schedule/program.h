/* A placed network, compiled: a plan for each run of nodes on one device, and the copies that
 * join them. On one device that is one plan and one submit a step. */
#ifndef SPK_CORE_PROGRAM_H
#define SPK_CORE_PROGRAM_H

#include "core/schedule/residence.h"

/* A value that is copied between a device and the host, before or after a plan runs. */
typedef struct spk_link {
    const spk_value *value;
    spk_buffer *buffer;
    void *host; /* where it waits between devices; NULL for a port, whose memory each step names */
} spk_link;

typedef struct spk_segment {
    spk_open_device *device;
    spk_plan *plan;
    spk_link *writes;
    uint32_t write_count;
    spk_link *reads;
    uint32_t read_count;
    spk_transfer *transfers; /* room for both */
} spk_segment;

/* A zeroed struct is empty. */
typedef struct spk_program {
    spk_arena arena;
    spk_segment *segments;
    size_t segment_count;
    struct spk_holding *holdings; /* the buffers that are its own */
    size_t holding_count;
    size_t holding_capacity;
} spk_program;

/* With `trace`, every node's results are copied to the host, which also keeps plugins from fusing.
 * The network outlives the program. Free it even if this fails. */
spk_status spk_program_compile(spk_program *program, const spk_network *network,
                               const spk_fleet *fleet, spk_residence *residence, bool trace,
                               spk_error *error);
void spk_program_free(spk_program *program);

/* Bytes of a port's tensor, and the host memory that holds them. A length of 0 skips the port. */
typedef struct spk_port_range {
    void *host;
    uint64_t offset;
    uint64_t length;
} spk_port_range;

/* Runs one step to its end. `counts` is a submit without transfers. */
spk_status spk_program_run(spk_program *program, const spk_submit *counts,
                           const spk_port_range ranges[SPK_PORT_COUNT], spk_error *error);
/* Reads more of an output port, after a step. */
spk_status spk_program_fetch(spk_program *program, spk_port port, spk_port_range range,
                             spk_error *error);

#endif
