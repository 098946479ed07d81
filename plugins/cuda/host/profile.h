/* The `profile` option. Kernels time themselves on the GPU, from their turn to the next one's, so
 * the figures add up to the whole step and hold under graphs and overlap. */
#ifndef SPK_CUDA_PROFILE_H
#define SPK_CUDA_PROFILE_H

#include "device.h"

spk_status cuda_profile_start(spk_device *device, spk_error *error);
/* Names the work that the next kernels do. Nothing happens unless the device is being profiled. */
void cuda_profile_label(spk_device *device, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Logs the table, and frees it. The stream is idle. */
void cuda_profile_finish(spk_device *device);

#endif
