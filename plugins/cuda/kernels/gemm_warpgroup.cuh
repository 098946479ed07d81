/* The GEMM on Hopper. One block stays on each multiprocessor. Four of its warps copy
 * activations and packed weights to shared memory, running on into the next item; the others
 * unpack one run of columns while wgmma multiplies the run before. A kernel is for batches of up to
 * so many `Tokens`. */
#ifndef SPK_CUDA_GEMM_WARPGROUP_CUH
#define SPK_CUDA_GEMM_WARPGROUP_CUH

#include "stream_k.cuh"

#if SPK_CUDA_WARPGROUPS

constexpr uint32_t feeders = 4;
constexpr uint32_t most_stages = 5;

/* A warp takes a pair of tiles. But one warp unpacks too slowly to keep up with a smaller batch, so
 * there two warps each take half the rows of both. */
__host__ DEVICE constexpr uint32_t workers_for(uint32_t tokens) {
    return tokens < CUDA_GEMM_TOKENS ? 2 * most_pairs : most_pairs;
}

/* The feeders describe each item, since the workers have no registers to look ahead with. The last
 * has no rows. */
constexpr uint32_t tickets = 4;

struct Ticket {
    RowNotes notes;
    cuda_batch batch;
    uint32_t block;
    uint2 steps;
    bool resumes;
    bool hands_over;
    uint64_t full;
    uint64_t empty;
};

/* The stages of x follow it, and then the slots for weights. */
struct alignas(1024) Pipeline {
    Ticket items[tickets];
    uint64_t full[most_stages];
    uint64_t empty[most_stages];
};

/* The pipeline's sizes for a format. A stage has one step of a large item. Unpacking bounds a small
 * one, so there it has several, which take one wait and have constant offsets. */
struct Ring {
    uint32_t stage_steps;
    uint32_t slot_steps;
    uint32_t tile_bytes; /* in a slot */
    uint32_t stages = most_stages;

    __host__ DEVICE constexpr Ring(uint32_t block_steps, uint32_t block_bytes, uint32_t tokens)
        : stage_steps(least(CUDA_GEMM_TOKENS / tokens,
                            block_steps <= 2 && block_bytes / block_steps > 900 ? 2 : 4)),
          slot_steps(stage_steps > block_steps ? stage_steps : block_steps),
          tile_bytes(slot_steps / block_steps * block_bytes) {
        while (bytes() > 227 << 10) {
            stages--;
        }
    }
    __host__ DEVICE constexpr uint32_t step_bytes() const {
        return stage_bytes / stage_steps;
    }
    /* A slot is filled with its first stage. By then the one that it replaces is done. */
    __host__ DEVICE constexpr uint32_t slots() const {
        return divide_up(stages - 1, slot_steps / stage_steps) + 1;
    }
    __host__ DEVICE constexpr uint32_t bytes() const {
        return sizeof(Pipeline) + stages * stage_bytes + slots() * 2 * most_pairs * tile_bytes;
    }
};

/* A place in the pipeline, which the two kinds of warp count alike. */
struct Cursor {
    uint32_t stage = 0;
    uint32_t phase = 0;
    uint32_t slot = 0;

    DEVICE uint32_t last_stage(Ring ring) const {
        return (stage > 0 ? stage : ring.stages) - 1;
    }
    DEVICE uint8_t *x() const {
        return shared_memory() + sizeof(Pipeline) + stage * stage_bytes;
    }
    DEVICE StagedByte *weights(Ring ring, uint32_t tile) const {
        return &place<StagedByte>(shared_memory(),
                                  sizeof(Pipeline) + ring.stages * stage_bytes +
                                      (slot * 2 * most_pairs + tile) * ring.tile_bytes);
    }
    /* `done` counts the part's steps up to the stage's end. */
    DEVICE void leave(Ring ring, uint32_t done) {
        stage = stage + 1 == ring.stages ? 0 : stage + 1;
        phase ^= stage == 0;
        if (done % ring.slot_steps == 0) {
            slot = slot + 1 == ring.slots() ? 0 : slot + 1;
        }
    }
};

/* What a feeding lane knows of an item. Its loads are made an item ahead, and those of the item's
 * batch two ahead, so that the copies never pause. */
struct Feed {
    static constexpr uint32_t own_tiles = 2 * most_pairs / feeders;
    GemmItem item;
    const uint8_t *tile = NULL; /* one of the warp's own */
    uint2 steps = {};
    uint32_t row = 0;

    /* Of the lane's row in the batch. A warp copies its own lanes' rows. */
    static DEVICE uint32_t row_index(uint32_t warp, uint32_t lane) {
        return 4 * warp + lane % 4 + lane / 4 * 16;
    }
    DEVICE Feed(const Gemm &gemm, uint32_t done, GemmItem given, uint32_t warp, uint32_t lane)
        : item(given) {
        if (item.is_live()) {
            uint32_t index = warp * own_tiles + lane % own_tiles;
            WarpTiles tiles(gemm, item.block, index / 2);
            tile = tiles.address(item.batch, index % 2);
            steps = Leg(gemm, done).steps(tiles.steps(gemm));
            row = row_of(gemm.fused, item.batch, row_index(warp, lane));
        }
    }
    /* Returns the lane's row of x. */
    DEVICE uint32_t describe(const Gemm &gemm, Pipeline &pipeline, uint32_t done, uint32_t warp,
                             uint32_t lane) const {
        Ticket &ticket = pipeline.items[done % tickets];
        barrier_wait(&ticket.empty, (done / tickets + 1) % 2);
        uint32_t source =
            ticket.notes.note(gemm, WarpTiles(gemm, item.block, 0), row_index(warp, lane), row);
        if (warp == 0 && lane == 0) {
            ticket.batch = item.batch;
            ticket.block = item.block;
            ticket.steps = steps;
            Leg leg(gemm, done);
            ticket.resumes = leg.resumes();
            ticket.hands_over = leg.hands_over();
        }
        barrier_arrive(&ticket.full);
        return source;
    }
    /* Asks L2 for its first steps. */
    DEVICE void prefetch(const Gemm &gemm, uint32_t count, uint32_t lane) const {
        prefetch_steps(gemm, tile, steps.x, least(steps.x + count, steps.y), lane / own_tiles);
    }
};

/* Starts the copies of a stage, whose first step is `step`, within a part. `sources` is where the
 * lane's piece of each 16th row starts, in 16 bytes. */
template <class Format, int Tokens>
DEVICE void fill_stage(const Gemm &gemm, Pipeline &pipeline, const Cursor &cursor, const Feed &own,
                       const uint32_t (&sources)[Tokens / 16], uint2 part, uint32_t step,
                       uint32_t warp, uint32_t lane) {
    constexpr Ring ring(Format::block_steps, Format::block_bytes, Tokens);
    barrier_wait(&pipeline.empty[cursor.stage], cursor.phase ^ 1);
    if ((step - part.x) % ring.slot_steps == 0 && lane < own.own_tiles &&
        warp * own.own_tiles < 2 * gemm.pairs) {
        bulk_copy(cursor.weights(ring, warp * own.own_tiles + lane),
                  own.tile + block_offset<Format>(step),
                  block_offset<Format>(least(ring.slot_steps, part.y - step)),
                  &pipeline.full[cursor.stage], gemm.reads_once);
    }
    uint32_t row = 4 * warp + lane / 8;
    uint8_t *to = cursor.x() + row * 128 + (lane % 8 ^ row % 8) * 16;
#pragma unroll
    for (uint32_t each = 0; each < Tokens / 16; each++) {
        if ((each == 1 && Tokens == 32 && own.item.batch.count <= 16) ||
            (each == 4 && own.item.batch.count <= 64)) {
            break;
        }
#pragma unroll
        for (uint32_t index = 0; index < ring.stage_steps; index++) {
            if (index < Format::block_steps || step + index < part.y) {
                copy_start(to + index * ring.step_bytes() + each * 2048,
                           &at<uint4>(gemm.fused.x.data, sources[each] + 8 * step) + 8 * index,
                           row + 16 * each < own.item.batch.count);
            }
        }
    }
    barrier_arrive_with_copies(&pipeline.full[cursor.stage]);
}

template <class Format, int Tokens>
DEVICE void feed(const Gemm &gemm, const Turn &turn, Pipeline &pipeline, uint32_t warp,
                 uint32_t lane) {
    const cuda_fused_matmul &fused = gemm.fused;
    constexpr Ring ring(Format::block_steps, Format::block_bytes, Tokens);
    bool early = !fused.experts || fused.sorted;
    if (!early) {
        await(turn, gemm.follows);
    }
    Feed next(gemm, 0, GemmItem(gemm, Leg(gemm, 0).item), warp, lane);
    next.prefetch(gemm, 8, lane);
    GemmItem after(gemm, Leg(gemm, 1).item);
    if (early) {
        await(turn, gemm.follows);
    }
    Cursor cursor;
    for (uint32_t done = 0;; done++) {
        Feed own = next;
        uint32_t source = own.describe(gemm, pipeline, done, warp, lane);
        if (own.item.batch.count == 0) {
            break;
        }
        next = Feed(gemm, done + 1, after, warp, lane);
        after = GemmItem(gemm, Leg(gemm, done + 2).item);
        source *= steps_of(fused.x.columns) * 8;
        uint32_t sources[Tokens / 16];
#pragma unroll
        for (uint32_t each = 0; each < Tokens / 16; each++) {
            sources[each] = __shfl_sync(all_lanes, source, 4 * each + lane / 8) + lane % 8;
        }
        for_parts(gemm, WarpTiles(gemm, own.item.block, 0), own.steps,
                  [&](uint32_t first, uint32_t end, bool) INLINED {
#pragma unroll 1
                      for (uint32_t step = first; step < end; step += ring.stage_steps) {
                          fill_stage<Format, Tokens>(gemm, pipeline, cursor, own, sources,
                                                     {first, end}, step, warp, lane);
                          cursor.leave(ring, step + ring.stage_steps - first);
                      }
                  });
    }
    copy_commit();
    copy_wait<0>();
    end_turn();
}

/* With `frees`, the stage before this one is let go once its last wgmma is done. */
template <class Format, int Groups, int Tiles, int Held>
DEVICE void multiply_step(float (&sums)[Tiles][Held][4],
                          const typename Format::Step (&weights)[Tiles], const uint8_t *x,
                          uint32_t offset, uint64_t *last_stage, bool frees, uint32_t lane) {
#pragma unroll
    for (int run = 0; run < 2; run++) {
        uint4 a[Tiles][2];
        warpgroup_wait<1>();
        if (run == 1 && frees) {
            barrier_arrive(last_stage);
        }
#pragma unroll
        for (int tile = 0; tile < Tiles; tile++) {
            unpack_run<Format>(weights[tile], run, lane, a[tile]);
        }
#pragma unroll
        for (int index = 0; index < 2 * Tiles; index++) {
            pin(a[index % Tiles][index / Tiles]);
        }
        warpgroup_begin();
#pragma unroll
        for (int index = 0; index < 2 * Tiles; index++) {
            warpgroup_multiply<Groups>(sums[index % Tiles], a[index % Tiles][index / Tiles], x,
                                       offset + (2 * run + index / Tiles) * 32);
        }
        warpgroup_commit();
    }
}

/* The lane takes the weights that `lane` has, in the item's tiles from `first_tile` on. */
template <class Format, int Tokens, int Groups, int Tiles, int Held>
DEVICE void multiply_steps(float (&sums)[Tiles][Held][4], Pipeline &pipeline, Cursor &cursor,
                           uint32_t steps, uint32_t first_tile, uint32_t lane) {
    constexpr Ring ring(Format::block_steps, Format::block_bytes, Tokens);
    if (steps == 0) {
        return;
    }
    auto each_sum = [&](auto visit) INLINED {
#pragma unroll
        for (uint32_t index = 0; index < 4 * Tiles * Groups; index++) {
            visit(sums[index / 4 / Groups][index / 4 % Groups][index % 4]);
        }
    };
    /* The assembler serializes wgmma whose sums come straight from a choice between paths. */
    each_sum([](float &sum) { sum += 0.0F; });
#pragma unroll 1
    for (uint32_t step = 0; step < steps; cursor.leave(ring, step += ring.stage_steps)) {
        barrier_wait(&pipeline.full[cursor.stage], cursor.phase);
        const StagedByte *slot = cursor.weights(ring, first_tile);
        uint32_t within = ring.slot_steps > ring.stage_steps ? step % ring.slot_steps : 0;
        typename Format::Step weights[2][Tiles];
        auto load = [&](uint32_t index) {
            for (int tile = 0; tile < Tiles; tile++) {
                const StagedByte *own = slot + tile * ring.tile_bytes;
                weights[index % 2][tile] = ring.slot_steps > ring.stage_steps
                                               ? Format::load(own, within + index, lane)
                                               : load_step<Format>(own, index, lane);
            }
        };
        load(0);
#pragma unroll
        for (uint32_t index = 0; index < ring.stage_steps; index++) {
            if (index % Format::block_steps == 0 && index > 0 && step + index >= steps) {
                break;
            }
            if (index + 1 < ring.stage_steps) {
                load(index + 1);
            }
            multiply_step<Format, Groups>(
                sums, weights[index % 2], cursor.x(), index * ring.step_bytes(),
                &pipeline.empty[cursor.last_stage(ring)], index == 0 && step > 0, lane);
        }
    }
    warpgroup_wait<0>();
    each_sum([](float &sum) { pin(sum); });
    barrier_arrive(&pipeline.empty[cursor.last_stage(ring)]);
}

/* Tells the compiler that the whole warp agrees. */
DEVICE bool is_set(bool flag) {
    return __shfl_sync(all_lanes, int(flag), 0);
}

/* The assembler keeps 32 registers for each loop of wgmma throughout a kernel, so one has at most
 * two. The second is for the end of an expert's tokens. */
template <class Format>
DEVICE void work_on_large(const Gemm &gemm, const Ticket &ticket, Pipeline &pipeline,
                          Cursor &cursor, uint32_t count, uint32_t warp) {
    uint32_t steps = __shfl_sync(all_lanes, ticket.steps.y - ticket.steps.x, 0);
    GemmSums sums = {};
    if (is_set(ticket.resumes)) {
        Handover(gemm, blockIdx.x - 1, most_pairs, warp, held_lane()).take(sums[0], sums[1]);
    }
    if (count > 64) {
        multiply_steps<Format, CUDA_GEMM_TOKENS, 16>(sums, pipeline, cursor, steps, 2 * warp,
                                                     held_lane());
    } else {
        multiply_steps<Format, CUDA_GEMM_TOKENS, 8>(sums, pipeline, cursor, steps, 2 * warp,
                                                    held_lane());
    }
    if (is_set(ticket.hands_over)) {
        Handover(gemm, blockIdx.x, most_pairs, warp, held_lane()).give(sums[0], sums[1]);
        return;
    }
    store_sums(gemm, WarpTiles(gemm, __shfl_sync(all_lanes, ticket.block, 0), warp),
               {ticket.batch.expert, 0, __shfl_sync(all_lanes, ticket.batch.count, 0)}, sums,
               ticket.notes, held_lane());
}

/* Each half of the warp has had one tile for all the tokens, and now gets both for half of them. */
template <int Groups>
DEVICE void trade_halves(const float (&own)[Groups][4], Sums<Groups / 2> &sums, bool upper) {
#pragma unroll
    for (uint32_t index = 0; index < 2 * Groups; index++) {
        float early = own[index / 4][index % 4];
        float late = own[Groups / 2 + index / 4][index % 4];
        float traded = __shfl_xor_sync(all_lanes, upper ? early : late, 16);
        sums[0][index / 4][index % 4] = upper ? traded : early;
        sums[1][index / 4][index % 4] = upper ? late : traded;
    }
}

template <class Format, int Tokens>
DEVICE void work_on_small(const Gemm &gemm, const Ticket &ticket, Pipeline &pipeline,
                          Cursor &cursor, uint32_t warp) {
    constexpr int groups = Tokens / 8;
    WarpTiles tiles(gemm, __shfl_sync(all_lanes, ticket.block, 0), warp / 2);
    uint32_t upper = held_lane() / 16;
    uint32_t lane = held_lane() % 16 + warp % 2 * 16;
    float totals[groups][4] = {};
    float part[1][groups][4] = {};
    bool in_turn = gemm.summing == Summing::in_turn;
    if (is_set(ticket.resumes)) {
        Handover(gemm, blockIdx.x - 1, 2 * most_pairs, warp, held_lane())
            .take(part[0], totals, in_turn);
    }
    uint2 steps = {__shfl_sync(all_lanes, ticket.steps.x, 0),
                   __shfl_sync(all_lanes, ticket.steps.y, 0)};
    for_parts(gemm, tiles, steps, [&](uint32_t first, uint32_t end, bool whole) INLINED {
        multiply_steps<Format, Tokens, groups>(part, pipeline, cursor, end - first,
                                               (warp & ~1U) + upper, lane);
#pragma unroll
        for (uint32_t index = 0; index < 4 * groups && whole; index++) {
            totals[index / 4][index % 4] += part[0][index / 4][index % 4];
            part[0][index / 4][index % 4] = 0;
        }
    });
    if (is_set(ticket.hands_over)) {
        Handover(gemm, blockIdx.x, 2 * most_pairs, warp, held_lane())
            .give(part[0], totals, in_turn);
        return;
    }
    Sums<groups / 2> sums;
    trade_halves(totals, sums, upper);
    store_sums<groups / 2, true>(gemm, WarpTiles(gemm, ticket.block, warp / 2), ticket.batch, sums,
                                 ticket.notes, lane, upper * Tokens / 2);
}

template <class Format, int Tokens>
DEVICE void work(const Gemm &gemm, Pipeline &pipeline, uint32_t warp) {
    Cursor cursor;
    for (uint32_t done = 0;; done++) {
        Ticket &ticket = pipeline.items[done % tickets];
        barrier_wait(&ticket.full, done / tickets % 2);
        uint32_t count = __shfl_sync(all_lanes, ticket.batch.count, 0);
        if (count == 0) {
            return;
        }
        if constexpr (Tokens < CUDA_GEMM_TOKENS) {
            work_on_small<Format, Tokens>(gemm, ticket, pipeline, cursor, warp);
        } else {
            work_on_large<Format>(gemm, ticket, pipeline, cursor, count, warp);
        }
        barrier_arrive(&ticket.empty);
    }
}

template <class Format, int Tokens>
KERNEL(warpgroup_matmul, Gemm, 32 * (workers_for(Tokens) + feeders), 1) {
    constexpr uint32_t workers = workers_for(Tokens);
    constexpr bool small = Tokens < CUDA_GEMM_TOKENS;
    const Gemm &gemm = arguments;
    auto &pipeline = place<Pipeline>(shared_memory(), 0);
    uint32_t lane = held_lane();
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    uint32_t busy = workers / most_pairs * gemm.pairs;
    if (threadIdx.x < most_stages) {
        barrier_start(&pipeline.full[threadIdx.x], 32 * feeders);
        /* Each thread arrives for its own reads. A __syncwarp() there would serialize wgmma. */
        barrier_start(&pipeline.empty[threadIdx.x], 32 * busy);
    }
    if (threadIdx.x < tickets) {
        barrier_start(&pipeline.items[threadIdx.x].full, 32 * feeders);
        barrier_start(&pipeline.items[threadIdx.x].empty, 32 * busy);
    }
    __syncthreads();
    if (warp >= workers) {
        give_registers<small ? 64 : 56>();
        feed<Format, Tokens>(gemm, turn, pipeline, warp - workers, lane);
    } else if (warp < busy) {
        take_registers<small ? 104 : 224>();
        await(turn, gemm.follows);
        work<Format, Tokens>(gemm, pipeline, warp);
    }
}

template <class Format, int Tokens = CUDA_LEAST_BATCH> GemmKernel smallest_kernel(uint32_t rows) {
    if constexpr (Tokens < CUDA_GEMM_TOKENS) {
        if (rows > Tokens) {
            return smallest_kernel<Format, 2 * Tokens>(rows);
        }
    }
    return {warpgroup_matmul<Format, Tokens>,
            Ring(Format::block_steps, Format::block_bytes, Tokens).bytes(),
            workers_for(Tokens) + feeders,
            true,
            Tokens < CUDA_GEMM_TOKENS,
            450 + 7 * Tokens};
}

template <class Format> GemmKernel warpgroup_kernel_of(uint32_t rows) {
    return smallest_kernel<Format>(rows);
}

#else

template <class Format> GemmKernel warpgroup_kernel_of(uint32_t) {
    return {};
}

#endif

/* A format must have something to unpack. Otherwise the assembler loads it straight into the
 * operands' registers, ahead of the wait, while wgmma still reads them. The tests look for that. */
#define DEFINE_WARPGROUP_KERNELS(name, LIST)                                                       \
    DEFINE_VISITOR(static, name##_formats, LIST)                                                   \
    GemmKernel name(uint32_t type, uint32_t rows) {                                                \
        GemmKernel kernel = {};                                                                    \
        name##_formats(                                                                            \
            type, [&](auto format) { kernel = warpgroup_kernel_of<decltype(format)>(rows); });     \
        return kernel;                                                                             \
    }

#endif
