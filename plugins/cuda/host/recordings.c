/* Making a captured graph ready takes the driver longer than most steps do, and every count of rows
 * is a new shape. So steps go on without their graph meanwhile. */
#include "recordings.h"

#include "steps.h"

#include "support/thread.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const char *const doing = "recording a graph";

struct cuda_recorder {
    pthread_t thread;
    int ordinal;
    cuda_recording *recording;
    cudaGraph_t captured;
    cudaGraphExec_t graph;
    cudaError_t result;
    atomic_bool is_done;
};

static spk_status capture(spk_device *device, const spk_plan *plan, const spk_submit *submit,
                          cudaGraph_t *captured, spk_error *error) {
    cudaStream_t stream = device->queue.stream;
    SPK_TRY(cuda_check(device, cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), doing,
                       error));
    spk_status status = cuda_queue_steps(device, plan, submit, error);
    cudaError_t result = cudaStreamEndCapture(stream, captured);
    status = status == SPK_OK ? cuda_check(device, result, doing, error) : status;
    if (status != SPK_OK && *captured) {
        cudaGraphDestroy(*captured);
    }
    return status;
}

static cudaError_t instantiate(cudaGraph_t captured, cudaGraphExec_t *graph) {
    cudaError_t result = cudaGraphInstantiate(graph, captured, 0);
    cudaGraphDestroy(captured);
    return result;
}

spk_status cuda_record(spk_device *device, const spk_plan *plan, const spk_submit *submit,
                       cuda_recording *recording, spk_error *error) {
    cudaGraph_t captured = NULL;
    SPK_TRY(capture(device, plan, submit, &captured, error));
    return cuda_check(device, instantiate(captured, &recording->graph), doing, error);
}

static void *run_recorder(void *context) {
    cuda_recorder *recorder = context;
    cudaSetDevice(recorder->ordinal);
    recorder->result = instantiate(recorder->captured, &recorder->graph);
    recorder->is_done = true;
    return NULL;
}

spk_status cuda_record_aside(spk_device *device, const spk_plan *plan, const spk_submit *submit,
                             cuda_recording *recording, spk_error *error) {
    if (device->recorder) {
        return SPK_OK;
    }
    cudaGraph_t captured = NULL;
    SPK_TRY(capture(device, plan, submit, &captured, error));
    cuda_recorder *recorder = malloc(sizeof *recorder);
    spk_status status = recorder ? SPK_OK : spk_fail_memory(error, "a graph");
    if (recorder) {
        *recorder = (cuda_recorder){
            .ordinal = device->ordinal, .recording = recording, .captured = captured};
        status = spk_start_thread(&recorder->thread, run_recorder, recorder, error);
    }
    if (status != SPK_OK) {
        cudaGraphDestroy(captured);
        free(recorder);
        return status;
    }
    device->recorder = recorder;
    return SPK_OK;
}

static spk_status join_recorder(spk_device *device, spk_error *error) {
    cuda_recorder *recorder = device->recorder;
    pthread_join(recorder->thread, NULL);
    cudaError_t result = recorder->result;
    recorder->recording->graph = result == cudaSuccess ? recorder->graph : NULL;
    device->recorder = NULL;
    free(recorder);
    return cuda_check(device, result, doing, error);
}

spk_status cuda_find_recording(spk_device *device, spk_plan *plan, const spk_submit *submit,
                               cuda_recording **found, spk_error *error) {
    cuda_shape shape = {submit->token_count, submit->sequence_count, submit->output_count,
                        cuda_page_bound(submit), device->scratch};
    cuda_recording *stalest = plan->recordings;
    *found = NULL;
    for (int index = 0; index < CUDA_RECORDINGS && !*found; index++) {
        cuda_recording *recording = &plan->recordings[index];
        *found = memcmp(&recording->shape, &shape, sizeof shape) == 0 ? recording : NULL;
        stalest = recording->last_ticket < stalest->last_ticket ? recording : stalest;
    }
    const cuda_recorder *recorder = device->recorder;
    if (recorder && (recorder->is_done || (!*found && recorder->recording == stalest))) {
        SPK_TRY(join_recorder(device, error));
    }
    if (*found) {
        (*found)->last_ticket = device->last_ticket + 1;
        return SPK_OK;
    }
    if (stalest->graph) {
        cudaGraphExecDestroy(stalest->graph);
    }
    *stalest = (cuda_recording){shape, NULL, device->last_ticket + 1};
    return SPK_OK;
}

void cuda_destroy_recordings(spk_device *device, spk_plan *plan) {
    spk_error ignored;
    if (device->recorder) {
        join_recorder(device, &ignored);
    }
    for (int index = 0; index < CUDA_RECORDINGS; index++) {
        if (plan->recordings[index].graph) {
            cudaGraphExecDestroy(plan->recordings[index].graph);
        }
    }
}
