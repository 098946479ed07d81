/* Where the sequences of a submit begin and end. The host knows only how many there are. */
#ifndef SPK_CUDA_PIECES_CUH
#define SPK_CUDA_PIECES_CUH

#include "launch.cuh"

struct Span {
    int32_t first;
    int32_t count;
    int32_t source;

    DEVICE Span(const cuda_sequences &sequences, uint32_t index)
        : first(sequences.spans[3 * index]), count(sequences.spans[3 * index + 1]),
          source(sequences.spans[3 * index + 2]) {
    }
};

/* The journal's entries that a sequence goes through first. A whole warp makes one, and asks it. */
struct Replays {
    int32_t own = -1; /* the lane's */
    int32_t count = 0;

    DEVICE Replays(const cuda_sequences &sequences, uint32_t index) {
        if (sequences.journal) {
            uint32_t lane = threadIdx.x % 32;
            own = lane < sequences.replay_columns
                      ? sequences.replays[index * sequences.replay_columns + lane]
                      : -1;
            uint32_t ends = __ballot_sync(all_lanes, own < 0);
            count = ends ? __ffs(ends) - 1 : CUDA_MAX_REPLAYS;
        }
    }

    /* Tokens count from the sequence's own first, so these are negative. */
    DEVICE size_t entry_of(int32_t token) const {
        return __shfl_sync(all_lanes, own, uint32_t(token + count) % 32);
    }
};

/* Each span is cut into tiles from its own start. They are numbered through the submit, and after
 * a span one number may go unused. */
template <uint32_t Tokens> struct Tiles {
    static __host__ DEVICE uint32_t count(const cuda_sequences &sequences) {
        return divide_up(sequences.tokens, Tokens) + sequences.count - 1;
    }

    static DEVICE uint32_t first_of(uint32_t first_token, uint32_t span) {
        return first_token / Tokens + span;
    }

    static DEVICE uint32_t first_of(const cuda_sequences &sequences, uint32_t span) {
        return first_of(sequences.spans[3 * span], span);
    }

    /* A whole warp asks. */
    static DEVICE uint32_t span_of(const cuda_sequences &sequences, uint32_t tile) {
        uint32_t span = 0;
        for (uint32_t base = 1; base < sequences.count; base += 32) {
            uint32_t own = base + threadIdx.x % 32;
            span += __popc(__ballot_sync(all_lanes, own < sequences.count &&
                                                        first_of(sequences, own) <= tile));
        }
        return span;
    }
};

struct TokenRange {
    uint32_t first;
    uint32_t end;
};

/* Where pieces have at least a page of tokens, a page of tokens lies in one or two of them. This
 * gives its tokens in the first, or in the second. A whole warp asks. */
DEVICE TokenRange piece_within(const int32_t *table_rows, TokenRange tokens, bool second) {
    int32_t row = table_rows[tokens.first];
    uint32_t middle = tokens.first;
#pragma unroll
    for (uint32_t half = 0; half < 2; half++) {
        uint32_t token = tokens.first + 32 * half + threadIdx.x % 32;
        middle += __popc(__ballot_sync(all_lanes, token < tokens.end && table_rows[token] == row));
    }
    return second ? TokenRange{middle, tokens.end} : TokenRange{tokens.first, middle};
}

#endif
