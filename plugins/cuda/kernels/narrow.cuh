/* How the narrow product divides its work.
 *
 * An item is one tile, or a gate's and an up projection's, times a batch of rows that share their
 * weights. A team of warps takes an item, and each member a part of its columns. A part comes in
 * rounds, which are what is copied to shared memory at a time. */
#ifndef SPK_CUDA_NARROW_CUH
#define SPK_CUDA_NARROW_CUH

#include "formats/formats.cuh"
#include "operand.cuh"

constexpr uint32_t narrow_warps = 16;
/* The most rows, or choices, of one launch. */
constexpr uint32_t narrow_rows = 32 * narrow_warps / 2;
constexpr uint32_t max_slots = 4;

template <class Format>
constexpr uint32_t round_steps = Format::block_steps > 1      ? Format::block_steps
                                 : Format::block_bytes < 1024 ? 4
                                 : Format::block_bytes < 4096 ? 2
                                                              : 1;

struct Rounds {
    uint32_t first_tile; /* of the product, among all the launch's */
    uint32_t count;      /* in a tile */
    uint32_t bytes;
    uint32_t steps;
};

struct Narrow {
    cuda_matmul matmul;
    Rounds rounds[CUDA_MAX_PRODUCTS];
    uint32_t tile_count;
    uint32_t first_row;
    uint32_t rows;
    uint32_t team_shift; /* log2 of a team's warps */
    uint32_t slots;      /* in each warp's ring of rounds */
    uint32_t slot_bytes;
    uint32_t capacity; /* the most rows in a batch */
    uint32_t tune;
};

/* The start of shared memory. The partial sums follow it, and then the rings. */
struct alignas(128) NarrowShared {
    uint64_t filled[narrow_warps][max_slots];
    float factors[narrow_rows];    /* of each row of x: what is left of its norm */
    uint16_t experts[narrow_rows]; /* of each choice */
    uint8_t order[narrow_rows];    /* the choices, by expert */
    uint8_t starts[narrow_rows];   /* of each batch, in `order` */
    uint8_t counts[narrow_rows];
    uint32_t leaders[narrow_rows / 32];
};

/* Two sets, used by turns, so that one barrier an item is enough. */
__host__ DEVICE uint32_t partial_bytes(uint32_t capacity) {
    return 2 * narrow_warps * capacity * CUDA_TILE_ROWS * sizeof(float);
}

/* A warp's part of an item. */
struct Part {
    uint32_t product;
    uint32_t tile;
    uint32_t batch;
    uint32_t first; /* rounds */
    uint32_t end;

    DEVICE Part(const Narrow &narrow, uint32_t item, uint32_t batches, uint32_t member) {
        tile = batches == 1 ? item : item / batches;
        batch = item - tile * batches;
        product = 0;
#pragma unroll
        for (uint32_t later = 1; later < CUDA_MAX_PRODUCTS; later++) {
            product += tile >= narrow.rounds[later].first_tile;
        }
        tile -= narrow.rounds[product].first_tile;
        uint32_t shift = narrow.team_shift - (narrow.matmul.products[product].up ? 1 : 0);
        uint32_t share = member & ((1 << shift) - 1);
        first = narrow.rounds[product].count * share >> shift;
        end = narrow.rounds[product].count * (share + 1) >> shift;
    }
};

/* Walks through a warp's rounds, item after item, a ring's length ahead of their use. */
struct Feeder {
    uint32_t item;
    const uint8_t *from = NULL;
    uint32_t left = 0;
    uint32_t round_bytes = 0;

    /* False once there is nothing left to start. */
    DEVICE bool feed(const Narrow &narrow, NarrowShared &shared, uint32_t batches, uint32_t warp,
                     uint8_t *ring, uint32_t slot, uint32_t lane) {
        for (; left == 0; item += gridDim.x * (narrow_warps >> narrow.team_shift)) {
            if (item >= narrow.tile_count * batches) {
                return false;
            }
            uint32_t member = warp & ((1 << narrow.team_shift) - 1);
            Part part(narrow, item, batches, member);
            const cuda_product &product = narrow.matmul.products[part.product];
            uint32_t plane =
                narrow.matmul.experts ? shared.experts[shared.order[shared.starts[part.batch]]] : 0;
            size_t tile = plane * divide_up(product.weight.rows, CUDA_TILE_ROWS) + part.tile;
            bool up = product.up && 2 * member >> narrow.team_shift;
            round_bytes = narrow.rounds[part.product].bytes;
            from = (up ? product.up : product.weight.tiles) + tile * product.weight.tile_bytes +
                   part.first * round_bytes;
            left =
                least(part.end * round_bytes, product.weight.tile_bytes) - part.first * round_bytes;
        }
        uint32_t bytes = least(left, round_bytes);
        fill(ring + slot * narrow.slot_bytes, from, bytes, &shared.filled[warp][slot], lane);
        from += bytes;
        left -= bytes;
        return true;
    }
};

/* Sorts the choices by expert, and cuts them into batches, of which it returns the number. */
DEVICE uint32_t batch_choices(const Narrow &narrow, NarrowShared &shared) {
    uint32_t choice = threadIdx.x;
    bool live = choice < narrow.rows;
    uint32_t expert = live ? least(__ldcg(&narrow.matmul.experts[narrow.first_row + choice]),
                                   narrow.matmul.expert_count - 1)
                           : 0;
    if (live) {
        shared.experts[choice] = uint16_t(expert);
    }
    __syncthreads();
    uint32_t lower = 0;
    uint32_t earlier = 0;
    uint32_t same = 0;
#pragma unroll 2
    for (uint32_t other = 0; live && other < narrow.rows; other++) {
        lower += shared.experts[other] < expert;
        same += shared.experts[other] == expert;
        earlier += shared.experts[other] == expert && other < choice;
    }
    bool leads = live && earlier % narrow.capacity == 0;
    uint32_t leaders = __ballot_sync(all_lanes, leads);
    if (live) {
        shared.order[lower + earlier] = uint8_t(choice);
    }
    if (choice < narrow_rows && choice % 32 == 0) {
        shared.leaders[choice / 32] = __popc(leaders);
    }
    __syncthreads();
    uint32_t batch = __popc(leaders & ((1U << choice % 32) - 1));
    uint32_t batches = 0;
#pragma unroll
    for (uint32_t warp = 0; warp < narrow_rows / 32; warp++) {
        batches += shared.leaders[warp];
        batch += warp < choice / 32 ? shared.leaders[warp] : 0;
    }
    if (leads) {
        shared.starts[batch] = uint8_t(lower + earlier);
        shared.counts[batch] = uint8_t(least(narrow.capacity, same - earlier));
    }
    __syncthreads();
    return __shfl_sync(all_lanes, batches, 0);
}

/* The rows of one batch, counted from the launch's first. */
struct Rows {
    const uint8_t *order; /* NULL if they are consecutive */
    uint32_t first;
    uint32_t count;

    DEVICE Rows(const Narrow &narrow, const NarrowShared &shared, uint32_t batch) {
        order = narrow.matmul.experts ? shared.order : NULL;
        first = order ? shared.starts[batch] : batch * narrow.capacity;
        count = order ? shared.counts[batch] : least(narrow.capacity, narrow.rows - first);
    }
    DEVICE uint32_t operator[](uint32_t index) const {
        return order ? order[first + index] : first + index;
    }
};

/* The row of x that a row of the launch reads. */
DEVICE uint32_t source_of(const Narrow &narrow, uint32_t row) {
    row += narrow.first_row;
    return narrow.matmul.choices_per_x == 1 ? row : row / narrow.matmul.choices_per_x;
}

#endif
