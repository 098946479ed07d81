/* The table of flags. */
#ifndef SPK_TOOLS_FLAGS_H
#define SPK_TOOLS_FLAGS_H

#include "tools/sparkplug/options.h"

typedef struct flag {
    const char *names;    /* with spaces between */
    const char *argument; /* its name in the help; NULL if it takes none; "[...]" if it may */
    unsigned commands;
    option which;       /* what it gives, and */
    const char *key;    /* the setting that it sets */
    const char *help;   /* by default, the setting's */
    const char *prefix; /* goes before the value, or stands for it if there is none */
} flag;

/* NULL past the last. */
const flag *flag_at(size_t index);
/* The first row that has both the name and the command, or NULL. */
const flag *flag_find(unsigned command, const char *name);
const char *flag_help(const flag *row);
/* The default that follows the help, or NULL. A row's own help includes it. */
const char *flag_preset(const flag *row);

#endif
