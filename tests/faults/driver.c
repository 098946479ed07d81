/* fail_each allocation|call every|distinct SETTINGS [WORKER_SETTINGS]
 *
 * Runs the scenario again and again, with one call failing each time, until none is left. It prints
 * a line of JSON for each run, and ends at a leak of memory, a mapping, a descriptor or a thread.
 * With SPK_FAULT_STACKS set, it also tells where each failed call came from. */
#include "loader/base/path.h"
#include "tests/faults/faults.h"
#include "tests/faults/scenario.h"

#include <jansson.h>

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATIENCE 120 /* seconds, after which a run counts as hung */

size_t __sanitizer_get_current_allocated_bytes(void);
void __sanitizer_set_death_callback(void (*callback)(void));
int __lsan_do_recoverable_leak_check(void);

static size_t count_entries(const char *path) {
    size_t count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder)) {
        count++;
    }
    closedir(folder);
    return count;
}

typedef struct holdings {
    size_t heap;
    size_t mapped;
    size_t descriptors;
    size_t threads;
} holdings;

static holdings measure(void) {
    return (holdings){__sanitizer_get_current_allocated_bytes(), fault_mapped_bytes(),
                      count_entries("/proc/self/fd"), count_entries("/proc/self/task")};
}

static const char *find_leak(const holdings *before) {
    holdings after = measure();
    /* A thread that has been joined stays listed for a moment. */
    for (int tries = 0; after.threads > before->threads && tries < 1000; tries++) {
        usleep(10000);
        after = measure();
    }
    /* The C library keeps some memory for later, so only the slow check can tell. */
    return after.heap > before->heap && __lsan_do_recoverable_leak_check() ? "memory"
           : after.mapped > before->mapped                                 ? "a mapping"
           : after.descriptors > before->descriptors                       ? "a descriptor"
           : after.threads > before->threads                               ? "a thread"
                                                                           : NULL;
}

static void blame(void) {
    fputs("The call that was made to fail:\n", stderr);
    fault_print_stack();
}

static void print(const char *caller, spk_status status, const outcome *result, bool is_right) {
    json_t *line = json_pack("{ss si ss sb sb}", "caller", spk_path_name(caller), "status", status,
                             "message", status ? result->error.message : "", "is_right", is_right,
                             "warned", result->warnings > 0);
    json_dumpf(line, stdout, 0);
    json_decref(line);
    puts("");
    fflush(stdout);
}

int main(int count, char **arguments) {
    if (count < 4) {
        return EXIT_FAILURE;
    }
    fault_kind kind = strcmp(arguments[1], "call") == 0 ? FAULT_PLUGIN_CALL : FAULT_ALLOCATION;
    bool is_every = strcmp(arguments[2], "every") == 0;
    outcome sound = {0};
    if (scenario_run(arguments[3], arguments[4], &sound) != SPK_OK || sound.warnings) {
        fprintf(stderr, "It warns or fails with no fault: %s\n", sound.error.message);
        return EXIT_FAILURE;
    }
    __sanitizer_set_death_callback(blame);
    for (size_t number = 1;; number++) {
        alarm(PATIENCE);
        holdings before = measure();
        outcome result = {0};
        fault_arm(kind, is_every ? number : 0);
        spk_status status = scenario_run(arguments[3], arguments[4], &result);
        const char *caller = fault_disarm(&number);
        const char *leak = find_leak(&before);
        if (leak) {
            fprintf(stderr, "The failure of call %zu has leaked %s.\n", number, leak);
            blame();
            return EXIT_FAILURE;
        }
        bool is_right = status == SPK_OK && result.digest == sound.digest;
        if (!caller) {
            return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
        }
        print(caller, status, &result, is_right);
        if (getenv("SPK_FAULT_STACKS")) {
            blame();
        }
    }
}
