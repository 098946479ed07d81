/* The budget of one compilation or rendering.
 *
 * The first failure sticks. From then on allocations and steps are refused and functions give
 * harmless values, so that callers check only where they loop or follow a pointer. */
#ifndef SPK_TEMPLATE_RUN_H
#define SPK_TEMPLATE_RUN_H

#include "core/text/template/template.h"
#include "loader/base/array.h"

typedef struct jinja_run {
    spk_arena arena;
    spk_error *error;
    spk_status status;
    spk_status fault; /* what jinja_fail reports */
    uint32_t line;    /* 0 outside the source */
    uint32_t depth;
    uint64_t steps;
    uint64_t extra_steps;         /* allowed beyond the limit */
    struct jinja_value *integers; /* for ranges: from integer_count - 1 down to 0, and up again */
    size_t integer_count;
    uint32_t turns;      /* of all loops, begun so far; the first is number 1 */
    uint32_t kept_turns; /* those up to this number do not free their memory */
    spk_rendering *rendering;
} jinja_run;

void jinja_stop(jinja_run *run, spk_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define jinja_fail(run, ...) jinja_stop((run), (run)->fault, __VA_ARGS__)

/* These give false, or NULL, once the run has failed. */
bool jinja_spend(jinja_run *run, size_t steps);
/* Spends what copying or searching so many bytes costs. */
bool jinja_scan(jinja_run *run, size_t bytes);
/* Spends a step, and goes a level deeper. Only after true must jinja_leave follow. */
bool jinja_enter(jinja_run *run);
void jinja_leave(jinja_run *run);
void *jinja_allocate(jinja_run *run, size_t count, size_t item_size);

/* What one turn of a loop allocates is freed when it ends. So whoever makes an older object point
 * to newer memory must call jinja_keep, with the run's `turns` at or after that allocation. */
typedef struct jinja_turn {
    spk_arena_position start;
    uint32_t number;
} jinja_turn;

jinja_turn jinja_turn_begin(jinja_run *run);
/* Whether its memory was freed. */
bool jinja_turn_end(jinja_run *run, jinja_turn turn);
void jinja_keep(jinja_run *run, uint32_t turns);

#endif
