/* `sparkplug __complete WORD...`, which the scripts in tools/packaging/completion call. */
#ifndef SPK_TOOLS_COMPLETE_H
#define SPK_TOOLS_COMPLETE_H

#include <stddef.h>

/* `words` follow the program's name, and the last is the one being typed, which may be empty.
 * Prints each word that it could become on a line, with any help after a tab. If there is none and
 * a path would do, it prints ":files", a tab, and the part of the word that is before the path. */
void complete_line(char **words, size_t count);

#endif
