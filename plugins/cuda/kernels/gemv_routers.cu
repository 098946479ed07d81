/* The GEMV for a router in F32, and for the shared expert that shares its launch. A router has few
 * tiles, each of which would take a multiprocessor long to read, so several blocks share its rows.
 */
#include "gemv.cuh"

/* F32 that is rounded as it is loaded, and so takes half the registers. */
struct RoundedF32 : F16 {
    static constexpr uint32_t block_bytes = F32::block_bytes;

    static DEVICE Step load(const uint8_t *block, uint32_t step, uint32_t lane) {
        F32::Step loaded = F32::load(block, step, lane);
        Step rounded;
#pragma unroll
        for (int index = 0; index < 16; index++) {
            rounded.word[index] = F32::pair<Halves>(&loaded.word[2 * index]).bits;
        }
        return rounded;
    }
};

struct RouterFormats : ResidentFormats {
    static constexpr bool splits_rows = true;

    DEFINE_VISITOR(static DEVICE, visit_common, COMMON_FORMATS)

    template <class Visit> static DEVICE void visit(uint32_t type, Visit visit) {
        if (!visit_common(type, visit)) {
            visit(RoundedF32());
        }
    }
};

DEFINE_VISITOR(static, common_formats, COMMON_FORMATS)

GemvKernel router_gemv_kernel(const cuda_fused_matmul &fused) {
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        uint32_t type = fused.matmuls[index].weight.type;
        if (fused.experts || (type != SPK_TYPE_F32 && !common_formats(type, [](auto) {}))) {
            return {};
        }
    }
    return gemv_kernel_of<RouterFormats, 1, 2, 2, 2, 1>();
}
