/* Starting a thread inside someone else's program. */
#ifndef SPK_SUPPORT_THREAD_H
#define SPK_SUPPORT_THREAD_H

#include <sparkplug/error.h>

#include <pthread.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The thread takes no signals, which belong to the host's own threads. */
spk_status spk_start_thread(pthread_t *thread, void *(*function)(void *), void *argument,
                            spk_error *error);

/* For each turn of a spin: it leaves the core to a thread that shares it. */
static inline void spk_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#ifdef __cplusplus
}
#endif

#endif
