/* A placed network, compiled: a plan for each run of nodes on one device, and the copies that
 * join them. On one device that is one plan and one submit a step. */
#ifndef SPK_CORE_PROGRAM_H
#define SPK_CORE_PROGRAM_H

#include "core/execute/weight_store.h"

/* Bytes of a port's tensor, and the host memory that holds them. A length of 0 skips the port. */
typedef struct spk_port_range {
    void *host;
    uint64_t offset;
    uint64_t length;
} spk_port_range;

/* One track more than the scheduler has, for a step whose slices all run at once. */
#define SPK_OWN_TRACK SPK_TRACKS

typedef struct spk_step {
    spk_submit counts; /* without transfers */
    spk_port_range ranges[SPK_PORT_COUNT];
    /* It gives no results, so it may stay in the later segments while the next step begins. Steps
     * keep their order in every segment, and one that is not pipelined ends all before it. */
    bool pipelined;
    /* Only one slice of it is run. Unless that is the last, it may still be running afterwards. */
    bool sliced;
    bool runs_on; /* with one segment: it may still be running afterwards, in any case */
    uint32_t track;
    uint32_t slice;
    size_t lane; /* the program's own */
} spk_step;

/* For a step that outlives the memory of its inputs. */
spk_status spk_step_copy_inputs(spk_step *step, spk_bytes *copies, spk_error *error);

/* A value that is copied between a device and the host, before or after a plan runs. */
typedef struct spk_link {
    const spk_value *value;
    spk_buffer *buffer;
    /* Where it waits between devices, once for each lane. NULL for a port, whose memory each step
     * names. */
    char *host;
} spk_link;

typedef struct spk_segment {
    spk_open_device *device;
    spk_plan *plan;
    spk_link *writes;
    uint32_t write_count;
    spk_link *reads;
    uint32_t read_count;
    spk_transfer *transfers; /* room for both */
    const spk_step *waiting; /* the step in the pipeline that it runs next, or NULL */
} spk_segment;

/* What one step in the pipeline, or on a track, has to itself. */
typedef struct spk_lane {
    spk_step step;
    spk_bytes inputs;
} spk_lane;

/* A zeroed struct is empty. */
typedef struct spk_program {
    spk_arena arena;
    spk_segment *segments;
    size_t segment_count;
    /* With one segment, and if the network's capacity has slices: its nodes once more for each
     * track, in a plan for each slice. They share its weights, caches and ports. */
    spk_segment *slices[SPK_OWN_TRACK + 1];
    uint32_t slice_count;
    uint64_t running;             /* the ticket of a step or a slice that nobody has waited for, */
    bool is_running;              /* if there is one */
    uint64_t settled_at;          /* when the first such wait ended, since the owner made this 0 */
    struct spk_holding *holdings; /* the buffers that are its own */
    size_t holding_count;
    size_t holding_capacity;
    spk_lane *lanes;
    size_t lane_count; /* one for each segment if no device has two; otherwise 1 */
    size_t next_lane;
    size_t in_flight;
    spk_error failure; /* of the pipeline, which is final */
} spk_program;

/* With `trace`, every node's results are copied to the host, which also keeps plugins from fusing.
 * The network outlives the program. Free it even if this fails. */
spk_status spk_program_compile(spk_program *program, const spk_network *network,
                               const spk_device_set *devices, spk_weight_store *weight_store,
                               bool trace, spk_error *error);
void spk_program_free(spk_program *program);

typedef struct spk_held_cache {
    spk_open_device *device;
    spk_buffer *buffer;
} spk_held_cache;

/* Walks the caches of a group. Start with a zero cursor; false is the end. */
bool spk_program_next_cache(const spk_program *program, spk_cache_group group, size_t *cursor,
                            spk_held_cache *cache);

/* Whether a step that is not sliced must still go through all of so many slices, on SPK_OWN_TRACK.
 * A plugin may fuse across layers, and so round differently in one plan. Long pieces are sliced
 * when they have company, so they must be when they have none. */
bool spk_step_needs_slices(const spk_step *step, uint32_t slice_count);
/* Not for a rank's program, which its group runs. */
spk_status spk_program_run(spk_program *program, const spk_step *step, spk_error *error);
/* Finishes the steps that are in the pipeline. It fails if one of them ever has. */
spk_status spk_program_drain(spk_program *program, spk_error *error);
/* Waits for a step or a slice that is still running. */
spk_status spk_program_settle(spk_program *program, spk_error *error);
/* Of a program with one segment: that, or the step's slice of it. */
const spk_segment *spk_program_segment(const spk_program *program, const spk_step *step);
/* Its transfers last until the segment is next asked. */
spk_submit spk_segment_submit(const spk_segment *segment, const spk_step *step);
/* Reads more of an output port, after a step. */
spk_status spk_program_fetch(spk_program *program, spk_port port, spk_port_range range,
                             spk_error *error);

#endif
