/* Brings a step's borrowed experts to the GPU. Few tokens fetch the misses among their choices,
 * while the hits are multiplied. A long prompt chooses nearly every expert, so it does not wait for
 * its choices: a second stream fetches all the next step's misses while this step runs. */
#include "borrow.h"
#include "profile.h"
#include "run.h"

/* With fewer choices for each expert, uneven routing leaves out more than the overlap gains. */
#define CHOICES_FOR_ALL 16

typedef struct fetching {
    cuda_fetch fetch;
    const spk_buffer *weights[CUDA_FETCHED_WEIGHTS];
} fetching;

static void add_weights(const run *self, const cuda_step *step, fetching *list) {
    const spk_scratch_item *work = self->plan->work[step - self->plan->steps];
    list->fetch.stage = self->device->stages[0].twin;
    list->fetch.stage_bytes = CUDA_STAGE_BYTES;
    for (int place = 0; place < (step->nodes[CUDA_MATMUL_UP] ? 2 : 1); place++) {
        const spk_tensor *weight = step->nodes[place]->inputs[0];
        if (weight->role == SPK_ROLE_BORROWED &&
            (list->fetch.cache_count == 0 ||
             list->weights[list->fetch.cache_count - 1] != weight->buffer)) {
            list->weights[list->fetch.cache_count] = weight->buffer;
            list->fetch.caches[list->fetch.cache_count++] =
                cuda_cache_of(weight, scratch_at(self, &work[CUDA_WORK_SPARE + place]));
        }
    }
}

static bool needs_all(const run *self, const cuda_step *step) {
    const spk_tensor *const *in = step->nodes[0]->inputs;
    return self->submit->phase == SPK_PHASE_PROMPT && !self->plan->uploads &&
           spk_live_rows(in[2], self->submit) * in[2]->columns >= CHOICES_FOR_ALL * in[0]->planes;
}

static void join(cuda_queue *queue, cudaStream_t waiter, cudaStream_t other) {
    if (queue->status == cudaSuccess) {
        queue->status = cudaEventRecord(queue->joint, other);
    }
    if (queue->status == cudaSuccess) {
        queue->status = cudaStreamWaitEvent(waiter, queue->joint, 0);
    }
    queue->barrier = true;
}

/* Starts once what has been queued is done, as that may use the same scratch. */
static void fetch_all(const run *self, const cuda_step *step) {
    cuda_queue *queue = &self->device->queue;
    fetching list = {0};
    add_weights(self, step, &list);
    join(queue, queue->side_stream, queue->stream);
    cuda_queue side = *queue;
    side.stream = queue->side_stream;
    cuda_place_experts(&side, &list.fetch);
    side.barrier = true; /* blocks that wait would keep their multiprocessors from the GEMM */
    cuda_fetch_misses(&side, &list.fetch);
    queue->status = side.status;
}

spk_status cuda_queue_fetches(const run *self, cuda_fused_matmul *fused, spk_error *error) {
    cuda_queue *queue = &self->device->queue;
    const cuda_step *step = self->step;
    fetching list = {
        .fetch = {.choices = fused->experts, .choice_count = fused->rows, .tokens = self->rows}};
    add_weights(self, step, &list);
    cuda_profile_label(self->device, "%u choices of experts", fused->rows);
    if (needs_all(self, step)) {
        if (!step->last_borrower || !needs_all(self, step->last_borrower)) {
            fetch_all(self, step);
        }
        cudaError_t marked = cudaEventRecord(queue->fetched, queue->side_stream);
        if (step->next_borrower && needs_all(self, step->next_borrower)) {
            fetch_all(self, step->next_borrower);
        }
        if (queue->status == cudaSuccess) {
            queue->status = marked ? marked : cudaStreamWaitEvent(queue->stream, queue->fetched, 0);
        }
        queue->barrier = true;
        cuda_count_uses(queue, &list.fetch);
        return SPK_OK;
    }
    if (step->last_borrower && step->last_borrower->fetches_next) {
        return SPK_OK;
    }
    if (step->fetches_next) {
        add_weights(self, step->next_borrower, &list);
    }
    cuda_place_experts(queue, &list.fetch);
    cuda_fetch_misses(queue, &list.fetch);
    fused->follows_fetch = fused->experts_ready = true;
    return cuda_upload_misses(self->device, list.weights, list.fetch.cache_count, error);
}
