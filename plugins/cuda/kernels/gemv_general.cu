/* The GEMV for any mix of formats, and for borrowed weights. */
#include "gemv.cuh"

struct AllFormats {
    static constexpr bool borrows = true;

    DEFINE_VISITOR(static DEVICE, visit, ALL_FORMATS)
};

template <int Groups> KERNEL(gemv_general, Gemv, 32 * gemv_warps, 2) {
    multiply_shares<Groups, 2, AllFormats>(arguments, turn);
}

GemvKernel general_gemv_kernel(uint32_t groups) {
    return groups == 1 ? gemv_general<1> : gemv_general<2>;
}
