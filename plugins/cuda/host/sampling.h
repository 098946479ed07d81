/* The functions of ext/sampling.h. */
#ifndef SPK_CUDA_SAMPLING_H
#define SPK_CUDA_SAMPLING_H

#include "device.h"

#include <sparkplug/ext/sampling.h>

spk_status cuda_submit_draw(spk_device *device, const spk_draw *draw, uint64_t *ticket,
                            spk_error *error);
spk_status cuda_submit_masked_top_k(spk_device *device, const spk_masked_top_k *top_k,
                                    uint64_t *ticket, spk_error *error);

#endif
