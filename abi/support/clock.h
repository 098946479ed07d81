/* The monotonic clock. */
#ifndef SPK_SUPPORT_CLOCK_H
#define SPK_SUPPORT_CLOCK_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Nanoseconds. */
uint64_t spk_clock(void);
/* From a reading of that until now. */
double spk_seconds_since(uint64_t start);

#ifdef __cplusplus
}
#endif

#endif
