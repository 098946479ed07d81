/* A table of this process's mappings, and the SIGBUS handler that looks a fault up in it. */
#include "core/files/mapping.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>

#define MAX_MAPPINGS 4096

struct spk_mapping {
    _Atomic(char *) data; /* NULL if the entry is free */
    atomic_size_t length;
    atomic_bool lost;
};

/* The handler only reads the table. The lock is for those who change it. */
static spk_mapping mappings[MAX_MAPPINGS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t open_count;
static struct sigaction previous;

static bool replace_with_zeros(uintptr_t address) {
    for (spk_mapping *mapping = mappings; mapping < mappings + MAX_MAPPINGS; mapping++) {
        char *data = mapping->data;
        if (data && address - (uintptr_t)data < mapping->length) {
            mapping->lost = true;
            return mmap(data, mapping->length, PROT_READ,
                        MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == data;
        }
    }
    return false;
}

static void on_bus_error(int number, siginfo_t *facts, void *context) {
    int saved = errno;
    bool mended = facts->si_code > 0 && replace_with_zeros((uintptr_t)facts->si_addr);
    errno = saved;
    if (mended) {
        return;
    }
    if (previous.sa_flags & SA_SIGINFO) {
        previous.sa_sigaction(number, facts, context);
    } else if (previous.sa_handler != SIG_DFL && previous.sa_handler != SIG_IGN) {
        previous.sa_handler(number);
    } else {
        sigaction(SIGBUS, &previous, NULL);
        raise(number);
    }
}

static spk_mapping *enter(char *data, size_t length) {
    for (spk_mapping *mapping = mappings; mapping < mappings + MAX_MAPPINGS; mapping++) {
        if (mapping->data) {
            continue;
        }
        if (open_count++ == 0) {
            struct sigaction own = {.sa_sigaction = on_bus_error,
                                    .sa_flags = SA_SIGINFO | SA_ONSTACK};
            sigaction(SIGBUS, &own, &previous);
        }
        mapping->length = length;
        mapping->lost = false;
        mapping->data = data;
        return mapping;
    }
    return NULL;
}

spk_mapping *spk_mapping_open(int descriptor, size_t length) {
    char *data = mmap(NULL, length, PROT_READ, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED) {
        return NULL;
    }
    pthread_mutex_lock(&lock);
    spk_mapping *mapping = enter(data, length);
    pthread_mutex_unlock(&lock);
    if (!mapping) {
        munmap(data, length);
        errno = EMFILE;
    }
    return mapping;
}

void spk_mapping_close(spk_mapping *mapping) {
    if (!mapping) {
        return;
    }
    pthread_mutex_lock(&lock);
    munmap(atomic_exchange(&mapping->data, NULL), mapping->length);
    struct sigaction current;
    /* A handler that the program has installed since stays. */
    if (--open_count == 0 && sigaction(SIGBUS, NULL, &current) == 0 &&
        current.sa_sigaction == on_bus_error) {
        sigaction(SIGBUS, &previous, NULL);
    }
    pthread_mutex_unlock(&lock);
}

const char *spk_mapping_data(const spk_mapping *mapping) {
    return mapping->data;
}

bool spk_mapping_is_lost(const spk_mapping *mapping) {
    return mapping->lost;
}
