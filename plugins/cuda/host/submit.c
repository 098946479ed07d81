/* A submit is its writes, its steps and its reads on one stream. Small transfers are made by one
 * kernel each way, straight from and to pinned memory; generation steps are replayed as graphs. */
#include "submit.h"

#include "buffer.h"
#include "profile.h"
#include "recordings.h"
#include "steps.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Beyond this, the copy engine is the faster. */
#define SMALL_TRANSFER_BYTES (128U << 10)
/* A waiter spins for longer than any generation step, and then naps. */
#define SPIN_NANOSECONDS 100000000U
#define NAP_NANOSECONDS 100000

static cuda_submission *oldest_submission(spk_device *device) {
    cuda_submission *oldest = NULL;
    for (int index = 0; index < CUDA_SUBMISSIONS; index++) {
        cuda_submission *submission = &device->submissions[index];
        if (submission->ticket != 0 && (!oldest || submission->ticket < oldest->ticket)) {
            oldest = submission;
        }
    }
    return oldest;
}

static void deliver(cuda_submission *submission) {
    const uint8_t *from = submission->pinned;
    for (uint32_t index = 0; index < submission->read_count; index++) {
        const spk_transfer *read = &submission->reads[index];
        if (read->length > 0) {
            memcpy(read->host, from, read->length);
            from += read->length;
        }
    }
    submission->ticket = 0;
}

spk_status cuda_wait(spk_device *device, uint64_t ticket, uint64_t timeout, spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    if (ticket > device->last_ticket) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "no submit has that ticket.");
    }
    const spk_services *services = device->services;
    uint64_t start = services->clock(services->context);
    for (cuda_submission *submission;
         (submission = oldest_submission(device)) && submission->ticket <= ticket;) {
        cudaError_t result = cudaEventQuery(submission->done);
        if (result != cudaErrorNotReady) {
            SPK_TRY(cuda_check(device, result, "running a step", error));
            deliver(submission);
            continue;
        }
        uint64_t waited = services->clock(services->context) - start;
        if (waited >= timeout) {
            return spk_fail(error, SPK_ERROR_TIMEOUT, "%s has not finished its step yet.",
                            device->properties.name);
        }
        if (waited > SPIN_NANOSECONDS) {
            nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
        }
    }
    return SPK_OK;
}

static spk_status measure(const spk_transfer *transfers, uint32_t count, size_t *bytes,
                          spk_error *error) {
    for (uint32_t index = 0; index < count; index++) {
        const spk_transfer *transfer = &transfers[index];
        SPK_TRY(spk_validate_exchange(&transfer->buffer->tensor, transfer->offset, transfer->length,
                                      error));
        *bytes += transfer->length;
    }
    return SPK_OK;
}

/* The first idle submission, so that the others' pinned memory stays small. */
spk_status cuda_begin_submission(spk_device *device, const spk_transfer *reads, uint32_t read_count,
                                 size_t bytes, cuda_submission **begun, spk_error *error) {
    cuda_submission *submission = device->submissions;
    while (submission < device->submissions + CUDA_SUBMISSIONS && submission->ticket != 0) {
        submission++;
    }
    if (submission == device->submissions + CUDA_SUBMISSIONS) {
        submission = oldest_submission(device);
        SPK_TRY(cuda_wait(device, submission->ticket, SPK_WAIT_FOREVER, error));
    }
    if (bytes >= submission->capacity) {
        size_t capacity = bytes + bytes / 4 + SMALL_TRANSFER_BYTES;
        void *pinned = NULL;
        SPK_TRY(cuda_check(device, cudaHostAlloc(&pinned, capacity, cudaHostAllocMapped),
                           "pinning a step's transfers", error));
        cudaFreeHost(submission->pinned);
        submission->pinned = pinned;
        submission->capacity = capacity;
    }
    if (read_count > submission->read_capacity) {
        spk_transfer *more = realloc(submission->reads, read_count * sizeof *more);
        if (!more) {
            return spk_fail_memory(error, "a step's reads");
        }
        submission->reads = more;
        submission->read_capacity = read_count;
    }
    submission->read_count = read_count;
    for (uint32_t index = 0; index < read_count; index++) {
        submission->reads[index] = reads[index];
    }
    *begun = submission;
    return SPK_OK;
}

spk_status cuda_end_submission(spk_device *device, cuda_submission *submission, spk_status status,
                               uint64_t *ticket, spk_error *error) {
    if (status == SPK_OK) {
        status = cuda_check(device, cudaEventRecord(submission->done, device->queue.stream),
                            "ending a step", error);
    }
    if (status != SPK_OK) {
        /* The submission stays idle, so nothing may still be reading its memory. */
        cudaStreamSynchronize(device->queue.stream);
        return status;
    }
    *ticket = submission->ticket = ++device->last_ticket;
    return SPK_OK;
}

static void flush(cuda_queue *queue, cuda_copies *copies) {
    if (copies->count > 0) {
        cuda_run_copies(queue, copies);
    }
    copies->count = 0;
}

static bool overlaps(const cuda_copies *copies, const uint32_t *to, uint64_t words) {
    for (uint32_t index = 0; index < copies->count; index++) {
        if (to < copies->items[index].to + copies->items[index].words &&
            copies->items[index].to < to + words) {
            return true;
        }
    }
    return false;
}

static void add_copy(cuda_queue *queue, cuda_copies *copies, void *to, const void *from,
                     uint64_t bytes) {
    if (copies->count == CUDA_MAX_COPIES || overlaps(copies, to, bytes / 4)) {
        flush(queue, copies);
    }
    if (bytes <= SMALL_TRANSFER_BYTES) {
        copies->items[copies->count++] = (cuda_copy){from, to, (uint32_t)bytes / 4};
    } else if (queue->status == cudaSuccess) {
        queue->status = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue->stream);
        queue->barrier = true;
    }
}

void cuda_queue_copy(cuda_queue *queue, void *to, const void *from, uint64_t bytes) {
    cuda_copies copies = {0};
    add_copy(queue, &copies, to, from, bytes);
    flush(queue, &copies);
}

static void queue_transfers(cuda_queue *queue, const spk_transfer *transfers, uint32_t count,
                            uint8_t *pinned, bool writing) {
    cuda_copies copies = {0};
    for (uint32_t index = 0; index < count; pinned += transfers[index++].length) {
        const spk_transfer *transfer = &transfers[index];
        uint8_t *memory = transfer->buffer->memory + transfer->offset;
        if (writing && transfer->length > 0) {
            memcpy(pinned, transfer->host, transfer->length);
        }
        add_copy(queue, &copies, writing ? memory : pinned, writing ? pinned : memory,
                 transfer->length);
    }
    flush(queue, &copies);
}

/* Uploads of experts, and reductions without a relay, need this thread in the middle of a step. */
static bool can_replay(const spk_device *device, const spk_plan *plan, const spk_submit *submit) {
    return device->graphs && submit->phase == SPK_PHASE_GENERATION && !plan->uploads &&
           (!plan->rank || cuda_rank_can_relay(device, plan->rank));
}

/* A profile charges a kernel with the time until the next begins, so these have all the idle time.
 */
static void label_copies(spk_device *device, const spk_submit *submit, const char *what) {
    if (submit->phase == SPK_PHASE_PROMPT) {
        cuda_profile_label(device, "of %s, in prompts", what);
    } else {
        cuda_profile_label(device, "of %s, in steps of %u", what, submit->token_count);
    }
}

/* The recording may be NULL. A rank makes its graph at once, as the driver must not be asked for
 * one while kernels wait for another rank. */
static spk_status queue_submit(spk_device *device, spk_plan *plan, const spk_submit *submit,
                               cuda_recording *recording, cuda_submission *submission,
                               size_t read_bytes, spk_error *error) {
    if (recording && !recording->graph && plan->rank) {
        SPK_TRY(cuda_record(device, plan, submit, recording, error));
    }
    cudaGraphExec_t graph = recording ? recording->graph : NULL;
    cuda_queue *queue = &device->queue;
    label_copies(device, submit, "writes, and the launch");
    queue->barrier = true;
    queue_transfers(queue, submit->writes, submit->write_count, submission->pinned + read_bytes,
                    true);
    SPK_TRY(cuda_check_queue(device, "writing a step's inputs", error));
    if (graph) {
        SPK_TRY(
            cuda_check(device, cudaGraphLaunch(graph, queue->stream), "replaying a graph", error));
    } else {
        SPK_TRY(cuda_queue_steps(device, plan, submit, error));
    }
    label_copies(device, submit, "reads, and the host's turn");
    queue->barrier = true;
    queue_transfers(queue, submit->reads, submit->read_count, submission->pinned, false);
    return cuda_check_queue(device, "reading a step's results", error);
}

spk_status cuda_submit(spk_device *device, spk_plan *plan, const spk_submit *submit,
                       uint64_t *ticket, spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    SPK_TRY(spk_validate_submit_with(submit, &plan->limits, CUDA_FEATURES, error));
    size_t read_bytes = 0;
    size_t write_bytes = 0;
    SPK_TRY(measure(submit->reads, submit->read_count, &read_bytes, error));
    SPK_TRY(measure(submit->writes, submit->write_count, &write_bytes, error));
    cuda_submission *submission = NULL;
    SPK_TRY(cuda_begin_submission(device, submit->reads, submit->read_count,
                                  read_bytes + write_bytes, &submission, error));
    bool replays = can_replay(device, plan, submit);
    bool relays = replays && plan->rank;
    cuda_recording *recording = NULL;
    SPK_TRY(replays ? cuda_find_recording(device, plan, submit, &recording, error) : SPK_OK);
    SPK_TRY(relays ? cuda_rank_begin_relay(plan->rank, error) : SPK_OK);
    spk_status status =
        queue_submit(device, plan, submit, recording, submission, read_bytes, error);
    /* A shape is worth a graph once it has come again. The GPU has this step to run meanwhile. */
    if (status == SPK_OK && recording && !recording->graph) {
        status = cuda_record_aside(device, plan, submit, recording, error);
    }
    if (relays) {
        status = cuda_rank_end_relay(device, plan->rank, status, error);
    }
    return cuda_end_submission(device, submission, status, ticket, error);
}
