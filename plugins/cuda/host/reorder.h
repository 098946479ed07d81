/* Moves steps past those that they do not depend on, where generation then waits less. */
#ifndef SPK_CUDA_REORDER_H
#define SPK_CUDA_REORDER_H

#include "fuse.h"

void cuda_reorder(cuda_step *steps, uint32_t count);

#endif
