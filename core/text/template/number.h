/* Floats to and from text, whatever locale the host program has set. */
#ifndef SPK_TEMPLATE_NUMBER_H
#define SPK_TEMPLATE_NUMBER_H

#include "core/text/template/value.h"

/* As printf's "%.*e", "%.*f" or "%.*g", by `conversion`. */
void jinja_append_float(jinja_run *run, jinja_text *out, double number, char conversion,
                        int precision);
/* As Python's repr: the fewest digits that read back the same. */
void jinja_append_shortest(jinja_run *run, jinja_text *out, double number);
/* As Python's int(text, base) and float(text); absent where they would raise. */
jinja_value jinja_read_integer(jinja_run *run, jinja_text text, int base);
jinja_value jinja_read_float(jinja_run *run, jinja_text text);

#endif
