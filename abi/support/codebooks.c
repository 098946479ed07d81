/* The host's copy of the codebooks. */
#include "support/codebooks.h"

#include "support/codebook_grids.h"

const int8_t spk_iq4_values[16] = {SPK_IQ4_VALUES};
const int8_t spk_fp4_values[16] = {SPK_FP4_VALUES};

const uint64_t spk_iq1_grid[2048] = {SPK_IQ1_GRID};
const uint64_t spk_iq2_xxs_grid[256] = {SPK_IQ2_XXS_GRID};
const uint64_t spk_iq2_xs_grid[512] = {SPK_IQ2_XS_GRID};
const uint64_t spk_iq2_s_grid[1024] = {SPK_IQ2_S_GRID};
const uint32_t spk_iq3_xxs_grid[256] = {SPK_IQ3_XXS_GRID};
const uint32_t spk_iq3_s_grid[512] = {SPK_IQ3_S_GRID};
