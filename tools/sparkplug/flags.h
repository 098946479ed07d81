/* The table of flags. */
#ifndef SPK_TOOLS_FLAGS_H
#define SPK_TOOLS_FLAGS_H

#include "tools/sparkplug/options.h"

typedef struct flag {
    const char *names;    /* with spaces between */
    const char *argument; /* its name in the help; NULL if it takes none; "[...]" if it may */
    unsigned commands;
    option which;        /* what it gives; or else */
    const char *key;     /* the setting that it sets */
    const char *help;    /* by default, the setting's */
    const char *prefix;  /* goes before the value, or stands for it if there is none */
    const char *neutral; /* an ignored flag is refused with any value but these */
} flag;

/* NULL past the last. Where two rows have one name, the first that has the command counts. */
const flag *flag_at(size_t index);

#endif
