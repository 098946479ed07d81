/* The product for generation, which is bound by reading the weights. Tokens take the narrow side of
 * the tensor cores, so eight cost what one does. How a tile's columns are divided, and the order in
 * which the parts are added, depend on the matrices alone, so every row count gives the same bits.
 *
 * One block runs on each multiprocessor, and takes at most half of it: the next product's block
 * moves in beside it, and fills its rings while this one drains. */
#include "narrow.cuh"

template <class Format, int Groups>
DEVICE void multiply_round(float (&sums)[Groups][4], const uint8_t *slot,
                           const uint4 *const (&x)[Groups], uint32_t steps_left, uint32_t lane) {
#pragma unroll
    for (uint32_t step = 0; step < round_steps<Format>; step++) {
        if (Format::block_steps == 1 && step > 0 && step >= steps_left) {
            break;
        }
        auto weights = load_step<Format>(slot, step, lane);
#pragma unroll
        for (int run = 0; run < 2; run++) {
            uint4 a[2];
            unpack_run<Format>(weights, run, lane, a);
#pragma unroll
            for (int group = 0; group < Groups; group++) {
                uint4 b = x[group][(2 * step + run) * 32];
                multiply(sums[group], a[0], b.x, b.y);
                multiply(sums[group], a[1], b.z, b.w);
            }
        }
    }
}

/* Finishes a norm that the step before began: see cuda_norm_start. */
DEVICE void find_factors(const Narrow &narrow, NarrowShared &shared, uint32_t warp, uint32_t lane) {
    const cuda_matmul &matmul = narrow.matmul;
    uint32_t tiles = matmul.x.columns / CUDA_TILE_ROWS;
    uint32_t first = source_of(narrow, 0);
    for (uint32_t row = first + warp; row <= source_of(narrow, narrow.rows - 1);
         row += narrow_warps) {
        float sum = 0;
#pragma unroll 4
        for (uint32_t quad = lane; quad < tiles / 4; quad += 32) {
            float4 squares = at<float4>(matmul.x_squares + size_t(row) * tiles, quad);
            sum += (squares.x + squares.y) + (squares.z + squares.w);
        }
        sum = lanes_sum(sum);
        if (lane == 0) {
            shared.factors[row - first] = rsqrtf(sum / matmul.x.columns + matmul.x_epsilon);
        }
    }
    __syncthreads();
}

/* Returns the sum of the squares of what it stored. */
DEVICE float store_pair(const cuda_product &product, uint32_t plane, uint32_t row, uint32_t column,
                        float factor, const float2 (&totals)[2]) {
    float scale = factor * (product.scale ? product.scale[plane] : 1);
    if (product.up) {
        float up_scale = factor * (product.up_scale ? product.up_scale[plane] : 1);
        store_operand(product.gated, row, column,
                      silu(totals[0].x * scale) * (totals[1].x * up_scale),
                      silu(totals[0].y * scale) * (totals[1].y * up_scale));
        return 0;
    }
    size_t index = size_t(row) * product.weight.rows + column;
    uint32_t next = column + 1 < product.weight.rows;
    const cuda_norm_start &norm = product.norm;
    float2 weight = norm.weight ? at<float2>(norm.weight + column, 0) : float2{};
    float2 residual = product.residual ? at<float2>(product.residual + index, 0) : float2{};
    float first = fmaf(totals[0].x, scale, product.bias ? product.bias[column] : 0) + residual.x;
    float second =
        fmaf(totals[0].y, scale, product.bias ? product.bias[column + next] : 0) + residual.y;
    product.y[index] = first;
    product.y[index + next] = next ? second : first;
    if (norm.weight) {
        store_operand(norm.operand, row, column, first * weight.x, second * weight.y);
    }
    return fmaf(first, first, second * second);
}

/* Each of a team's warps takes four rows at a time, and each lane two columns of one. */
DEVICE void store_item(const Narrow &narrow, const NarrowShared &shared, const Part &part,
                       const Rows &rows, const float2 *partials, uint32_t member, uint32_t lane) {
    const cuda_product &product = narrow.matmul.products[part.product];
    uint32_t members = 1 << narrow.team_shift;
    uint32_t parts = product.up ? members / 2 : members;
    for (uint32_t first = 4 * member; first < rows.count; first += 4 * members) {
        uint32_t index = least(first + lane / 8, rows.count - 1);
        float2 totals[2] = {};
#pragma unroll
        for (uint32_t side = 0; side < 2; side++) {
#pragma unroll 4
            for (uint32_t other = side * parts; other < least(members, (side + 1) * parts);
                 other++) {
                float2 partial = partials[(other * narrow.capacity + index) * 8 + lane % 8];
                totals[side] = {totals[side].x + partial.x, totals[side].y + partial.y};
            }
        }
        uint32_t row = narrow.first_row + rows[index];
        uint32_t column = part.tile * CUDA_TILE_ROWS + lane % 8 * 2;
        bool live = index == first + lane / 8 && column < product.weight.rows;
        float factor = narrow.matmul.x_squares
                           ? shared.factors[source_of(narrow, rows[index]) - source_of(narrow, 0)]
                           : 1;
        float squares = live ? store_pair(product, rows.order ? shared.experts[rows[0]] : 0, row,
                                          column, factor * operand_unit, totals)
                             : 0;
        if (product.norm.weight) {
            squares = lanes_sum<8>(squares);
            if (live && lane % 8 == 0) {
                product.norm.squares[row * (product.weight.rows / CUDA_TILE_ROWS) + part.tile] =
                    squares;
            }
        }
    }
}

/* A warp's ring of rounds. */
struct Ring {
    Feeder feeder;
    uint8_t *memory;
    uint32_t slot = 0;
    uint32_t phase = 0;
};

template <int Groups>
DEVICE void multiply_part(float (&sums)[Groups][4], const Narrow &narrow, NarrowShared &shared,
                          Ring &ring, const Part &part, const Rows &rows, uint32_t batches,
                          uint32_t warp, uint32_t lane) {
    uint32_t steps = steps_of(narrow.matmul.x.columns);
    uint32_t stride = narrow.rounds[part.product].steps;
    uint32_t type = narrow.matmul.products[part.product].weight.type;
    const uint4 *x[Groups];
#pragma unroll
    for (int group = 0; group < Groups; group++) {
        uint32_t row = source_of(narrow, rows[least(8 * group + lane / 4, rows.count - 1)]);
        x[group] = &at<uint4>(narrow.matmul.x.data, (row / 8 * steps + part.first * stride) * 64 +
                                                        row % 8 * 4 + lane % 4);
    }
#pragma unroll 1
    for (uint32_t step = part.first * stride; step < part.end * stride; step += stride) {
#pragma unroll
        for (int index = 0; index < 2 * Groups; index++) {
            uint32_t run = index % 2 * 4 + lane % 4;
            if ((narrow.tune & 1) && step + run / 2 < steps) {
                prefetch_line(x[index / 2] + run * 32);
            }
        }
        barrier_wait(&shared.filled[warp][ring.slot], ring.phase);
        with_format(type, [&](auto format) {
            multiply_round<decltype(format)>(sums, ring.memory + ring.slot * narrow.slot_bytes, x,
                                             steps - step, lane);
        });
        __syncwarp();
        if (!ring.feeder.feed(narrow, shared, batches, warp, ring.memory, ring.slot, lane) &&
            !(narrow.tune & 4)) {
            release_successor();
        }
        ring.slot = ring.slot + 1 == narrow.slots ? 0 : ring.slot + 1;
        ring.phase ^= ring.slot == 0;
#pragma unroll
        for (const uint4 *&start : x) {
            start += stride * 64;
        }
    }
}

template <int Groups> KERNEL(narrow_product, Narrow, 32 * narrow_warps, 2) {
    const Narrow &narrow = arguments;
    NarrowShared &shared = place<NarrowShared>(shared_memory(), 0);
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    uint32_t team = warp >> narrow.team_shift;
    uint32_t member = warp - (team << narrow.team_shift);
    uint8_t *partials = shared_memory() + sizeof shared;
    if (lane < max_slots) {
        barrier_start(&shared.filled[warp][lane], fill_arrivals);
    }
    __syncwarp();
    if (narrow.matmul.experts && !narrow.matmul.experts_ready) {
        await_predecessors();
    }
    uint32_t batches = narrow.matmul.experts ? batch_choices(narrow, shared)
                                             : divide_up(narrow.rows, narrow.capacity);
    uint32_t item = team * gridDim.x + blockIdx.x;
    Ring ring = {{item},
                 partials + partial_bytes(narrow.capacity) +
                     warp * narrow.slots * narrow.slot_bytes};
#pragma unroll 1
    for (uint32_t slot = 0; slot < narrow.slots; slot++) {
        ring.feeder.feed(narrow, shared, batches, warp, ring.memory, slot, lane);
    }
    if ((narrow.tune & 8) && ring.feeder.left) {
        prefetch_range(ring.feeder.from, least(ring.feeder.left, 2 * ring.feeder.round_bytes),
                       lane);
    }
    await_quietly(turn);
    if (narrow.tune & 2) {
        release_successor();
    }
    if (narrow.matmul.x_squares) {
        find_factors(narrow, shared, warp, lane);
    }

    for (uint32_t set = 0; item < narrow.tile_count * batches;
         item += gridDim.x * (narrow_warps >> narrow.team_shift), set ^= 1) {
        Part part(narrow, item, batches, member);
        Rows rows(narrow, shared, part.batch);
        float sums[Groups][4] = {};
        multiply_part(sums, narrow, shared, ring, part, rows, batches, warp, lane);
        float2 *own = &place<float2>(partials, (set * narrow_warps + warp) * narrow.capacity * 8);
#pragma unroll
        for (uint32_t index = 0; index < 2 * Groups; index++) {
            uint32_t row = index / 2 * 8 + lane % 4 * 2 + index % 2;
            if (row < rows.count) {
                own[row * 8 + lane / 4] = {sums[index / 2][index % 2],
                                           sums[index / 2][2 + index % 2]};
            }
        }
        meet_team(1 + team, 32 << narrow.team_shift);
        store_item(narrow, shared, part, rows, own - member * narrow.capacity * 8, member, lane);
    }
}

/* The size of team that ends soonest, where an item costs half a round on top of its own. The count
 * of rows must play no part, as this orders the sums; a token is taken to use eight experts. */
static uint32_t choose_team_shift(const cuda_queue *queue, const Narrow &narrow) {
    uint32_t items = narrow.tile_count * (narrow.matmul.experts ? 8 : 1);
    uint32_t best = 0;
    uint32_t best_cost = UINT32_MAX;
    for (uint32_t shift = 1; 1U << shift <= narrow_warps; shift++) {
        uint32_t steps = 0;
        for (uint32_t index = 0; index < narrow.matmul.product_count; index++) {
            const Rounds &rounds = narrow.rounds[index];
            uint32_t parts = (1 << shift) / (narrow.matmul.products[index].up ? 2 : 1);
            uint32_t own = divide_up(rounds.count, parts) * rounds.steps;
            steps = own > steps ? own : steps;
        }
        uint32_t cost = divide_up(items, queue->multiprocessors * (narrow_warps >> shift)) *
                        (steps + queue->tune[3]);
        if (cost <= best_cost) {
            best = shift;
            best_cost = cost;
        }
    }
    return best;
}

static Narrow divide(const cuda_queue *queue, const cuda_matmul &matmul) {
    Narrow narrow = {};
    narrow.matmul = matmul;
    narrow.tune = queue->tune[0];
    for (uint32_t index = 0; index < CUDA_MAX_PRODUCTS; index++) {
        const cuda_matrix &weight = matmul.products[index].weight;
        Rounds &rounds = narrow.rounds[index];
        rounds.first_tile = narrow.tile_count;
        if (index < matmul.product_count) {
            host_with_format(weight.type, [&](auto format) {
                rounds.steps = round_steps<decltype(format)>;
                rounds.bytes = block_offset<decltype(format)>(rounds.steps);
            });
            rounds.count = divide_up(weight.tile_bytes, rounds.bytes);
            narrow.tile_count += divide_up(weight.rows, CUDA_TILE_ROWS);
            narrow.slot_bytes = rounds.bytes > narrow.slot_bytes ? rounds.bytes : narrow.slot_bytes;
        }
    }
    narrow.team_shift = choose_team_shift(queue, narrow);
    return narrow;
}

void cuda_run_narrow(cuda_queue *queue, const cuda_matmul *matmul) {
    Narrow narrow = divide(queue, *matmul);
    for (; narrow.first_row < matmul->rows; narrow.first_row += narrow_rows) {
        narrow.rows = least(narrow_rows, matmul->rows - narrow.first_row);
        narrow.capacity = matmul->experts ? least(matmul->tokens, 8) : least(narrow.rows, 16);
        uint32_t fixed = sizeof(NarrowShared) + partial_bytes(narrow.capacity);
        uint32_t level = narrow_warps * narrow.slot_bytes;
        /* Two slots are worth more than room for the next block. */
        uint32_t room = queue->shared_bytes / 2 - 1024;
        uint32_t least_slots = fixed + 2 * level <= queue->shared_bytes ? queue->tune[6] : 1;
        narrow.slots =
            least(room > fixed + least_slots * level ? (room - fixed) / level : least_slots,
                  queue->tune[2]);
        uint32_t items = narrow.tile_count *
                         (matmul->experts ? narrow.rows : divide_up(narrow.rows, narrow.capacity));
        launch(
            queue, "narrow", narrow.capacity > 8 ? narrow_product<2> : narrow_product<1>,
            {least(items, queue->multiprocessors), 32 * narrow_warps, fixed + narrow.slots * level},
            narrow);
    }
}
