/* Work in a child process, so that a crash or a hang in it is only a result. */
#ifndef SPK_PROBE_CHILD_H
#define SPK_PROBE_CHILD_H

#include <sparkplug/error.h>

#include <jansson.h>

typedef struct spk_child spk_child;

typedef struct spk_child_task {
    void (*work)(spk_child *child, void *context); /* in the child */
    /* In the parent, for each message as it arrives. The value is lent. */
    void (*receive)(void *context, const char *topic, json_t *value);
    void *context;
    double deadline; /* seconds from one message to the next */
} spk_child_task;

/* SPK_ERROR_REFUSED if the work did not return: "crashed with SIGSEGV while loading". */
spk_status spk_child_run(const spk_child_task *task, spk_error *error);

/* Takes the value over. */
void spk_child_send(spk_child *child, const char *topic, json_t *value);
/* Says what the child does next, to follow "while", and sets the deadline from then on. */
void spk_child_step(spk_child *child, double deadline, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
