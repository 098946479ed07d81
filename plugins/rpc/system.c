/* Small services of the operating system. */
#include "rpc/system.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int rpc_milliseconds_left(uint64_t deadline, int most) {
    uint64_t now = spk_clock();
    return now >= deadline
               ? 0
               : (int)rpc_least((deadline - now - 1) / RPC_MILLISECOND + 1, (uint64_t)most);
}

void rpc_log(const spk_services *services, uint32_t level, const char *format, ...) {
    char line[SPK_MESSAGE_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (services && services->log) {
        services->log(services->context, level, line);
    }
}

rpc_machine rpc_this_machine(void) {
    rpc_machine machine = {0};
    gethostname(machine.name, sizeof machine.name - 1);
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (!file || !fgets(machine.id, sizeof machine.id, file)) {
        snprintf(machine.id, sizeof machine.id, "%.39s", machine.name);
    }
    if (file) {
        fclose(file);
    }
    machine.id[strcspn(machine.id, "\n")] = '\0';
    return machine;
}
