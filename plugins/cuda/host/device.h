/* One GPU: its stream, its scratch memory, and how its failures are reported. */
#ifndef SPK_CUDA_DEVICE_H
#define SPK_CUDA_DEVICE_H

#include "../kernels/kernels.h"

#include "support/fail.h"

#include <sparkplug/plugin.h>

#include <stddef.h>

#define CUDA_FEATURES                                                                              \
    (SPK_FEATURES_1_1 | SPK_FEATURE_STREAMS | SPK_FEATURE_SPARSE | SPK_FEATURE_CONVOLUTIONS |      \
     SPK_FEATURE_FP8 | SPK_FEATURE_INT4 | SPK_FEATURE_REPLAY | SPK_FEATURE_BLOCK_CONVOLUTION |     \
     SPK_FEATURE_PIECES | SPK_FEATURE_SCORES | SPK_FEATURE_BF16_SUMS | SPK_FEATURE_FP4_INPUTS |    \
     SPK_FEATURE_ENCODERS | SPK_FEATURE_TOWERS | SPK_FEATURE_LATENT | SPK_FEATURE_GROUPS |         \
     SPK_FEATURE_CHANNEL_DECAY | SPK_FEATURE_GATED_POOL | SPK_FEATURE_SINKHORN |                   \
     SPK_FEATURE_COMPRESSION | SPK_FEATURE_WIDE_NORMS | SPK_FEATURE_MAMBA |                        \
     SPK_FEATURE_EXPERT_RANGES)

/* Uploads pass through two pinned buffers in turn, each with a twin on the GPU to be packed from.
 */
#define CUDA_STAGE_BYTES (16U << 20)

typedef struct cuda_stage {
    uint8_t *pinned;
    uint8_t *twin;
    cudaEvent_t free;
} cuda_stage;

/* A submit that may still be running, and the pinned memory of its transfers. */
#define CUDA_SUBMISSIONS 4

typedef struct cuda_submission {
    uint64_t ticket; /* 0 when idle */
    cudaEvent_t done;
    uint8_t *pinned; /* the reads, then the writes */
    size_t capacity;
    spk_transfer *reads;
    uint32_t read_count;
    uint32_t read_capacity;
} cuda_submission;

typedef struct cuda_rank cuda_rank;
typedef struct cuda_recorder cuda_recorder;

struct spk_device {
    int ordinal;
    const spk_services *services;
    struct cudaDeviceProp properties;
    cuda_queue queue;
    bool graphs;
    bool cannot_lock; /* a mapping; that has been logged */
    spk_error loss;   /* its status is SPK_OK until the device is lost */
    cuda_stage stages[2];
    uint32_t next_stage;
    void *lent; /* pinned memory that the host reads weights into, or NULL */
    uint64_t lent_bytes;
    cuda_submission submissions[CUDA_SUBMISSIONS];
    uint64_t last_ticket;
    /* Submits run one at a time, so all plans share this. It moves when it grows. */
    uint8_t *scratch;
    uint64_t scratch_bytes;
    uint32_t plan_count;
    cuda_rank *ranks;
    cuda_recorder *recorder; /* the thread that finishes a graph; or NULL */
};

extern const spk_option cuda_options[];

spk_status cuda_count_devices(uint32_t *count, spk_error *error);
spk_status cuda_open(const spk_open_request *request, spk_device **device, spk_error *error);
void cuda_close(spk_device *device);
spk_status cuda_describe(spk_device *device, spk_device_info *info, spk_error *error);

/* Begins a call: fails if the device is lost, and makes it this thread's. */
spk_status cuda_enter(spk_device *device, spk_error *error);

/* Passes on what the runtime said. `doing` completes "while ...". Any failure but a lack of memory
 * loses the device. */
spk_status cuda_check(spk_device *device, cudaError_t result, const char *doing, spk_error *error);
/* Likewise for the kernels that were queued since the last such check. */
spk_status cuda_check_queue(spk_device *device, const char *doing, spk_error *error);

/* `what` completes "no room for ...". */
spk_status cuda_reserve(spk_device *device, uint64_t bytes, const char *what, uint8_t **memory,
                        spk_error *error);

#endif
