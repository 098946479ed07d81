/* Stands before AddressSanitizer's allocator, for the whole process. The calls to it are tail
 * calls, as it knows the dynamic linker's allocations by their caller. */
#include "tests/faults/faults.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define INTERPOSED __attribute__((visibility("default"), no_sanitize("address"), noinline))
#ifdef __clang__
#define TAIL __attribute__((musttail))
#else
#define TAIL
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define INTERPOSE(type, name, parameters, arguments, failure)                                      \
    type __interceptor_##name parameters;                                                          \
    INTERPOSED type name parameters {                                                              \
        if (fault_is_due(FAULT_ALLOCATION)) {                                                      \
            errno = ENOMEM;                                                                        \
            return failure;                                                                        \
        }                                                                                          \
        TAIL return __interceptor_##name arguments;                                                \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

INTERPOSE(void *, malloc, (size_t size), (size), NULL)
INTERPOSE(void *, calloc, (size_t nmemb, size_t size), (nmemb, size), NULL)
INTERPOSE(void *, realloc, (void *ptr, size_t size), (ptr, size), NULL)
INTERPOSE(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size), NULL)
INTERPOSE(int, posix_memalign, (void **memptr, size_t alignment, size_t size),
          (memptr, alignment, size), ENOMEM)
INTERPOSE(char *, strdup, (const char *s), (s), NULL)
INTERPOSE(char *, strndup, (const char *string, size_t n), (string, n), NULL)
INTERPOSE(int, pthread_create,
          (pthread_t * newthread, const pthread_attr_t *attr, void *(*start_routine)(void *),
           void *arg),
          (newthread, attr, start_routine, arg), EAGAIN)

static atomic_size_t mapped;

static size_t in_pages(size_t length) {
    return (length + 4095) / 4096 * 4096;
}

__typeof__(mmap) __interceptor_mmap64;
INTERPOSED void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset) {
    if (fault_is_due(FAULT_ALLOCATION)) {
        errno = ENOMEM;
        return MAP_FAILED;
    }
    void *memory = __interceptor_mmap64(addr, len, prot, flags, fd, offset);
    mapped += memory == MAP_FAILED || (flags & MAP_FIXED) ? 0 : in_pages(len);
    return memory;
}

INTERPOSED int munmap(void *addr, size_t len) {
    mapped -= in_pages(len);
    return (int)syscall(SYS_munmap, addr, len);
}

size_t fault_mapped_bytes(void) {
    return mapped;
}
