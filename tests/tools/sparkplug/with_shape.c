/* with_shape NAME LAYERS PROGRAM ARGUMENT...: runs the program with -m and one of the report's
 * models after its arguments. With 0 layers the model has all of its own, and no weights. */
#include "tools/sparkplug/report/shape_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments) {
    size_t index = 0;
    while (count > 3 && published_shape_at(index) &&
           strcmp(published_shape_at(index)->name, arguments[1]) != 0) {
        index++;
    }
    if (count <= 3 || !published_shape_at(index)) {
        return 2;
    }
    model_shape shape = *published_shape_at(index);
    uint32_t layers = (uint32_t)strtoul(arguments[2], NULL, 10);
    shape.layers = layers ? layers : shape.layers;
    static shape_file file;
    static char flag[] = "-m";
    spk_error error;
    if (shape_file_create(&shape, layers > 0, &file, &error) != SPK_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    fcntl(file.descriptor, F_SETFD, 0);
    memmove(arguments, arguments + 3, (size_t)(count - 3) * sizeof *arguments);
    arguments[count - 3] = flag;
    arguments[count - 2] = file.path;
    arguments[count - 1] = NULL;
    execv(arguments[0], arguments);
    return 1;
}
