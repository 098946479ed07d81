/* `codec decode|encode TYPE` converts standard input to standard output, from and to addresses
 * that are not aligned. `codec list` prints the table of formats. */
#include "support/format.h"

#include <stdio.h>
#include <string.h>

static void list(void) {
    for (size_t index = 0; spk_format_at(index); index++) {
        const spk_format *format = spk_format_at(index);
        printf("%s %u %u %u %d\n", format->name, format->type, format->block_elements,
               format->block_bytes, format->decode != NULL);
    }
}

int main(int count, char **arguments) {
    if (count != 3) {
        list();
        return 0;
    }
    const spk_format *format = spk_format_named(arguments[2]);
    if (!format) {
        return 1;
    }
    enum {
        RUN = 1024
    };
    static float values[RUN];
    static _Alignas(4) char storage[RUN * sizeof(float) + 1];
    char *blocks = storage + 1;
    size_t run_blocks = RUN / format->block_elements;
    size_t got = 0;
    if (strcmp(arguments[1], "decode") == 0) {
        while ((got = fread(blocks, format->block_bytes, run_blocks, stdin)) > 0) {
            format->decode(blocks, values, got * format->block_elements);
            fwrite(values, sizeof(float), got * format->block_elements, stdout);
        }
        return 0;
    }
    while ((got = fread(values, sizeof(float), RUN, stdin)) > 0) {
        format->encode(values, blocks, got);
        fwrite(blocks, format->block_bytes, got / format->block_elements, stdout);
    }
    return 0;
}
