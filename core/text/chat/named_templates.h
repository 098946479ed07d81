/* Chat templates by llama.cpp's names for them. Only deepseek4 has tools and reasoning. */
#ifndef SPK_CORE_NAMED_TEMPLATES_H
#define SPK_CORE_NAMED_TEMPLATES_H

#include "loader/base/bytes.h"

/* Appends the Jinja text. A name that it lacks is SPK_ERROR_SETTINGS. */
spk_status spk_named_template_write(const char *name, spk_bytes *text, spk_error *error);

#endif
