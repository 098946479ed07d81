/* Chooses the parts in which a prompt's matmuls are summed. */
#include "gemm.cuh"

/* A matrix of few rows, such as a router, would keep few multiprocessors busy even with many
 * tokens, and most matrices would in a short prompt. So their columns are divided, by their shapes
 * alone. Matrices run side by side, and so count together. */
static uint32_t choose_prompt_shift(const cuda_queue *queue, const cuda_fused_matmul &fused,
                                    uint32_t type) {
    uint32_t rows = 0;
    uint32_t all_rows = 0;
    for (uint32_t index = 0; index < fused.matmul_count; index++) {
        const cuda_matmul &matmul = fused.matmuls[index];
        uint32_t own = matmul.weight.rows * (matmul.up ? 2 : 1);
        rows += matmul.weight.type == type ? own : 0;
        all_rows += own;
    }
    bool flat = rows <= (type == SPK_TYPE_F32 ? 640 : 384);
    rows = flat ? rows : all_rows;
    /* Hopper's small batches can fill the rest with narrower items. */
    uint32_t room = queue->multiprocessors * (queue->warpgroups && !flat ? 2 : 3) / 3;
    uint32_t places = fused.short_prompt ? room : flat ? 16 : 0;
    uint32_t least_steps = flat ? 4 : 16;
    uint32_t shift = 0;
    while (!fused.experts && shift < 3 && divide_up(rows, 256) << (shift + 1) <= places &&
           steps_of(fused.x.columns) >= least_steps << (shift + 1)) {
        shift++;
    }
    return shift;
}

void cuda_run_gemm(cuda_queue *queue, const cuda_fused_matmul *fused) {
    Gemm whole = {};
    whole.fused = *fused;
    whole.fused.matmul_count = 0;
    Gemm divided = whole;
    divided.summing = Summing::apart;
    for (uint32_t index = 0; index < fused->matmul_count; index++) {
        const cuda_matmul &matmul = fused->matmuls[index];
        bool narrows = matmul.halves || (matmul.gated.data && !matmul.up); /* parts cannot */
        uint32_t shift = narrows ? 0 : choose_prompt_shift(queue, *fused, matmul.weight.type);
        Gemm &gemm = shift > 0 ? divided : whole;
        gemm.part_shifts[gemm.fused.matmul_count] = shift;
        gemm.fused.matmuls[gemm.fused.matmul_count++] = matmul;
    }
    if (fused->experts && !fused->sorted) {
        cuda_sort_choices(queue, fused, most_batch_rows(queue, whole));
    }
    run_gemm(queue, whole);
    if (divided.fused.matmul_count > 0) {
        divided.follows = whole.fused.matmul_count > 0;
        run_with_adding(queue, divided);
    }
}
