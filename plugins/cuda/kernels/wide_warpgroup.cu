/* The wide product on Hopper's wgmma, which multiplies one run of columns while the warps unpack
 * the next. */
#include "wide.cuh"

bool cuda_has_warpgroups(void) {
    return SPK_CUDA_WARPGROUPS;
}

#if SPK_CUDA_WARPGROUPS

struct WarpgroupEngine {
    /* The step before may still be being read. */
    static constexpr uint32_t stages = wide_lead + 2;

    static DEVICE void publish() {
        warpgroup_publish();
    }
    template <class Format>
    static DEVICE void run(WideSums &sums, const typename Format::Step (&weights)[2],
                           const uint8_t *stage, uint32_t, uint32_t lane) {
#pragma unroll
        for (int run = 0; run < 2; run++) {
            uint4 a[2][2];
            warpgroup_wait<1>();
            unpack_run<Format>(weights[0], run, lane, a[0]);
            unpack_run<Format>(weights[1], run, lane, a[1]);
#pragma unroll
            for (int index = 0; index < 4; index++) {
                pin(a[index % 2][index / 2]);
            }
            warpgroup_begin();
#pragma unroll
            for (int index = 0; index < 4; index++) {
                warpgroup_multiply(sums[index % 2], a[index % 2][index / 2],
                                   stage + (2 * run + index / 2) * 32);
            }
            warpgroup_commit();
        }
    }
    static DEVICE void finish(WideSums &sums) {
        warpgroup_wait<0>();
#pragma unroll
        for (uint32_t index = 0; index < 8 * wide_groups; index++) {
            pin(sums[index / 4 / wide_groups][index / 4 % wide_groups][index % 4]);
        }
    }
};

#define FORMATS(X) COMMON_FORMATS(X) X(F16) X(BF16) X(Q4_0) X(IQ4_XS)

DEFINE_WIDE_KERNELS(warpgroup_wide_kernel, WarpgroupEngine, FORMATS)

#else

WideKernel warpgroup_wide_kernel(uint32_t) {
    return {};
}

#endif
