/* The value tables and grids of the IQ and FP4 types.
 *
 * Each is a C array, and also a list for an initializer, so that CUDA can keep its own copy:
 *     __device__ const uint64_t grid[256] = {SPK_IQ2_XXS_GRID};   (support/codebook_grids.h)
 * A grid point holds one element in each byte, the first in the lowest. */
#ifndef SPK_SUPPORT_CODEBOOKS_H
#define SPK_SUPPORT_CODEBOOKS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SPK_IQ4_VALUES -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
#define SPK_FP4_VALUES 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12

extern const int8_t spk_iq4_values[16];
extern const int8_t spk_fp4_values[16]; /* E2M1, doubled to be whole */

extern const uint64_t spk_iq1_grid[2048]; /* IQ1_S and IQ1_M: signed bytes, -1, 0 or 1 */
extern const uint64_t spk_iq2_xxs_grid[256];
extern const uint64_t spk_iq2_xs_grid[512];
extern const uint64_t spk_iq2_s_grid[1024];
extern const uint32_t spk_iq3_xxs_grid[256];
extern const uint32_t spk_iq3_s_grid[512];

#ifdef __cplusplus
}
#endif

#endif
