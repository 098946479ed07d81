/* Text as editors save it, brought to plain UTF-8. */
#ifndef SPK_LOADER_ENCODING_H
#define SPK_LOADER_ENCODING_H

#include "loader/base/bytes.h"

/* The length of the longest prefix that is whole, valid UTF-8. */
size_t spk_utf8_valid_length(const char *text, size_t length);

/* Converts UTF-16, drops a BOM, and ends lines with LF. What is then not UTF-8, or holds a NUL, is
 * SPK_ERROR_FORMAT, with its line. */
spk_status spk_encoding_normalize(spk_bytes *text, spk_error *error);

#endif
