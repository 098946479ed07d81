/* The narrow product for any mix of formats. */
#include "narrow.cuh"

struct AllFormats {

    DEFINE_VISITOR(static DEVICE, visit, ALL_FORMATS)
};

template <int Groups> KERNEL(narrow_general, Narrow, 32 * narrow_warps, 2) {
    narrow_product<Groups, 2, AllFormats>(arguments, turn);
}

NarrowKernel general_narrow_kernel(uint32_t groups) {
    return groups == 1 ? narrow_general<1> : narrow_general<2>;
}
