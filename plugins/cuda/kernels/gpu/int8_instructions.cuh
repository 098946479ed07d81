/* The tensor cores' instructions for signed bytes. The tests replace this file too. */
#ifndef SPK_CUDA_INT8_INSTRUCTIONS_CUH
#define SPK_CUDA_INT8_INSTRUCTIONS_CUH

#include "instructions.cuh"

/* sums[16 x 8] += a[16 x 32] b[32 x 8], in the fragments of mma.m16n8k32. */
DEVICE void multiply_bytes(int32_t (&sums)[4], const uint4 &a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

#if SPK_CUDA_WARPGROUPS

DEVICE void pin(int32_t &value) {
    asm volatile("" : "+r"(value)::"memory");
}

#define SUMS(n) "+r"(sums[n][0]), "+r"(sums[n][1]), "+r"(sums[n][2]), "+r"(sums[n][3])

/* Starts sums[64 x 128] += a[64 x 32] b[32 x 128] in four warps. Both are swizzled rows of 64
 * bytes, aligned to 512, and `offset` is the bytes before the 32 columns within a row. */
DEVICE void warpgroup_multiply_bytes(int32_t (&sums)[16][4], const void *a, const void *b,
                                     uint32_t offset) {
    auto describe = [&](const void *rows) {
        return 0x8000002000000000ULL |
               (((shared_address(rows) >> 4 & 0x3FFF) | 0x10000) + offset / 16);
    };
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 {"
                 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
                 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
                 "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
                 "}, %64, %65, 1;"
                 : SUMS(0), SUMS(1), SUMS(2), SUMS(3), SUMS(4), SUMS(5), SUMS(6), SUMS(7), SUMS(8),
                   SUMS(9), SUMS(10), SUMS(11), SUMS(12), SUMS(13), SUMS(14), SUMS(15)
                 : "l"(describe(a)), "l"(describe(b)));
}

#undef SUMS
#endif

#endif
