/* NCCL, which is loaded when a tensor split first asks for it. No call blocks on a lost peer. */
#ifndef SPK_CUDA_NCCL_H
#define SPK_CUDA_NCCL_H

#include <sparkplug/ext/collective.h>

#include <cuda_runtime_api.h>

#include <stdbool.h>

typedef struct cuda_communicator cuda_communicator;

bool cuda_nccl_present(void);

/* All ranks call it at once. Even a failure may leave a communicator to close. Once NCCL or the
 * exchange has failed, a thread aborts its kernels, and every call on it fails. */
spk_status cuda_nccl_join(const spk_exchange *exchange, cuda_communicator **communicator,
                          spk_error *error);
spk_status cuda_nccl_reduce(cuda_communicator *communicator, const float *x, float *y,
                            uint64_t count, cudaStream_t stream, spk_error *error);
spk_status cuda_nccl_check(cuda_communicator *communicator, spk_error *error);
/* No graph holds its kernels any longer, as NCCL waits for those to be destroyed. It may be NULL.
 */
void cuda_nccl_close(cuda_communicator *communicator);

#endif
