/* The known-answer test that decides whether a GPU's FP4 tensor cores are used. */
#ifndef SPK_CUDA_FP4_TEST_H
#define SPK_CUDA_FP4_TEST_H

#include "device.h"

/* Sets `queue.fp4`. A wrong answer is no failure: it is logged, and the portable kernel serves. */
spk_status cuda_test_fp4(spk_device *device, spk_error *error);

#endif
