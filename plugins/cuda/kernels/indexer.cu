/* The indexer of sparse attention: every whole block is scored on the tensor cores, and a radix
 * selection keeps each token's best. A score has the same bits whatever is scored beside it. */
#include "indexer.cuh"
#include "pieces.cuh"

constexpr uint32_t score_warps = 4;
constexpr uint32_t warp_keys = 32;
constexpr uint32_t runs = CUDA_MAX_INDEX_WIDTH / 32;
constexpr uint32_t prompt_group = 64;

struct Batch {
    cuda_selection selection;
    uint32_t first_token;
    uint32_t tokens;
    uint32_t group; /* tokens that a block scores; or two blocks, if they are of two pieces */
};

/* Lane 4g + t holds keys g, g + 8, g + 16 and g + 24, and of each run of 32 the eight from 8t. */
struct Keys {
    uint4 pieces[warp_keys / 8][runs];

    DEVICE Keys(const cuda_selection &selection, uint32_t token, uint32_t first, uint32_t count,
                uint32_t lane) {
#pragma unroll
        for (uint32_t index = 0; index < warp_keys / 8; index++) {
            const uint4 *key =
                key_of_block(selection, token, least(first + 8 * index + lane / 4, count - 1));
#pragma unroll
            for (uint32_t run = 0; run < runs; run++) {
                uint32_t piece = 4 * run + lane % 4;
                pieces[index][run] = piece < key_pieces(selection) ? key[piece] : uint4{};
            }
        }
    }

    /* With one head of eight tokens. The lane gives token g's, and gets tokens 2t and 2t + 1. */
    DEVICE void multiply_head(float (&sums)[2][4], const uint4 *query) const {
#pragma unroll
        for (uint32_t run = 0; run < runs; run++) {
            uint4 b = query[4 * run];
#pragma unroll
            for (uint32_t tile = 0; tile < 2; tile++) {
                const uint4 &near = pieces[2 * tile][run];
                const uint4 &far = pieces[2 * tile + 1][run];
                multiply(sums[tile], {near.x, far.x, near.y, far.y}, b.x, b.y);
                multiply(sums[tile], {near.z, far.z, near.w, far.w}, b.z, b.w);
            }
        }
    }
};

/* Scores the first eight of so many tokens. A NaN passes the ReLU. */
DEVICE void score_tokens(float (&scores)[2][4], const cuda_selection &selection, const Keys &keys,
                         uint32_t first, uint32_t count, uint32_t lane) {
    auto heads_of = [&](uint32_t index) {
        return size_t(first + least(index, count - 1)) * selection.heads;
    };
    const uint4 *queries = &at<uint4>(selection.queries, heads_of(lane / 4) * 4 * runs + lane % 4);
#pragma unroll 2
    for (uint32_t head = 0; head < selection.heads; head++) {
        float weights[2] = {1, 1};
        for (uint32_t index = 0; selection.weights && index < 2; index++) {
            weights[index] = selection.weights[heads_of(lane % 4 * 2 + index) + head];
        }
        float sums[2][4] = {};
        keys.multiply_head(sums, queries + head * 4 * runs);
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            float sum = sums[index / 4][index % 4];
            float &score = scores[index / 4][index % 4];
            score = fmaf(weights[index % 2], sum < 0 ? 0 : sum, score);
        }
    }
}

/* In generation, many heads take the place of the eight tokens. Lane 4g + t gives key g + 8t's
 * score.
 */
DEVICE float score_by_heads(const cuda_selection &selection, const Keys &keys, uint32_t token,
                            uint32_t lane) {
    size_t first = size_t(token) * selection.heads;
    float scores[4] = {};
#pragma unroll 4
    for (uint32_t head = 0; head < selection.heads; head += 8) {
        float2 weights = selection.weights ? at<float2>(selection.weights + first + head, lane % 4)
                                           : float2{1, 1};
        float sums[2][4] = {};
        keys.multiply_head(
            sums, &at<uint4>(selection.queries, (first + head + lane / 4) * 4 * runs + lane % 4));
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            float sum = sums[index / 4][index % 4];
            scores[index / 2] =
                fmaf(index % 2 ? weights.y : weights.x, sum < 0 ? 0 : sum, scores[index / 2]);
        }
    }
    float own = 0;
#pragma unroll
    for (uint32_t index = 0; index < 4; index++) {
        float score = lanes_sum<4>(scores[index]);
        own = index == lane % 4 ? score : own;
    }
    return own;
}

template <bool ByHeads> KERNEL(score_blocks, Batch, 32 * score_warps, 3) {
    const cuda_selection &selection = arguments.selection;
    uint32_t lane = threadIdx.x;
    uint32_t row = blockIdx.y * arguments.group;
    uint32_t tokens = least(arguments.group, arguments.tokens - row);
    uint32_t token = arguments.first_token + row;
    await(turn);
    if (selection.pieces) {
        TokenRange own = piece_within(selection.table_rows, {token, token + tokens}, blockIdx.z);
        row += own.first - token;
        token = own.first;
        tokens = own.end - own.first;
    }
    uint32_t count = tokens ? whole_blocks(selection, token + tokens - 1) : 0;
    if (count <= selection.kept) {
        return;
    }
    for (uint32_t first = (blockIdx.x * score_warps + threadIdx.y) * warp_keys; first < count;
         first += gridDim.x * score_warps * warp_keys) {
        Keys keys(selection, token, first, count, lane);
        auto store = [&](uint32_t own, uint32_t block, float score) {
            if (own < tokens && block < count) {
                selection.grades[size_t(row + own) * selection.block_bound + block] =
                    score == score ? grade_of(score) : 0;
            }
        };
#pragma unroll 1
        for (uint32_t done = 0; ByHeads && done < tokens; done++) {
            store(done, first + lane % 4 * 8 + lane / 4,
                  score_by_heads(selection, keys, token + done, lane));
        }
        for (uint32_t done = 0; !ByHeads && done < tokens; done += 8) {
            float scores[2][4] = {};
            score_tokens(scores, selection, keys, token + done, tokens - done, lane);
#pragma unroll
            for (uint32_t index = 0; index < 8; index++) {
                store(done + lane % 4 * 2 + index % 2, first + index / 2 * 8 + lane / 4,
                      scores[index / 4][index % 4]);
            }
        }
    }
}

/* The least grade that is kept, and how many of the blocks that have it are. */
struct Cut {
    uint32_t grade;
    uint32_t ties;
};

/* A warp's stretch of a token's grades. */
struct Stretch {
    const uint32_t *grades;
    uint32_t first;
    uint32_t end;

    /* The whole warp calls visit(block, grade, live) for 32 blocks at a time, in order. */
    template <class Visit> DEVICE void for_each(Visit visit) const {
        constexpr uint32_t together = 8;
        for (uint32_t base = first; base < end; base += 32 * together) {
            uint32_t own[together];
#pragma unroll
            for (uint32_t index = 0; index < together; index++) {
                own[index] = grades[least(base + 32 * index + threadIdx.x, end - 1)];
            }
#pragma unroll
            for (uint32_t index = 0; index < together; index++) {
                uint32_t block = base + 32 * index + threadIdx.x;
                if (base + 32 * index < end) {
                    visit(block, own[index], block < end);
                }
            }
        }
    }
};

/* Finds the cut a byte at a time, from a histogram of the grades that agree with it so far. */
DEVICE Cut find_cut(const Stretch &stretch, uint32_t kept) {
    __shared__ uint32_t counts[256];
    __shared__ Cut found;
    uint32_t lane = threadIdx.x;
    Cut cut = {0, kept};
    for (int shift = 24; shift >= 0; shift -= 8) {
        for (uint32_t bin = 32 * threadIdx.y + lane; bin < 256; bin += 32 * blockDim.y) {
            counts[bin] = 0;
        }
        __syncthreads();
        stretch.for_each([&](uint32_t, uint32_t grade, bool live) {
            if (live && (grade ^ cut.grade) >> shift < 256) {
                atomicAdd(&counts[grade >> shift & 255], 1U);
            }
        });
        __syncthreads();
        if (threadIdx.y == 0) {
            uint32_t top = 255 - 8 * lane;
            uint32_t sum = 0;
            for (uint32_t index = 0; index < 8; index++) {
                sum += counts[top - index];
            }
            uint32_t above = lanes_prefix(sum, lane) - sum;
            for (uint32_t index = 0; index < 8; above += counts[top - index++]) {
                if (above < cut.ties && above + counts[top - index] >= cut.ties) {
                    found = {cut.grade | (top - index) << shift, cut.ties - above};
                }
            }
        }
        __syncthreads();
        cut = found;
    }
    return cut;
}

/* A block takes a token. */
KERNEL(keep_best, Batch, 1024) {
    __shared__ uint2 totals[32];
    const cuda_selection &selection = arguments.selection;
    uint32_t lane = threadIdx.x;
    uint32_t warp = threadIdx.y;
    uint32_t token = arguments.first_token + blockIdx.x;
    int32_t *list = selection.blocks + size_t(token) * selection.kept;
    await(turn);
    uint32_t count = whole_blocks(selection, token);
    if (count <= selection.kept) {
        for (uint32_t block = 32 * warp + lane; block < selection.kept; block += 32 * blockDim.y) {
            list[block] = block < count ? int32_t(block) : -1;
        }
        return;
    }
    uint32_t share = divide_up(count, 32 * blockDim.y) * 32;
    Stretch stretch = {selection.grades + size_t(blockIdx.x) * selection.block_bound, warp * share,
                       least((warp + 1) * share, count)};
    Cut cut = find_cut(stretch, selection.kept);
    uint2 own = {}; /* better blocks, and ties */
    stretch.for_each([&](uint32_t, uint32_t grade, bool live) {
        own.x += live && grade > cut.grade;
        own.y += live && grade == cut.grade;
    });
    own = {lanes_prefix(own.x, lane), lanes_prefix(own.y, lane)};
    if (lane == 31) {
        totals[warp] = own;
    }
    __syncthreads();
    own = lane < blockDim.y ? totals[lane] : uint2{};
    uint32_t better = __shfl_sync(all_lanes, lanes_prefix(own.x, lane) - own.x, warp);
    uint32_t ties = __shfl_sync(all_lanes, lanes_prefix(own.y, lane) - own.y, warp);
    stretch.for_each([&](uint32_t block, uint32_t grade, bool live) {
        uint32_t above = __ballot_sync(all_lanes, live && grade > cut.grade);
        uint32_t equal = __ballot_sync(all_lanes, live && grade == cut.grade);
        uint32_t lower = (1U << lane) - 1;
        uint32_t earlier_ties = ties + __popc(equal & lower);
        if (live && (grade > cut.grade || (grade == cut.grade && earlier_ties < cut.ties))) {
            list[better + __popc(above & lower) + least(earlier_ties, cut.ties)] = int32_t(block);
        }
        better += __popc(above);
        ties += __popc(equal);
    });
}

void cuda_select_blocks(cuda_queue *queue, const cuda_selection *selection) {
    bool scores = selection->block_bound > selection->kept;
    bool long_pieces =
        selection->pieces || (selection->one_sequence && selection->tokens >= prompt_group);
    bool by_heads = selection->heads % 8 == 0 && !long_pieces;
    uint32_t most = scores ? selection->batch : selection->tokens;
    uint32_t key_blocks = divide_up(selection->block_bound, score_warps * warp_keys);
    for (uint32_t first = 0; first < selection->tokens; first += most) {
        Batch batch = {*selection, first, least(most, selection->tokens - first),
                       selection->one_sequence || selection->pieces ? prompt_group : 1};
        /* A short prompt's groups are cut until they fill the GPU. */
        while (batch.group > 8 &&
               divide_up(batch.tokens, batch.group) * key_blocks < 3 * queue->multiprocessors) {
            batch.group /= 2;
        }
        uint32_t groups = divide_up(batch.tokens, batch.group);
        if (scores) {
            uint32_t blocks = least(key_blocks, divide_up(3 * queue->multiprocessors, groups));
            launch(queue, "score blocks", by_heads ? score_blocks<true> : score_blocks<false>,
                   {dim3(blocks, groups, selection->pieces ? 2 : 1), dim3(32, score_warps)}, batch);
        }
        launch(queue, "keep best", keep_best,
               {batch.tokens, dim3(32, selection->block_bound > 4096 ? 32 : 4)}, batch);
    }
}
