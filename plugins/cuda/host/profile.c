/* The table behind the `profile` option. */
#include "profile.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LABEL_CAPACITY 64
#define NAME_CAPACITY 96

/* Slot 0 takes the time before the first kernel, and whatever finds the table full. */
struct cuda_profile {
    char label[LABEL_CAPACITY];
    char names[CUDA_PROFILE_SLOTS][NAME_CAPACITY];
    uint32_t last_slot;
    cuda_timeline timeline;
};

spk_status cuda_profile_start(spk_device *device, spk_error *error) {
    cuda_queue *queue = &device->queue;
    queue->profile = calloc(1, sizeof *queue->profile);
    if (!queue->profile) {
        return spk_fail_memory(error, "a profile");
    }
    uint8_t *timeline = NULL;
    SPK_TRY(cuda_reserve(device, sizeof(cuda_timeline), "a profile", &timeline, error));
    queue->timeline = (cuda_timeline *)timeline;
    return cuda_check(device, cudaMemsetAsync(timeline, 0, sizeof(cuda_timeline), queue->stream),
                      "starting a profile", error);
}

void cuda_profile_label(spk_device *device, const char *format, ...) {
    if (device->queue.profile) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(device->queue.profile->label, LABEL_CAPACITY, format, arguments);
        va_end(arguments);
    }
}

uint32_t cuda_profile_slot(cuda_profile *profile, const char *kernel) {
    char name[NAME_CAPACITY];
    snprintf(name, sizeof name, "%-12.24s %s", kernel, profile->label);
    for (uint32_t slot = profile->last_slot; slot > 0; slot--) {
        if (strcmp(profile->names[slot], name) == 0) {
            return slot;
        }
    }
    if (profile->last_slot + 1 == CUDA_PROFILE_SLOTS) {
        return 0;
    }
    memcpy(profile->names[++profile->last_slot], name, sizeof name);
    return profile->last_slot;
}

static void log_expert_cache(const spk_device *device, const cuda_timeline *timeline) {
    if (timeline->expert_misses > 0) {
        char line[128];
        snprintf(line, sizeof line, "the caches of experts had %llu hits and %llu misses",
                 timeline->expert_hits, timeline->expert_misses);
        device->services->log(device->services->context, SPK_LOG_NOTICE, line);
    }
}

void cuda_profile_finish(spk_device *device) {
    cuda_profile *profile = device->queue.profile;
    if (device->queue.timeline &&
        cudaMemcpy(&profile->timeline, device->queue.timeline, sizeof profile->timeline,
                   cudaMemcpyDeviceToHost) == cudaSuccess) {
        for (uint32_t slot = 1; slot <= profile->last_slot; slot++) {
            uint64_t launches = profile->timeline.launches[slot];
            double microseconds = (double)profile->timeline.nanoseconds[slot] / 1e3;
            char line[NAME_CAPACITY + 64];
            snprintf(line, sizeof line, "%9.2f ms = %6" PRIu64 " x %8.2f us  %s",
                     microseconds / 1e3, launches, launches ? microseconds / (double)launches : 0,
                     profile->names[slot]);
            device->services->log(device->services->context, SPK_LOG_NOTICE, line);
        }
        log_expert_cache(device, &profile->timeline);
    }
    cudaFree(device->queue.timeline);
    free(profile);
}
