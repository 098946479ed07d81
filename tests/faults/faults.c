/* Chooses the call that fails. */
#include "tests/faults/faults.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum {
    OWN_FRAMES = 3, /* backtrace's interceptor, this file, and the function that is to fail */
    FRAMES = OWN_FRAMES + 6,
    MOST_FRAMES = 64,
    SEEN_SLOTS = 1 << 18,
};

static _Atomic fault_kind armed;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for all below */
static size_t wanted;
static size_t calls;
static uintptr_t seen[SEEN_SLOTS];
static void *failed[FRAMES];
static int failed_depth;

static bool is_new(void *const *stack, int depth) {
    uintptr_t hash = 1;
    for (int i = 0; i < depth; i++) {
        hash = (hash ^ (uintptr_t)stack[i]) * 0x9E3779B97F4A7C15U;
        hash ^= hash >> 32;
    }
    size_t slot = hash % SEEN_SLOTS;
    while (seen[slot] && seen[slot] != hash) {
        slot = (slot + 1) % SEEN_SLOTS;
    }
    bool was_seen = seen[slot] != 0;
    seen[slot] = hash;
    return !was_seen;
}

/* What does not survive a failed allocation: hwloc, and ASan as it starts a thread. */
static bool is_spared(void) {
    void *stack[MOST_FRAMES];
    int depth = backtrace(stack, MOST_FRAMES);
    for (int i = 0; i < depth; i++) {
        Dl_info code;
        if (!dladdr(stack[i], &code)) {
            continue;
        }
        const char *name = code.dli_sname ? code.dli_sname : "";
        if (strstr(code.dli_fname, "libhwloc") || strcmp(name, "pthread_getattr_np") == 0) {
            return true;
        }
    }
    return false;
}

void fault_arm(fault_kind kind, size_t number) {
    backtrace(failed, 1); /* its first call allocates */
    failed_depth = 0;
    wanted = number;
    calls = 0;
    armed = kind;
}

/* The dynamic linker allocates before the sanitizer is ready. */
__attribute__((no_sanitize("address"))) bool fault_is_due(fault_kind kind) {
    if (armed != kind) {
        return false;
    }
    pthread_mutex_lock(&lock);
    bool is_due = armed == kind && ++calls >= wanted;
    if (is_due) {
        int depth = backtrace(failed, FRAMES);
        is_due = (wanted > 0 || is_new(failed, depth)) && !is_spared();
        failed_depth = is_due ? depth : 0;
        armed = is_due ? FAULT_NONE : kind;
    }
    pthread_mutex_unlock(&lock);
    return is_due;
}

const char *fault_disarm(size_t *number) {
    armed = FAULT_NONE;
    *number = calls;
    Dl_info caller;
    if (failed_depth == 0) {
        return NULL;
    }
    return dladdr(failed[OWN_FRAMES], &caller) ? caller.dli_fname : "";
}

void __sanitizer_symbolize_pc(void *pc, const char *format, char *text, size_t capacity);

void fault_print_stack(void) {
    for (int i = OWN_FRAMES; i < failed_depth; i++) {
        char line[512];
        __sanitizer_symbolize_pc(failed[i], "%F %L", line, sizeof line);
        fprintf(stderr, "    %s\n", line);
    }
}
