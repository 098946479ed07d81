/* Commits the fault that its argument names, and then exits with 1, as a refusal would. */
#include <limits.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static volatile int shared = INT_MAX;
static char *volatile block;

static void *write_shared(void *unused) {
    shared = 0;
    return unused;
}

static void race(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, write_shared, NULL) == 0) {
        write_shared(NULL);
        pthread_join(thread, NULL);
    }
}

int main(int count, char **arguments) {
    const char *fault = count > 1 ? arguments[1] : "";
    block = malloc(strcmp(fault, "refusal") == 0 ? SIZE_MAX / 4 : 8);
    if (strcmp(fault, "overrun") == 0) {
        block[8] = 1;
    } else if (strcmp(fault, "overflow") == 0) {
        shared += count;
    } else if (strcmp(fault, "race") == 0) {
        race();
    } else if (strcmp(fault, "leak") == 0) {
        for (int i = 0; i < 16; i++) { /* many, as a stale register can hide one */
            block = malloc(8);
        }
    }
    free(block);
    return 1;
}
