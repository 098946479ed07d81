/* Flash attention of every token to its whole span, for encoders and towers. One kernel turns the
 * heads and rounds them to F16, unless their matmuls have. In the next, a block takes a tile of one
 * head's queries through the span's keys and values, and loads each run of those while it works on
 * the run before. */
#include "attention.cuh"
#include "encoders.h"
#include "pieces.cuh"

constexpr uint32_t rounding_threads = 256;
constexpr uint32_t threads = 128;
constexpr uint32_t run = 64;

template <int Width>
DEVICE uint16_t *halves_of(const cuda_full_attention &attention, uint32_t part, uint32_t head,
                           uint32_t token) {
    size_t heads = part * attention.heads + head;
    return attention.halves + (heads * attention.sequences.tokens + token) * Width;
}

/* Where a head's rows are, in either form. Wide heads have no registers to spare for a stride. */
template <int Width> struct HeadRows {
    const cuda_full_attention &attention;
    uint32_t head;

    DEVICE bool is_rounded() const {
        return Width <= 64 && attention.rounded;
    }
    DEVICE uint32_t stride() const {
        return is_rounded() ? attention.heads * Width : Width;
    }
    DEVICE const uint16_t *of(uint32_t part, uint32_t token) const {
        return is_rounded()
                   ? &at<uint16_t>(attention.parts[part], size_t(token) * stride() + head * Width)
                   : halves_of<Width>(attention, part, head, token);
    }
};

/* An element of a head becomes itself times `own`, plus the one at `partner` times `other`. */
struct Rotation {
    uint32_t partner;
    float own;
    float other = 0;

    DEVICE Rotation(const float *turns, uint32_t pairs, uint32_t element, float factor)
        : partner(element), own(factor) {
        if (turns) {
            bool second = element / pairs % 2;
            partner = second ? element - pairs : element + pairs;
            own *= turns[least(element, partner)];
            other = second ? factor * turns[element] : -factor * turns[partner];
        }
    }
};

/* A thread takes the same two elements of each head of a token's q, k or v. Queries are scaled so
 * that their scores are in powers of two. */
template <int Width> KERNEL(round_heads, cuda_full_attention, rounding_threads) {
    constexpr uint32_t batch = 4;
    const cuda_full_attention &attention = arguments;
    uint32_t item = blockIdx.x * rounding_threads + threadIdx.x;
    uint32_t token = item / (Width / 2);
    uint32_t padded = item % (Width / 2) * 2;
    uint32_t element = least(padded, attention.width - 2);
    uint32_t part = blockIdx.y;
    await(turn);
    if (token >= attention.sequences.tokens) {
        return;
    }
    const float *turns =
        attention.turns && part < 2 ? attention.turns + size_t(token) * attention.width : NULL;
    float factor = part == 0 ? attention.scale * float(M_LOG2E) : 1;
    Rotation low(turns, attention.pairs, element, factor);
    Rotation high(turns, attention.pairs, element + 1, factor);
    const float *row = attention.parts[part] + size_t(token) * attention.heads * attention.width;
    for (uint32_t first = 0; first < attention.heads; first += batch) {
        uint32_t pairs[batch];
#pragma unroll
        for (uint32_t index = 0; index < batch; index++) {
            const float *head = row + least(first + index, attention.heads - 1) * attention.width;
            float2 own = at<float2>(head + element, 0);
            float2 other = turns ? float2{head[low.partner], head[high.partner]} : float2{};
            pairs[index] = pair_of(fmaf(own.x, low.own, other.x * low.other),
                                   fmaf(own.y, high.own, other.y * high.other));
        }
#pragma unroll
        for (uint32_t index = 0; index < batch; index++) {
            if (first + index < attention.heads) {
                place<uint32_t>(halves_of<Width>(attention, part, first + index, token),
                                padded / 2) = padded == element ? pairs[index] : 0;
            }
        }
    }
}

/* A staged row is an odd count of 16 bytes, so that eight of them fall in different banks. */
template <int Width> constexpr uint32_t pitch = 2 * Width + 16;
/* A run's keys, and then its values. */
template <int Width> constexpr uint32_t run_bytes = 2 * run *pitch<Width>;
/* A warp takes so many groups of 16 queries. With one, reading shared memory is what bounds it, but
 * only narrow heads leave the registers for two. */
template <int Width> constexpr uint32_t groups = Width <= 80 ? 2 : 1;
template <int Width> constexpr uint32_t block_queries = threads / 2 * groups<Width>;

/* Rows from `live` on, which are another span's, become zeros. */
template <int Width>
DEVICE void stage(uint8_t *to, const uint16_t *rows, uint32_t stride, uint32_t live) {
#pragma unroll
    for (uint32_t round = 0; round < run * Width / 8 / threads; round++) {
        uint32_t item = round * threads + threadIdx.x;
        copy_start(to + (item + item / (Width / 8)) * 16,
                   rows + (item / (Width / 8) * (stride - Width) + item * 8),
                   item < live * (Width / 8));
    }
}

/* The groups of a warp, which share each load of keys and of values. */
template <int Width> struct Queries {
    static constexpr uint32_t octets = (Width == 80 ? 72 : Width) / 8; /* that a head may have */
    Softmax<Width, run> each[groups<Width>];

    DEVICE void scale(float factor) {
        auto scaled = [&](uint32_t pair) {
            return pair_of(pair_floats(pair).x * factor, pair_floats(pair).y * factor);
        };
#pragma unroll
        for (auto &group : each) {
#pragma unroll
            for (uint4 &own : group.queries) {
                own = {scaled(own.x), scaled(own.y), scaled(own.z), scaled(own.w)};
            }
        }
    }

    DEVICE void score(const uint8_t *keys, uint32_t lane) {
        keys += (lane / 16 * 8 + lane % 8) * pitch<Width> + lane / 8 % 2 * 16;
#pragma unroll
        for (uint32_t index = 0; index < groups<Width> * run / 2; index++) {
            each[index / (run / 2)].scores[index / 4 % (run / 8)][index % 4] = 0;
        }
#pragma unroll
        for (uint32_t step = 0; step < Width / 16; step++) {
#pragma unroll
            for (uint32_t first = 0; first < run / 8; first += 2) {
                uint4 b = load_matrices(keys + first * 8 * pitch<Width> + step * 32);
#pragma unroll
                for (auto &group : each) {
                    multiply(group.scores[first], group.queries[step], b.x, b.y);
                    multiply(group.scores[first + 1], group.queries[step], b.z, b.w);
                }
            }
        }
    }

    DEVICE void add_values(const uint8_t *values, uint32_t lane) {
        values += lane % 16 * pitch<Width> + lane / 16 * 16;
#pragma unroll
        for (uint32_t step = 0; step < run / 8; step += 2) {
#pragma unroll
            for (uint32_t first = 0; first < Width / 8; first += 2) {
                uint4 b = load_matrices_transposed(values + step * 8 * pitch<Width> + first * 16);
#pragma unroll
                for (auto &group : each) {
                    uint4 a = as_first_operand(group.scores[step], group.scores[step + 1]);
                    multiply(group.outputs[first], a, b.x, b.y);
                    if (first + 1 < octets) {
                        multiply(group.outputs[first + 1], a, b.z, b.w);
                    }
                }
            }
        }
    }

    /* Calls store(token, element, pair) for the lane's results. `token` is its first. */
    template <class Store>
    DEVICE void for_results(const cuda_full_attention &attention, uint32_t token, uint32_t end,
                            uint32_t lane, Store store) const {
#pragma unroll
        for (uint32_t index = 0; index < 2 * groups<Width>; index++, token += 8) {
            const auto &group = each[index / 2];
            float factor = reciprocal(lanes_sum<4>(group.sums[index % 2])) *
                           (attention.rounded ? operand_unit : 1);
#pragma unroll
            for (uint32_t octet = 0; octet < octets; octet++) {
                const float *pair = group.outputs[octet] + index % 2 * 2;
                uint32_t element = 8 * octet + lane % 4 * 2;
                if (token < end && element < attention.width) {
                    store(token, element, float2{pair[0] * factor, pair[1] * factor});
                }
            }
        }
    }

    /* The layout is chosen outside the loops, which a short span would feel. */
    DEVICE void store(const cuda_full_attention &attention, uint32_t head, uint32_t first,
                      uint32_t end, uint32_t lane) const {
        const cuda_result &y = attention.y;
        uint32_t width = attention.width;
        uint32_t columns = attention.heads * width;
        if (y.plain || !y.operand.gemm) {
            for_results(attention, first, end, lane,
                        [&](uint32_t token, uint32_t element, float2 pair) INLINED {
                            store_columns(y, token, head * width + element, columns, pair.x,
                                          pair.y);
                        });
            return;
        }
        for_results(attention, first, end, lane,
                    [&](uint32_t token, uint32_t element, float2 pair) INLINED {
                        place<uint32_t>(y.operand.data + size_t(token) * columns,
                                        gemm_pair(head * width + element)) =
                            as_operand(pair.x, pair.y);
                    });
    }
};

template <int Width> KERNEL(attend_fully, cuda_full_attention, threads, Width > 32 ? 2 : 3) {
    using Blocks = Tiles<block_queries<Width>>;
    const cuda_full_attention &attention = arguments;
    uint32_t lane = threadIdx.x % 32;
    uint32_t head = blockIdx.y;
    await(turn);
    uint32_t number = Blocks::span_of(attention.sequences, blockIdx.x);
    Span span(attention.sequences, number);
    uint32_t count = span.count;
    uint32_t query = (blockIdx.x - Blocks::first_of(span.first, number)) * block_queries<Width>;
    if (query >= count) {
        return;
    }
    query += threadIdx.x / 32 * 16 * groups<Width>;
    HeadRows<Width> rows = {attention, head};
    auto stage_run = [&](uint32_t start) INLINED {
        uint8_t *to = shared_memory() + start / run % 2 * run_bytes<Width>;
#pragma unroll
        for (uint32_t part = 1; part < 3; part++, to += run_bytes<Width> / 2) {
            stage<Width>(to, rows.of(part, span.first + start), rows.stride(), count - start);
        }
        copy_commit();
    };
    stage_run(0);
    Queries<Width> queries;
    auto row = [&](uint32_t index) {
        return rows.of(0, span.first + least(query + 8 * index + lane / 4, count - 1));
    };
#pragma unroll
    for (uint32_t index = 0; index < groups<Width>; index++) {
        queries.each[index].load_queries(row(2 * index), row(2 * index + 1), lane);
    }
    if (rows.is_rounded()) {
        queries.scale(attention.scale * float(M_LOG2E) * operand_unit * operand_unit);
    }
#pragma unroll 1
    for (uint32_t start = 0; start < count; start += run) {
        copy_wait<0>();
        __syncthreads();
        if (start + run < count) {
            stage_run(start + run);
        }
        if (query >= count) {
            continue;
        }
        const uint8_t *keys = shared_memory() + start / run % 2 * run_bytes<Width>;
        queries.score(keys, lane);
#pragma unroll
        for (auto &group : queries.each) {
            if (start + run > count) {
                group.mask(count - 1 - start, count - 1 - start, run, lane);
            }
            group.exponentiate();
        }
        queries.add_values(keys + run_bytes<Width> / 2, lane);
    }
    queries.store(attention, head, span.first + query + lane / 4, span.first + count, lane);
}

template <int Width>
static void run_width(cuda_queue *queue, const cuda_full_attention &attention) {
    if (!attention.rounded) {
        launch(queue, "round heads", round_heads<Width>,
               {dim3(divide_up(attention.sequences.tokens * (Width / 2), rounding_threads), 3),
                rounding_threads},
               attention);
    }
    launch(queue, "attend fully", attend_fully<Width>,
           {dim3(Tiles<block_queries<Width>>::count(attention.sequences), attention.heads), threads,
            2 * run_bytes<Width>},
           attention);
}

void cuda_attend_fully(cuda_queue *queue, const cuda_full_attention *attention) {
    uint32_t width = cuda_full_head(attention->width);
    (width == 32   ? run_width<32>
     : width == 64 ? run_width<64>
     : width == 80 ? run_width<80>
                   : run_width<CUDA_MAX_FULL_HEAD>)(queue, *attention);
}
