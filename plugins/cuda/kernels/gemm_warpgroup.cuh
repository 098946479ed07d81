/* The GEMM on Hopper. One block stays on each multiprocessor. Four of its warps copy
 * activations and packed weights to shared memory, running on into the next item; the other eight
 * unpack one run of columns while wgmma multiplies the run before. */
#ifndef SPK_CUDA_GEMM_WARPGROUP_CUH
#define SPK_CUDA_GEMM_WARPGROUP_CUH

#include "gemm.cuh"

#if SPK_CUDA_WARPGROUPS

constexpr uint32_t workers = 8;
constexpr uint32_t feeders = 4;
constexpr uint32_t most_stages = 5;

/* The feeders describe each item, since the workers have no registers to look ahead with. The last
 * has no rows. */
constexpr uint32_t tickets = 4;

struct Ticket {
    RowNotes notes;
    cuda_batch batch;
    uint32_t block;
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

    __host__ DEVICE constexpr Ring(uint32_t block_steps, uint32_t block_bytes, bool small)
        : stage_steps(!small                                                ? 1
                      : block_steps <= 2 && block_bytes / block_steps > 900 ? 2
                                                                            : 4),
          slot_steps(small ? stage_steps : block_steps),
          tile_bytes(slot_steps / block_steps * block_bytes) {
        while (bytes() > 227 << 10) {
            stages--;
        }
    }
    /* A slot is filled with its first stage. By then the one that it replaces is done. */
    __host__ DEVICE constexpr uint32_t slots() const {
        return divide_up(stages - 1, slot_steps / stage_steps) + 1;
    }
    __host__ DEVICE constexpr uint32_t bytes() const {
        return sizeof(Pipeline) + stages * stage_bytes + slots() * 2 * workers * tile_bytes;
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
    DEVICE uint8_t *x(Ring ring, uint32_t step) const {
        return shared_memory() + sizeof(Pipeline) + stage * stage_bytes +
               step * (stage_bytes / ring.stage_steps);
    }
    DEVICE uint8_t *weights(Ring ring, uint32_t tile) const {
        return shared_memory() + sizeof(Pipeline) + ring.stages * stage_bytes +
               (slot * 2 * workers + tile) * ring.tile_bytes;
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
    static constexpr uint32_t own_tiles = 2 * workers / feeders;
    GemmItem item;
    const uint8_t *tile = NULL; /* one of the warp's own */
    uint2 steps = {};
    uint32_t row = 0;

    /* Of the lane's row in the batch. A warp copies its own lanes' rows. */
    static DEVICE uint32_t row_index(uint32_t warp, uint32_t lane) {
        return 4 * warp + lane % 4 + lane / 4 * 16;
    }
    DEVICE Feed(const Gemm &gemm, GemmItem given, uint32_t warp, uint32_t lane) : item(given) {
        if (item.is_live()) {
            uint32_t index = warp * own_tiles + lane % own_tiles;
            WarpTiles tiles(gemm, item.block, workers, index / 2);
            tile = tiles.address(item.batch, index % 2);
            steps = tiles.steps(gemm);
            row = row_of(gemm.fused, item.batch, row_index(warp, lane));
        }
    }
    /* Returns the lane's row of x. */
    DEVICE uint32_t describe(const Gemm &gemm, Ticket &ticket, uint32_t phase, uint32_t warp,
                             uint32_t lane) const {
        barrier_wait(&ticket.empty, phase ^ 1);
        uint32_t source = ticket.notes.note(gemm, WarpTiles(gemm, item.block, workers, 0),
                                            row_index(warp, lane), row);
        if (warp == 0 && lane == 0) {
            ticket.batch = item.batch;
            ticket.block = item.block;
        }
        barrier_arrive(&ticket.full);
        return source;
    }
    /* Asks L2 for its first steps. */
    DEVICE void prefetch(const Gemm &gemm, uint32_t count, uint32_t lane) const {
        prefetch_steps(gemm, tile, steps.x, least(steps.x + count, steps.y), lane / own_tiles);
    }
};

/* Starts the copies of a stage, whose first step is `step`, within a part. */
template <class Format, bool Small>
DEVICE void fill_stage(const Gemm &gemm, Pipeline &pipeline, const Cursor &cursor, const Feed &own,
                       uint32_t source, uint2 part, uint32_t step, uint32_t warp, uint32_t lane) {
    constexpr Ring ring(Format::block_steps, Format::block_bytes, Small);
    barrier_wait(&pipeline.empty[cursor.stage], cursor.phase ^ 1);
    if ((step - part.x) % ring.slot_steps == 0 && lane < own.own_tiles) {
        bulk_copy(cursor.weights(ring, warp * own.own_tiles + lane),
                  own.tile + block_offset<Format>(step),
                  block_offset<Format>(least(ring.slot_steps, part.y - step)),
                  &pipeline.full[cursor.stage]);
    }
    uint32_t row = 4 * warp + lane / 8;
    uint32_t offset = row * 128 + (lane % 8 ^ row % 8) * 16;
#pragma unroll
    for (uint32_t each = 0; each < (Small ? 2 : 8); each++) {
        if (each == 0 || own.item.batch.count > (each < 4 ? 16 : 64)) {
            const uint4 *from = &at<uint4>(gemm.fused.x.data, step * 8 + lane % 8) +
                                __shfl_sync(all_lanes, source, 4 * each + lane / 8);
#pragma unroll
            for (uint32_t index = 0; index < ring.stage_steps; index++) {
                if (index == 0 || step + index < part.y) {
                    copy_start(cursor.x(ring, index) + offset + each * 2048, from + 8 * index,
                               row + 16 * each < own.item.batch.count);
                }
            }
        }
    }
    barrier_arrive_with_copies(&pipeline.full[cursor.stage]);
}

template <class Format, bool Small>
DEVICE void feed(const Gemm &gemm, const Turn &turn, Pipeline &pipeline, uint32_t warp,
                 uint32_t lane) {
    const cuda_fused_matmul &fused = gemm.fused;
    constexpr Ring ring(Format::block_steps, Format::block_bytes, Small);
    bool early = !fused.experts || fused.sorted;
    if (!early) {
        await(turn, gemm.follows);
    }
    Feed next(gemm, GemmItem(gemm, blockIdx.x), warp, lane);
    GemmItem after(gemm, blockIdx.x + gridDim.x);
    next.prefetch(gemm, 8, lane);
    if (early) {
        await(turn, gemm.follows);
    }
    Cursor cursor;
    for (uint32_t done = 0;; done++) {
        Feed own = next;
        uint32_t source =
            own.describe(gemm, pipeline.items[done % tickets], done / tickets % 2, warp, lane);
        if (own.item.batch.count == 0) {
            break;
        }
        next = Feed(gemm, after, warp, lane);
        after = GemmItem(gemm, blockIdx.x + (done + 2) * gridDim.x);
        source *= steps_of(fused.x.columns) * 8;
        for_parts(gemm, WarpTiles(gemm, own.item.block, workers, 0),
                  [&](uint32_t first, uint32_t end) INLINED {
#pragma unroll 1
                      for (uint32_t step = first; step < end; step += ring.stage_steps) {
                          fill_stage<Format, Small>(gemm, pipeline, cursor, own, source,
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
template <class Format, int Groups, int Held>
DEVICE void multiply_step(Sums<Held> &sums, const typename Format::Step (&weights)[2],
                          const uint8_t *x, uint64_t *last_stage, bool frees, uint32_t lane) {
#pragma unroll
    for (int run = 0; run < 2; run++) {
        uint4 a[2][2];
        warpgroup_wait<1>();
        if (run == 1 && frees) {
            barrier_arrive(last_stage);
        }
        unpack_run<Format>(weights[0], run, lane, a[0]);
        unpack_run<Format>(weights[1], run, lane, a[1]);
#pragma unroll
        for (int index = 0; index < 4; index++) {
            pin(a[index % 2][index / 2]);
        }
        warpgroup_begin();
#pragma unroll
        for (int index = 0; index < 4; index++) {
            warpgroup_multiply<Groups>(sums[index % 2], a[index % 2][index / 2], x,
                                       (2 * run + index / 2) * 32);
        }
        warpgroup_commit();
    }
}

template <class Format, int Groups, int Held>
DEVICE void multiply_steps(Sums<Held> &sums, Pipeline &pipeline, Cursor &cursor, uint32_t steps,
                           uint32_t warp) {
    constexpr Ring ring(Format::block_steps, Format::block_bytes, Groups == 4);
    uint32_t lane = held_lane();
#pragma unroll 1
    for (uint32_t step = 0; step < steps; cursor.leave(ring, step += ring.stage_steps)) {
        barrier_wait(&pipeline.full[cursor.stage], cursor.phase);
        const uint8_t *slot = cursor.weights(ring, 2 * warp);
        typename Format::Step weights[2][2];
        auto load = [&](uint32_t index) {
            for (int tile = 0; tile < 2; tile++) {
                weights[index % 2][tile] = load_step<Format>(slot + tile * ring.tile_bytes,
                                                             step % ring.slot_steps + index, lane);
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
            multiply_step<Format, Groups>(sums, weights[index % 2], cursor.x(ring, index),
                                          &pipeline.empty[cursor.last_stage(ring)],
                                          index == 0 && step > 0, lane);
        }
    }
    warpgroup_wait<0>();
#pragma unroll
    for (uint32_t index = 0; index < 8 * Groups; index++) {
        pin(sums[index % 2][index / 8][index / 2 % 4]);
    }
    if (steps > 0) {
        barrier_arrive(&pipeline.empty[cursor.last_stage(ring)]);
    }
}

/* An item of at most CUDA_IN_TURN_TOKENS rows. */
template <class Format>
DEVICE void multiply_small(const Gemm &gemm, const WarpTiles &tiles, Sums<4> &totals,
                           Pipeline &pipeline, Cursor &cursor, uint32_t warp) {
    for_parts(gemm, tiles, [&](uint32_t first, uint32_t end) INLINED {
        Sums<4> sums = {};
        multiply_steps<Format, 4>(sums, pipeline, cursor, end - first, warp);
#pragma unroll
        for (uint32_t index = 0; index < 32; index++) {
            totals[index % 2][index / 8][index / 2 % 4] +=
                sums[index % 2][index / 8][index / 2 % 4];
        }
    });
}

/* The assembler keeps 32 registers for each loop of wgmma throughout a kernel. So one has at most
 * two loops, and small items have a kernel of their own. */
template <class Format, bool Small>
DEVICE void work(const Gemm &gemm, Pipeline &pipeline, uint32_t warp) {
    Cursor cursor;
    for (uint32_t done = 0;; done++) {
        Ticket &ticket = pipeline.items[done % tickets];
        barrier_wait(&ticket.full, done / tickets % 2);
        uint32_t count = __shfl_sync(all_lanes, ticket.batch.count, 0);
        if (count == 0) {
            return;
        }
        WarpTiles tiles(gemm, __shfl_sync(all_lanes, ticket.block, 0), workers, warp);
        uint32_t steps = tiles.steps(gemm).y - tiles.steps(gemm).x;
        Sums<Small ? 4 : gemm_groups> sums = {};
        if constexpr (Small) {
            multiply_small<Format>(gemm, tiles, sums, pipeline, cursor, warp);
        } else if (count > 64) {
            multiply_steps<Format, 16>(sums, pipeline, cursor, steps, warp);
        } else {
            multiply_steps<Format, 8>(sums, pipeline, cursor, steps, warp);
        }
        store_sums(gemm, WarpTiles(gemm, ticket.block, workers, warp), ticket.batch, sums,
                   ticket.notes, held_lane());
        barrier_arrive(&ticket.empty);
    }
}

template <class Format, bool Small> KERNEL(warpgroup_matmul, Gemm, 32 * (workers + feeders), 1) {
    const Gemm &gemm = arguments;
    auto &pipeline = place<Pipeline>(shared_memory(), 0);
    uint32_t lane = held_lane();
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    if (threadIdx.x < most_stages) {
        barrier_start(&pipeline.full[threadIdx.x], 32 * feeders);
        /* Each thread arrives for its own reads. A __syncwarp() there would serialize wgmma. */
        barrier_start(&pipeline.empty[threadIdx.x], 32 * workers);
    }
    if (threadIdx.x < tickets) {
        barrier_start(&pipeline.items[threadIdx.x].full, 32 * feeders);
        barrier_start(&pipeline.items[threadIdx.x].empty, 32 * workers);
    }
    __syncthreads();
    if (warp >= workers) {
        give_registers<Small ? 72 : 40>();
        feed<Format, Small>(gemm, turn, pipeline, warp - workers, lane);
    } else {
        take_registers<Small ? 216 : 232>();
        await(turn, gemm.follows);
        work<Format, Small>(gemm, pipeline, warp);
    }
}

template <class Format> GemmKernel warpgroup_kernel_of(bool small) {
    return {small ? warpgroup_matmul<Format, true> : warpgroup_matmul<Format, false>,
            Ring(Format::block_steps, Format::block_bytes, small).bytes(), true};
}

#else

template <class Format> GemmKernel warpgroup_kernel_of(bool) {
    return {};
}

#endif

/* A format must have something to unpack. Otherwise the assembler loads it straight into the
 * operands' registers, ahead of the wait, while wgmma still reads them. The tests look for that. */
#define DEFINE_WARPGROUP_KERNELS(name, LIST)                                                       \
    DEFINE_VISITOR(static, name##_formats, LIST)                                                   \
    GemmKernel name(uint32_t type, bool small) {                                                   \
        GemmKernel kernel = {};                                                                    \
        name##_formats(                                                                            \
            type, [&](auto format) { kernel = warpgroup_kernel_of<decltype(format)>(small); });    \
        return kernel;                                                                             \
    }

#endif
