/* More recurrences that take a prompt in chunks, within the sizes of cuda_run_delta_chunks. */
#ifndef SPK_CUDA_CHUNKS_H
#define SPK_CUDA_CHUNKS_H

#include "scan.h"

#ifdef __cplusplus
extern "C" {
#endif

/* With a decay for each channel, every value head has keys of its own in the scratch. */
#define CUDA_CHANNEL_KEY_BYTES 20992
#define CUDA_CHANNEL_VALUE_BYTES 1168

void cuda_run_channel_chunks(cuda_queue *queue, const cuda_delta_rule *delta_rule);

/* Its groups are the key heads. */
#define CUDA_SCAN_KEY_BYTES 16384
#define CUDA_SCAN_VALUE_BYTES 720

void cuda_run_scan_chunks(cuda_queue *queue, const cuda_scan *scan, void *chunk_keys,
                          void *chunk_values);

#ifdef __cplusplus
}
#endif

#endif
