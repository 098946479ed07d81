/* What a tool's JSON Schema says of a parameter's type, for formats whose values are bare text. */
#ifndef SPK_CORE_SCHEMA_H
#define SPK_CORE_SCHEMA_H

#include "loader/base/slice.h"

#include <jansson.h>

enum {
    SPK_SCHEMA_DECLARED = 1,
    SPK_SCHEMA_STRING = 2,
    SPK_SCHEMA_NULL = 4,
    SPK_SCHEMA_ARRAY = 8,
    SPK_SCHEMA_OBJECT = 16,
};

/* The types that a property may have, through $ref, allOf, anyOf and oneOf; 0 if the schema, which
 * may be NULL, has no such property. */
unsigned spk_schema_property(const json_t *schema, spk_slice key);

#endif
