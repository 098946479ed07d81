/* Every quantized format, by the name of its kernels and of its type. */
#ifndef SPK_CPU_TUNED_FORMATS_LIST_H
#define SPK_CPU_TUNED_FORMATS_LIST_H

#include "cpu/tuned/tiles.h"

/* clang-format off */
#define SPK_EACH_FORMAT(DO)                                                                        \
    DO(q4_0, Q4_0) DO(q4_1, Q4_1) DO(q5_0, Q5_0) DO(q5_1, Q5_1) DO(q8_0, Q8_0)                     \
    DO(iq4_nl, IQ4_NL) DO(mxfp4, MXFP4) DO(nvfp4, NVFP4) DO(q2_0, Q2_0)                            \
    DO(q2_k, Q2_K) DO(q3_k, Q3_K) DO(q4_k, Q4_K) DO(q5_k, Q5_K) DO(q6_k, Q6_K) DO(iq4_xs, IQ4_XS)  \
    DO(iq1_s, IQ1_S) DO(iq1_m, IQ1_M) DO(iq2_xxs, IQ2_XXS) DO(iq2_xs, IQ2_XS) DO(iq2_s, IQ2_S)     \
    DO(iq3_xxs, IQ3_XXS) DO(iq3_s, IQ3_S)                                                          \
    DO(int4_g128, INT4_G128) DO(int4_g64, INT4_G64) DO(int4_g32, INT4_G32)
/* clang-format on */

#define SPK_DECLARE_FORMAT(name, type) extern const spk_tile_kernels spk_##name##_kernels;
SPK_EACH_FORMAT(SPK_DECLARE_FORMAT)

#endif
