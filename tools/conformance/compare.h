/* Judges what a step gave. */
#ifndef SPK_CONFORMANCE_COMPARE_H
#define SPK_CONFORMANCE_COMPARE_H

#include "tools/conformance/trial.h"

#include <sparkplug/error.h>

/* The status of a case whose device ran, but gave something wrong. */
#define SPK_MISMATCH SPK_ERROR_FORMAT

/* The host's copies of one exchange operand, each with room for all its rows. */
typedef struct spk_copies {
    void *given;    /* an input as it was sent */
    void *expected; /* from the reference */
    void *got;      /* from the device */
    void *again;    /* from the device, for the twins */
} spk_copies;

/* Holds an output's live rows to the reference, and raises `closeness` to the greatest error as a
 * share of its tolerance. `copies` is indexed by operand. */
spk_status spk_compare_output(const spk_trial *trial, const spk_operand *output,
                              const spk_copies *copies, uint32_t rows, double *closeness,
                              spk_error *error);

/* Holds rows from `first` to before `end` to others in every bit. `claim` says what a difference
 * means, as in "changed, though it is an input". */
spk_status spk_compare_bits(const spk_operand *operand, const void *got, const void *expected,
                            uint32_t first, uint32_t end, const char *claim, spk_error *error);

#endif
