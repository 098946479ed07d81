/* A plan's CUDA graphs, one for each shape of its generation steps. */
#ifndef SPK_CUDA_RECORDINGS_H
#define SPK_CUDA_RECORDINGS_H

#include "plan.h"

/* That of the submit's shape, which may have no graph yet; NULL if the shape is new. */
spk_status cuda_find_recording(spk_device *device, spk_plan *plan, const spk_submit *submit,
                               cuda_recording **found, spk_error *error);
/* Gives it its graph. */
spk_status cuda_record(spk_device *device, const spk_plan *plan, const spk_submit *submit,
                       cuda_recording *recording, spk_error *error);
/* The same, but a thread finishes it, and a later search finds it. While that thread is busy with
 * another, this does nothing. */
spk_status cuda_record_aside(spk_device *device, const spk_plan *plan, const spk_submit *submit,
                             cuda_recording *recording, spk_error *error);
void cuda_destroy_recordings(spk_device *device, spk_plan *plan);

#endif
