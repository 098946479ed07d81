/* The monotonic clock. */
#include "support/clock.h"

#include <time.h>

uint64_t spk_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

double spk_seconds_since(uint64_t start) {
    return (double)(spk_clock() - start) * 1e-9;
}
