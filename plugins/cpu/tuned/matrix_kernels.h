/* An instruction set that multiplies whole matrices takes over the first tokens of a large group,
 * and lays their inputs out in its own way. Any other takes none. */
#ifndef SPK_CPU_TUNED_MATRIX_KERNELS_H
#define SPK_CPU_TUNED_MATRIX_KERNELS_H

#include "cpu/tuned/tiles.h"

#ifdef SPK_MATRIX_KERNELS
#include SPK_MATRIX_KERNELS
#else
#define spk_matrix_tokens(count) ((size_t)0)
#define spk_arrange_inputs(input, count, span) ((void)0)
#define spk_multiply_matrices(panel, spans, input, count, kind) ((void)0)
#define spk_finish_matrices(panel, tokens) ((void)0)
#endif

#endif
