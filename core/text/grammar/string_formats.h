/* The values of JSON Schema's keyword "format", as regular expressions. */
#ifndef SPK_CORE_STRING_FORMATS_H
#define SPK_CORE_STRING_FORMATS_H

#include "loader/base/slice.h"

typedef struct spk_string_format {
    const char *name;
    const char *pattern; /* NULL for a format that cannot be enforced */
    bool exact;          /* if not, some valid strings are left out */
} spk_string_format;

/* NULL for a name that JSON Schema does not define, which is then only a remark. */
const spk_string_format *spk_string_format_find(spk_slice name);

#endif
