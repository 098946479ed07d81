/* Comparisons, whose messages name the first wrong element and say how far the damage reaches. */
#include "tools/conformance/compare.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/half.h"

#include <math.h>
#include <stdio.h>

typedef struct damage {
    size_t count;
    size_t first; /* element */
    uint32_t last_row;
    uint32_t least_column;
    uint32_t greatest_column;
} damage;

static void note_damage(damage *found, uint32_t row, uint32_t column, uint32_t columns) {
    if (found->count++ == 0) {
        found->first = (size_t)row * columns + column;
        found->least_column = column;
    }
    found->last_row = row;
    found->least_column = SPK_MIN(found->least_column, column);
    found->greatest_column = SPK_MAX(found->greatest_column, column);
}

static double element(const spk_operand *operand, const void *data, size_t index) {
    return operand->tensor.type == SPK_TYPE_I32 ? (double)((const int32_t *)data)[index]
                                                : (double)((const float *)data)[index];
}

static spk_status report_damage(const damage *found, const spk_operand *operand, const void *got,
                                const void *expected, const char *claim, spk_error *error) {
    if (found->count == 0) {
        return SPK_OK;
    }
    uint32_t columns = operand->tensor.columns;
    return spk_fail(
        error, SPK_MISMATCH,
        "%s[%zu][%zu] %s: %.9g, not %.9g. In all %zu elements, up to row %u, in columns "
        "%u to %u of %u.",
        operand->name, found->first / columns, found->first % columns, claim,
        element(operand, got, found->first), element(operand, expected, found->first), found->count,
        found->last_row, found->least_column, found->greatest_column, columns);
}

spk_status spk_compare_bits(const spk_operand *operand, const void *got, const void *expected,
                            uint32_t first, uint32_t end, const char *claim, spk_error *error) {
    uint32_t columns = operand->tensor.columns;
    damage found = {0};
    for (uint32_t row = first; row < end; row++) {
        for (uint32_t column = 0; column < columns; column++) {
            size_t offset = ((size_t)row * columns + column) * 4;
            if (memcmp((const char *)got + offset, (const char *)expected + offset, 4) != 0) {
                note_damage(&found, row, column, columns);
            }
        }
    }
    return report_damage(&found, operand, got, expected, claim, error);
}

/* Whether rounding could change which experts a row uses, or for an intermediate, their order. */
static bool routing_is_close(const spk_trial *trial, const spk_operand *output,
                             const spk_copies *copies, uint32_t row) {
    const spk_operand *router = trial->router;
    if (!router || output->tensor.index <= router->tensor.index) {
        return false;
    }
    uint32_t experts = router->tensor.columns;
    const float *logits = (const float *)copies[router->tensor.index].expected;
    logits += (size_t)row * experts;
    float previous = INFINITY;
    for (uint32_t rank = 0; rank <= trial->router_used; rank++) {
        float next = -INFINITY;
        for (uint32_t expert = 0; expert < experts; expert++) {
            next = logits[expert] < previous ? fmaxf(next, logits[expert]) : next;
        }
        if ((rank == trial->router_used || output->intermediate) &&
            previous - next < trial->router_margin) {
            return true;
        }
        previous = next;
    }
    return false;
}

static double run_size(const float *values, uint32_t count, float floor) {
    double squares = 0;
    for (uint32_t index = 0; index < count; index++) {
        squares += isfinite(values[index]) ? (double)values[index] * values[index] : 0;
    }
    return fmax(sqrt(squares / count), floor);
}

/* As a share of the tolerance: over 1 is wrong. */
static double float_error(float got, float expected, double size, float share) {
    if (got == expected || (isnan(got) && isnan(expected))) {
        return 0;
    }
    double error = fabs((double)got - expected) / (share * (size + fabs((double)expected) / 4));
    return isnan(error) ? INFINITY : error;
}

/* A ranked id is right if the reference gives it about the value of its place. One that the
 * reference left out must be in a place whose value is about that of the last. */
static double rank_error(const spk_operand *ids, const spk_copies *copies, size_t start,
                         uint32_t column) {
    uint32_t count = ids->tensor.columns;
    const int32_t *got = (const int32_t *)copies[ids->tensor.index].got + start;
    const int32_t *expected = (const int32_t *)copies[ids->tensor.index].expected + start;
    if (got[column] == expected[column] || !ids->ranks) {
        return got[column] == expected[column] ? 0 : INFINITY;
    }
    for (uint32_t earlier = 0; earlier < column; earlier++) {
        if (got[earlier] == got[column]) {
            return INFINITY;
        }
    }
    uint32_t place = 0;
    while (place + 1 < count && expected[place] != got[column]) {
        place++;
    }
    const float *values = (const float *)copies[ids->ranks->tensor.index].expected + start;
    spk_tolerance tolerance = ids->ranks->tolerance;
    return float_error(values[place], values[column], run_size(values, count, tolerance.floor),
                       tolerance.share);
}

typedef struct tally {
    damage found;
    double greatest;
    double squares;
    size_t count;
    double products; /* of got and expected, and of expected with itself */
    double expected_squares;
} tally;

static void compare_row(const spk_operand *output, const spk_copies *copies, uint32_t row,
                        bool only_finite, tally *sum) {
    uint32_t columns = output->tensor.columns;
    size_t start = (size_t)row * columns;
    const float *got = (const float *)copies[output->tensor.index].got + start;
    const float *expected = (const float *)copies[output->tensor.index].expected + start;
    spk_tolerance tolerance = output->tolerance;
    uint32_t run = tolerance.run ? tolerance.run : columns;
    double size = 0;
    for (uint32_t column = 0, run_end = 0; column < columns; column++) {
        double error = 0;
        if (output->tensor.type == SPK_TYPE_I32) {
            error = rank_error(output, copies, start, column);
        } else if (only_finite) {
            error = isfinite(got[column]) ? 0 : INFINITY;
        } else {
            if (column == run_end) {
                size = run_size(expected + column, run, tolerance.floor);
                run_end += run;
            }
            error = float_error(got[column], expected[column], size, tolerance.share);
            sum->squares += error * error;
            sum->count++;
            sum->products += (double)got[column] * expected[column];
            sum->expected_squares += (double)expected[column] * expected[column];
        }
        sum->greatest = SPK_MAX(sum->greatest, error);
        if (error > 1) {
            note_damage(&sum->found, row, column, columns);
        }
    }
}

spk_status spk_compare_output(const spk_trial *trial, const spk_operand *output,
                              const spk_copies *copies, uint32_t rows, double *closeness,
                              spk_error *error) {
    tally sum = {0};
    for (uint32_t row = 0; row < rows; row++) {
        const spk_operand *flag = output->void_if;
        if (!flag || !isnan(element(flag, copies[flag->tensor.index].expected, row))) {
            compare_row(output, copies, row, routing_is_close(trial, output, copies, row), &sum);
        }
    }
    /* Too few elements say nothing of the typical error. */
    double typical = sum.count >= 512 ? 3 * sqrt(sum.squares / (double)sum.count) : 0;
    *closeness = fmax(*closeness, fmax(sum.greatest, typical));
    const spk_copies *own = &copies[output->tensor.index];
    char claim[96];
    snprintf(claim, sizeof claim, "differs from the reference (at worst by %.2g tolerances)",
             sum.greatest);
    SPK_TRY(report_damage(&sum.found, output, own->got, own->expected, claim, error));
    if (output->drift > 0 && sum.expected_squares >= 512 &&
        fabs(sum.products / sum.expected_squares - 1) > output->drift) {
        return spk_fail(error, SPK_MISMATCH, "%s is %.4f times the reference throughout.",
                        output->name, sum.products / sum.expected_squares);
    }
    if (typical > 1) {
        return spk_fail(error, SPK_MISMATCH,
                        "%s is a little off throughout: its typical error is %.2g%% of its size, "
                        "where %.2g%% is allowed.",
                        output->name, typical * output->tolerance.share * 100 / 3,
                        output->tolerance.share * 100.0 / 3);
    }
    return SPK_OK;
}
