/* Code fences, code spans and block quotes. Models are looser than CommonMark: they also open a
 * fence in the middle of a line, and close one at a line's end. */
#include "core/text/chat/quotation.h"

#define SHORTEST_FENCE 3

/* `next` is the byte after the marks. */
static void end_marks(spk_quotation *state, char next) {
    size_t count = state->mark_count;
    bool backticks = state->mark == '`';
    if (state->fence) {
        bool alone = state->mark_starts_line || next == '\n' || state->on_fence_line;
        if (state->mark == state->fence && count >= state->fence_length && alone) {
            state->fence = 0;
        }
    } else if (state->span_length > 0) {
        state->span_length = backticks && count == state->span_length ? 0 : state->span_length;
    } else if (count >= SHORTEST_FENCE && (backticks || state->mark_starts_line)) {
        state->fence = state->mark;
        state->fence_length = count;
        state->on_fence_line = true;
    } else if (backticks) {
        state->span_length = count;
    }
    state->mark_count = 0;
}

void spk_quotation_advance(spk_quotation *state, char byte) {
    if (state->mark_count > 0 && byte != state->mark) {
        end_marks(state, byte);
    }
    if ((byte == '`' || byte == '~') && state->mark_count++ == 0) {
        state->mark = byte;
        state->mark_starts_line = !state->line_has_text;
    }
    state->in_block_quote |= byte == '>' && !state->line_has_text;
    state->line_has_text |= byte != ' ' && byte != '\t';
    if (byte == '\n') {
        state->on_fence_line = state->in_block_quote = state->line_has_text = false;
        state->span_length = 0;
    }
}

bool spk_quotation_is_open(spk_quotation state) {
    if (state.mark_count > 0) {
        end_marks(&state, '\n');
    }
    return state.fence || state.span_length > 0 || state.in_block_quote;
}
