/* Fails one call in each run of a scenario. */
#ifndef SPK_TESTS_FAULTS_H
#define SPK_TESTS_FAULTS_H

#include <stdbool.h>
#include <stddef.h>

typedef enum fault_kind {
    FAULT_NONE,
    FAULT_ALLOCATION, /* of memory, a mapping or a thread, by whichever library */
    FAULT_PLUGIN_CALL,
} fault_kind;

/* Fails the call of this number, or with 0, the first whose stack has not had its failure yet. */
void fault_arm(fault_kind kind, size_t number);
/* Gives the file name of the code whose call failed, or NULL if none did, and that call's number,
 * which is a later one if the call that was asked for had to be spared. */
const char *fault_disarm(size_t *number);
/* Prints that call's stack to standard error. */
void fault_print_stack(void);

/* Whether this call is the one. Plugins find it in the program. */
__attribute__((visibility("default"))) bool fault_is_due(fault_kind kind);

/* Bytes that mmap has given and munmap not taken back. */
size_t fault_mapped_bytes(void);

#endif
