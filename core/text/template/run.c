/* The budget of one compilation or rendering. */
#include "core/text/template/run.h"

#include "support/fail.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define BYTES_A_STEP 16
#define FREED_BYTES_A_STEP 64

void jinja_stop(jinja_run *run, spk_status status, const char *format, ...) {
    if (run->status != SPK_OK) {
        return;
    }
    /* Longer than an error holds, so that spk_fail makes the cut, at a character's end. */
    char message[SPK_MESSAGE_CAPACITY + 8];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    run->status = spk_fail(run->error, status, "%s", message);
    if (run->line > 0) {
        spk_error_prefix(run->error, "line %u: ", run->line);
    }
}

bool jinja_spend(jinja_run *run, size_t steps) {
    run->steps += steps;
    if (run->steps > SPK_TEMPLATE_STEP_LIMIT + run->extra_steps) {
        jinja_stop(run, SPK_ERROR_LIMIT,
                   "the template takes more than the limit of %" PRIu64 " steps",
                   SPK_TEMPLATE_STEP_LIMIT + run->extra_steps);
    }
    return run->status == SPK_OK;
}

bool jinja_scan(jinja_run *run, size_t bytes) {
    return jinja_spend(run, 1 + bytes / BYTES_A_STEP);
}

bool jinja_enter(jinja_run *run) {
    if (run->depth >= SPK_TEMPLATE_DEPTH_LIMIT) {
        jinja_stop(run, SPK_ERROR_LIMIT,
                   "calls, operations or values nest deeper than the limit of %d levels",
                   SPK_TEMPLATE_DEPTH_LIMIT);
    }
    if (!jinja_spend(run, 1)) {
        return false;
    }
    run->depth++;
    return true;
}

void jinja_leave(jinja_run *run) {
    run->depth--;
}

void *jinja_allocate(jinja_run *run, size_t count, size_t item_size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, item_size, &bytes) || bytes > SPK_TEMPLATE_MEMORY_LIMIT ||
        run->arena.total + bytes > SPK_TEMPLATE_MEMORY_LIMIT) {
        jinja_stop(run, SPK_ERROR_LIMIT,
                   "the template needs more than the limit of %d MiB of memory",
                   SPK_TEMPLATE_MEMORY_LIMIT >> 20);
    }
    if (run->status != SPK_OK) {
        return NULL;
    }
    void *memory = spk_arena_allocate(&run->arena, count, item_size);
    if (!memory) {
        run->status = spk_fail_memory(run->error, "a template");
    }
    return memory;
}

jinja_turn jinja_turn_begin(jinja_run *run) {
    return (jinja_turn){spk_arena_tell(&run->arena), ++run->turns};
}

bool jinja_turn_end(jinja_run *run, jinja_turn turn) {
    if (turn.number <= run->kept_turns) {
        return false;
    }
    size_t before = run->arena.total;
    spk_arena_rewind(&run->arena, turn.start);
    /* The limit on memory does not bound the time spent on memory that is given back. */
    jinja_spend(run, (before - run->arena.total) / FREED_BYTES_A_STEP);
    return true;
}

void jinja_keep(jinja_run *run, uint32_t turns) {
    run->kept_turns = SPK_MAX(run->kept_turns, turns);
}
