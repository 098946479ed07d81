/* The second stage of admission: a pure function of a manifest and a host's description. */
#ifndef SPK_LOADER_ADMISSION_VERDICT_H
#define SPK_LOADER_ADMISSION_VERDICT_H

#include "loader/admission/manifest.h"
#include "loader/host/host.h"

/* SPK_OK, or SPK_ERROR_REFUSED with the need, the finding and the remedy. */
spk_status spk_verdict(const spk_manifest *manifest, const spk_host *host, spk_error *error);

/* Whether the host has every CPU feature that the plugin uses. */
bool spk_verdict_has_features(const spk_manifest *manifest, const spk_host *host);

/* The part of the verdict that concerns GPUs. One GPU that the plugin runs on is enough. */
spk_status spk_verdict_on_gpus(const spk_manifest *manifest, const spk_host *host,
                               spk_error *error);

/* The same for one GPU, under a driver that offers this CUDA version. */
spk_status spk_verdict_on_gpu(const spk_manifest *manifest, const spk_host_gpu *gpu,
                              uint64_t driver, spk_error *error);

/* Orders plugins of one priority: machine code before PTX, then the nearer and the narrower
 * target. 0 if no target runs on a GPU of this host. */
int spk_gpu_fit(const spk_manifest *manifest, const spk_host *host);

#endif
