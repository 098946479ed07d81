/* Multiplies a tile of quantized weights with a group of inputs. One input takes the weights as
 * they are unpacked; several share a panel of them, which is unpacked once. */
#include "cpu/tuned/formats/list.h"
#include "cpu/tuned/matrix_kernels.h"
#include "cpu/tuned/span.h"
#include "support/format.h"

const spk_tile_kernels *spk_tile_kernels_of(uint32_t type) {
#define ENTRY(name, type) [SPK_TYPE_##type] = &spk_##name##_kernels,
    static const spk_tile_kernels *const table[] = {SPK_EACH_FORMAT(ENTRY)};
    return type < sizeof table / sizeof(const spk_tile_kernels *) ? table[type] : NULL;
}

spk_matrix spk_matrix_of(const spk_tensor *tensor) {
    size_t row_bytes = spk_row_bytes(tensor->type, tensor->columns);
    bool in_float_tiles = spk_type_is_float(tensor->type) && tensor->rows >= SPK_TASK_ROWS;
    return (spk_matrix){spk_tile_kernels_of(tensor->type), tensor->type, tensor->columns, row_bytes,
                        in_float_tiles ? spk_round_up(row_bytes, 16) / 4 : 0};
}

SPK_INLINE void one_word(const uint8_t *codes, unsigned run, unsigned word, spk_words *taken) {
    taken[0] = ((const spk_words *)codes + (size_t)run * 8)[word];
}

SPK_INLINE void two_words(const uint8_t *codes, unsigned run, unsigned word, spk_words *taken) {
    one_word(codes, run, word, taken);
    one_word(codes, run, word + 1, taken + 1);
}

SPK_INLINE void multiply_span(spk_panel *panel, size_t number, const int8_t *input, size_t token,
                              unsigned tokens, spk_span_kind kind) {
    /* Six-bit products are widened two words at a time, and so need no register in between. */
    bool twos = kind.bits == 6;
    spk_source source = {twos ? two_words : one_word, kind, 0, twos ? 2 : 1, 1, 0};
    spk_place place = {(const uint8_t *)&panel->codes[0][number * (size_t)kind.span / 4],
                       sizeof panel->codes[0], panel->due};
    size_t first_run = number * (size_t)kind.span / spk_run_columns(kind);
    place.due.start = token == 0 ? place.due.start + first_run * place.due.run_bytes : NULL;
    const spk_span *spans = panel->spans[number];
    SPK_FORGET(spans);
    spk_add_span(source, place, 0, spans, input + token * spk_input_bytes(kind.span), tokens,
                 (spk_floats *)panel->totals + token * SPK_STRIPS);
}

SPK_INLINE void multiply_panel(spk_panel *panel, size_t spans, const int8_t *inputs, size_t count,
                               spk_span_kind kind) {
    for (size_t number = 0; number < spans; number++) {
        const int8_t *input = inputs + number * count * spk_input_bytes(kind.span);
        size_t token = spk_matrix_tokens(count);
        for (; token + SPK_TOKENS <= count; token += SPK_TOKENS) {
            multiply_span(panel, number, input, token, SPK_TOKENS, kind);
        }
        if (SPK_TOKENS > 4 && token + 4 <= count) {
            multiply_span(panel, number, input, token, 4, kind);
            token += 4;
        }
        for (; token + 2 <= count; token += 2) {
            multiply_span(panel, number, input, token, 2, kind);
        }
        if (token < count) {
            multiply_span(panel, number, input, token, 1, kind);
        }
    }
    spk_multiply_matrices(panel, spans, inputs, count, kind);
}

/* The weights in one column of a panel's strip. */
SPK_INLINE spk_floats panel_column(const spk_panel *panel, size_t strip, size_t column,
                                   spk_span_kind kind) {
    /* Loaded from here, each row's code is the low byte of its lane. */
    spk_words bytes =
        spk_load_words((const uint8_t *)panel + offsetof(spk_panel, codes) +
                       strip * sizeof panel->codes[0] + column / 4 * SPK_VECTOR_BYTES + column % 4);
    size_t part = column / (size_t)kind.part;
    bool steps = kind.span == SPK_LONG_SPAN;
    spk_floats scale = steps ? panel->parts[part][strip].scale : panel->spans[part][strip].scale;
    if (!kind.offsets) {
        return spk_to_floats((spk_ints)(bytes << 24) >> 24) * scale;
    }
    return spk_fma(spk_to_floats((spk_ints)bytes & 255), scale,
                   steps ? panel->parts[part][strip].offset : panel->spans[part][strip].offset);
}

/* Takes the outliers before the column `end`, and gives the next. */
SPK_INLINE const spk_outlier *add_panel_outliers(spk_panel *panel, const spk_outlier *next,
                                                 size_t end, spk_span_kind kind) {
    while (next->column < end) {
        spk_floats weights[SPK_STRIPS];
        SPK_UNROLL
        for (size_t strip = 0; strip < SPK_STRIPS; strip++) {
            weights[strip] = panel_column(panel, strip, next->column % SPK_PANEL_COLUMNS, kind);
        }
        next = spk_add_column(weights, next, (spk_floats *)panel->outlier_totals);
    }
    return next;
}

/* Multiplies a panel that holds so many columns, from `first` on. `outlier` is the first in those,
 * and it gives the first after them. */
typedef const spk_outlier *panel_function(spk_panel *panel, size_t first, size_t columns,
                                          const spk_rounded *inputs, const spk_outlier *outlier);

#define PANEL_NAME(span, part, bits, offsets) multiply_panel_##span##_##part##_##bits##_##offsets
#define DEFINE_PANEL(...)                                                                          \
    static const spk_outlier *PANEL_NAME(__VA_ARGS__)(spk_panel * panel, size_t first,             \
                                                      size_t columns, const spk_rounded *inputs,   \
                                                      const spk_outlier *outlier) {                \
        spk_span_kind kind = {__VA_ARGS__, 0};                                                     \
        size_t span = (size_t)kind.span;                                                           \
        outlier = add_panel_outliers(panel, outlier, first + columns, kind);                       \
        multiply_panel(panel, columns / span,                                                      \
                       inputs->spans + first / span * inputs->count * spk_input_bytes(kind.span),  \
                       inputs->count, kind);                                                       \
        return outlier;                                                                            \
    }
SPK_EACH_NATIVE_KIND(DEFINE_PANEL)

static panel_function *panel_function_for(spk_span_kind native) {
#define PANEL_ENTRY(span, part, bits, offsets)                                                     \
    [(span) == SPK_LONG_SPAN][(part) / 32][bits][offsets] = PANEL_NAME(span, part, bits, offsets),
    static panel_function *const table[2][5][9][2] = {SPK_EACH_NATIVE_KIND(PANEL_ENTRY)};
    return table[native.span == SPK_LONG_SPAN][native.part / 32][native.bits][native.offsets];
}

static void multiply_by_panels(const spk_matrix *matrix, const uint8_t *tile,
                               const spk_rounded *inputs, spk_panel *panel) {
    const spk_tile_kernels *kernels = matrix->kernels;
    panel_function *multiply = panel_function_for(spk_native_kind(kernels->kind));
    const spk_outlier *outlier = inputs->outliers;
    size_t count = inputs->count;
    memset(panel->totals, 0, count * sizeof panel->totals[0]);
    memset(panel->outlier_totals, 0, count * sizeof panel->outlier_totals[0]);
    for (size_t first = 0; first < matrix->columns; first += SPK_PANEL_COLUMNS) {
        size_t columns = spk_least(SPK_PANEL_COLUMNS, matrix->columns - first);
        kernels->unpack(tile, SPK_LANES * matrix->row_bytes, first, columns, panel);
        outlier = multiply(panel, first, columns, inputs, outlier);
    }
    spk_finish_matrices(panel, spk_matrix_tokens(count));
}

void spk_multiply_tile(const spk_matrix *matrix, const uint8_t *tile, const spk_rounded *inputs,
                       spk_panel *panel, float *results) {
    const spk_tile_kernels *kernels = matrix->kernels;
    size_t strip_bytes = SPK_LANES * matrix->row_bytes;
    size_t count = inputs->count;
    if (count <= SPK_MOST_DIRECT && kernels->multiply[count - 1]) {
        SPK_UNROLL
        for (size_t at = 0; at < (size_t)SPK_MOST_DIRECT * SPK_STRIPS;
             at++) { /* memset takes longer to start */
            panel->outlier_totals[at / SPK_STRIPS][at % SPK_STRIPS] = spk_splat(0.0F);
        }
        kernels->multiply[count - 1](tile, strip_bytes, inputs->spans, (spk_floats *)panel->totals);
        kernels->add_outliers(tile, strip_bytes, inputs->outliers,
                              (spk_floats *)panel->outlier_totals);
    } else {
        multiply_by_panels(matrix, tile, inputs, panel);
    }
    for (size_t token = 0; token < count; token++) {
        SPK_UNROLL
        for (size_t strip = 0; strip < SPK_STRIPS; strip++) {
            spk_store(results + token * SPK_TASK_ROWS + strip * SPK_LANES,
                      panel->totals[token][strip] + panel->outlier_totals[token][strip]);
        }
    }
}
