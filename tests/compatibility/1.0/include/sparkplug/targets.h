/* The one table of CPU features, CPU profiles and GPU targets. Manifests, admission and its hints
 * expand these lists; the build and the tests of the docs read the rows as text, one a line.
 * Later versions add rows, and keep these names' meanings. */
#ifndef SPARKPLUG_TARGETS_H
#define SPARKPLUG_TARGETS_H

/* clang-format off */

/* Linux's name; the compiler's macro; CPUID leaf, subleaf, register (0 is EAX) and bit; and the
 * register state, in XCR0, that the kernel must have enabled. */
#define SPK_X86_FEATURES(FEATURE)                                                                  \
    FEATURE("sse3", __SSE3__, 1, 0, 2, 0, 0)                                                       \
    FEATURE("ssse3", __SSSE3__, 1, 0, 2, 9, 0)                                                     \
    FEATURE("sse4_1", __SSE4_1__, 1, 0, 2, 19, 0)                                                  \
    FEATURE("sse4_2", __SSE4_2__, 1, 0, 2, 20, 0)                                                  \
    FEATURE("sse4a", __SSE4A__, 0x80000001, 0, 2, 6, 0)                                            \
    FEATURE("popcnt", __POPCNT__, 1, 0, 2, 23, 0)                                                  \
    FEATURE("movbe", __MOVBE__, 1, 0, 2, 22, 0)                                                    \
    FEATURE("abm", __LZCNT__, 0x80000001, 0, 2, 5, 0)                                              \
    FEATURE("bmi1", __BMI__, 7, 0, 1, 3, 0)                                                        \
    FEATURE("bmi2", __BMI2__, 7, 0, 1, 8, 0)                                                       \
    FEATURE("gfni", __GFNI__, 7, 0, 2, 8, 0)                                                       \
    FEATURE("avx", __AVX__, 1, 0, 2, 28, 0x6)                                                      \
    FEATURE("f16c", __F16C__, 1, 0, 2, 29, 0x6)                                                    \
    FEATURE("fma", __FMA__, 1, 0, 2, 12, 0x6)                                                      \
    FEATURE("avx2", __AVX2__, 7, 0, 1, 5, 0x6)                                                     \
    FEATURE("avx_vnni", __AVXVNNI__, 7, 1, 0, 4, 0x6)                                              \
    FEATURE("avx512f", __AVX512F__, 7, 0, 1, 16, 0xE6)                                             \
    FEATURE("avx512dq", __AVX512DQ__, 7, 0, 1, 17, 0xE6)                                           \
    FEATURE("avx512cd", __AVX512CD__, 7, 0, 1, 28, 0xE6)                                           \
    FEATURE("avx512bw", __AVX512BW__, 7, 0, 1, 30, 0xE6)                                           \
    FEATURE("avx512vl", __AVX512VL__, 7, 0, 1, 31, 0xE6)                                           \
    FEATURE("avx512ifma", __AVX512IFMA__, 7, 0, 1, 21, 0xE6)                                       \
    FEATURE("avx512vbmi", __AVX512VBMI__, 7, 0, 2, 1, 0xE6)                                        \
    FEATURE("avx512_vbmi2", __AVX512VBMI2__, 7, 0, 2, 6, 0xE6)                                     \
    FEATURE("avx512_vnni", __AVX512VNNI__, 7, 0, 2, 11, 0xE6)                                      \
    FEATURE("avx512_bitalg", __AVX512BITALG__, 7, 0, 2, 12, 0xE6)                                  \
    FEATURE("avx512_vpopcntdq", __AVX512VPOPCNTDQ__, 7, 0, 2, 14, 0xE6)                            \
    FEATURE("avx512_bf16", __AVX512BF16__, 7, 1, 0, 5, 0xE6)                                       \
    FEATURE("avx512_fp16", __AVX512FP16__, 7, 0, 3, 23, 0xE6)                                      \
    FEATURE("amx_tile", __AMX_TILE__, 7, 0, 3, 24, 0x60000)                                        \
    FEATURE("amx_int8", __AMX_INT8__, 7, 0, 3, 25, 0x60000)                                        \
    FEATURE("amx_bf16", __AMX_BF16__, 7, 0, 3, 22, 0x60000)

/* Linux's name; the compiler's macro; the word (1 is AT_HWCAP, 2 is AT_HWCAP2) and its bit. */
#define SPK_ARM_FEATURES(FEATURE)                                                                  \
    FEATURE("asimd", __ARM_NEON, 1, 1)                                                             \
    FEATURE("crc32", __ARM_FEATURE_CRC32, 1, 7)                                                    \
    FEATURE("atomics", __ARM_FEATURE_ATOMICS, 1, 8)                                                \
    FEATURE("fphp", __ARM_FEATURE_FP16_SCALAR_ARITHMETIC, 1, 9)                                    \
    FEATURE("asimdhp", __ARM_FEATURE_FP16_VECTOR_ARITHMETIC, 1, 10)                                \
    FEATURE("asimdrdm", __ARM_FEATURE_QRDMX, 1, 12)                                                \
    FEATURE("jscvt", __ARM_FEATURE_JCVT, 1, 13)                                                    \
    FEATURE("fcma", __ARM_FEATURE_COMPLEX, 1, 14)                                                  \
    FEATURE("sha3", __ARM_FEATURE_SHA3, 1, 17)                                                     \
    FEATURE("asimddp", __ARM_FEATURE_DOTPROD, 1, 20)                                               \
    FEATURE("sve", __ARM_FEATURE_SVE, 1, 22)                                                       \
    FEATURE("asimdfhm", __ARM_FEATURE_FP16_FML, 1, 23)                                             \
    FEATURE("sve2", __ARM_FEATURE_SVE2, 2, 1)                                                      \
    FEATURE("frint", __ARM_FEATURE_FRINT, 2, 8)                                                    \
    FEATURE("svei8mm", __ARM_FEATURE_SVE_MATMUL_INT8, 2, 9)                                        \
    FEATURE("svebf16", __ARM_FEATURE_SVE_BF16, 2, 12)                                              \
    FEATURE("i8mm", __ARM_FEATURE_MATMUL_INT8, 2, 13)                                              \
    FEATURE("bf16", __ARM_FEATURE_BF16_VECTOR_ARITHMETIC, 2, 14)                                   \
    FEATURE("sme", __ARM_FEATURE_SME, 2, 23)

/* Name; machine; the features that a build which names it must use; the compiler flags that give
 * them; and instructions, one of which its code must hold. A machine's best profile comes last. */
#define SPK_CPU_PROFILES(PROFILE)                                                                  \
    PROFILE("generic", "any", "", "", "")                                                          \
    PROFILE("avx2", "x86_64", "avx2 fma f16c", "-mavx2 -mfma -mf16c", "vfmadd|vpmaddubsw")         \
    PROFILE("avx512", "x86_64", "avx512f avx512bw avx512vl avx512dq avx512_vnni", "-mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni", "vpdpbusd") \
    PROFILE("armv8", "aarch64", "asimddp", "-march=armv8.2-a+dotprod+fp16", "sdot")                \
    PROFILE("armv9", "aarch64", "asimddp i8mm", "-march=armv9-a+dotprod+i8mm+fp16+bf16+sve2", "smmla")

/* Compute capability; the suffixes that it can be built with, best first; and what has it. */
#define SPK_GPU_TARGETS(GPU)                                                                       \
    GPU(75, "", "T4, RTX 20")                                                                      \
    GPU(80, "", "A100")                                                                            \
    GPU(86, "", "A10, RTX 30")                                                                     \
    GPU(87, "", "Jetson Orin")                                                                     \
    GPU(89, "", "L4, L40S, RTX 40")                                                                \
    GPU(90, "a", "H100, H200")                                                                     \
    GPU(100, "af", "B200")                                                                         \
    GPU(103, "af", "B300")                                                                         \
    GPU(110, "af", "Jetson Thor")                                                                  \
    GPU(120, "af", "RTX 50, RTX PRO 6000")                                                         \
    GPU(121, "af", "GB10 (DGX Spark)")

/* clang-format on */

#endif
