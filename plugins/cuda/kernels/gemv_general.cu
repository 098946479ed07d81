/* The GEMV for any mix of formats, and for borrowed weights. */
#include "gemv.cuh"

struct AllFormats : ResidentFormats {
    static constexpr bool borrows = true;

    DEFINE_VISITOR(static DEVICE, visit, ALL_FORMATS)
};

GemvKernel general_gemv_kernel(uint32_t groups) {
    return groups == 1 ? gemv_kernel_of<AllFormats, 1, 2, 2, 2>()
                       : gemv_kernel_of<AllFormats, 2, 2, 2, 2>();
}
