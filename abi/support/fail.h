/* Filling in an spk_error. The macros yield the status, so `return spk_fail(...)` is the idiom. */
#ifndef SPK_SUPPORT_FAIL_H
#define SPK_SUPPORT_FAIL_H

#include <sparkplug/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A message that does not fit is cut at a character's end. */
void spk_error_set(spk_error *error, spk_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Puts text before the message that is there: where it happened, as in "model.gguf: ". */
void spk_error_prefix(spk_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Puts text after it: a remedy that only the caller knows. */
void spk_error_append(spk_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* A macro, so that compilers and analyzers see that a failure is not SPK_OK. */
#define spk_fail(error, status, ...) (spk_error_set((error), (status), __VA_ARGS__), (status))

/* `what` completes "out of memory for ...". */
#define spk_fail_memory(error, what)                                                               \
    spk_fail((error), SPK_ERROR_MEMORY, "out of memory for %s. Free some, and try again.", (what))

/* Passes a failure on. Only for a function that holds nothing that needs freeing. */
#define SPK_TRY(call)                                                                              \
    do {                                                                                           \
        spk_status spk_try_status = (call);                                                        \
        if (spk_try_status != SPK_OK) {                                                            \
            return spk_try_status;                                                                 \
        }                                                                                          \
    } while (0)

#ifdef __cplusplus
}
#endif

#endif
