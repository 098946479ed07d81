/* Line input, through libedit where it was there to build with. */
#include "tools/sparkplug/lines.h"

#include <locale.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef SPK_HAVE_LIBEDIT
#include <editline/readline.h>
#endif

#define PASTE_MILLISECONDS 10 /* nobody types the next line this soon */

/* The caller frees it. NULL at the end of the input. */
static char *read_line(bool terminal, const char *prompt) {
#ifdef SPK_HAVE_LIBEDIT
    if (terminal && isatty(STDOUT_FILENO)) {
        setlocale(LC_CTYPE, "");
        char *edited = readline(prompt);
        if (edited && *edited) {
            add_history(edited);
        }
        return edited;
    }
#endif
    fputs(terminal ? prompt : "", stderr);
    char *line = NULL;
    size_t capacity = 0;
    if (getline(&line, &capacity, stdin) < 0) {
        free(line);
        return NULL;
    }
    return line;
}

static bool more_is_waiting(void) {
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    return poll(&input, 1, PASTE_MILLISECONDS) > 0;
}

bool lines_read_message(spk_bytes *message) {
    bool terminal = isatty(STDIN_FILENO);
    spk_bytes_truncate(message, 0);
    for (bool first = true;; first = false) {
        char *line = read_line(terminal, first ? "> " : "  ");
        if (!line) {
            return !first;
        }
        const char *start = strncmp(line, "\xef\xbb\xbf", 3) == 0 ? line + 3 : line;
        size_t length = strlen(start);
        while (length > 0 && (start[length - 1] == '\n' || start[length - 1] == '\r')) {
            length--;
        }
        bool continued = length > 0 && start[length - 1] == '\\';
        spk_bytes_append_text(message, first ? "" : "\n");
        spk_bytes_append(message, start, length - continued);
        free(line);
        if (!continued && !(terminal && more_is_waiting())) {
            return true;
        }
    }
}
