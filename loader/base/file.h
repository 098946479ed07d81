/* Reading whole files within a limit. Messages name the file. */
#ifndef SPK_LOADER_FILE_H
#define SPK_LOADER_FILE_H

#include "loader/base/bytes.h"

/* Appends the exact bytes; pipes work too. More than `limit` of them is SPK_ERROR_LIMIT. The
 * caller frees `content` either way. */
spk_status spk_file_read(const char *path, size_t limit, spk_bytes *content, spk_error *error);

/* For text as people save it: fills the empty `content` with UTF-8 that has no BOM and whose lines
 * end in LF. UTF-16 is converted; any other encoding, or a NUL, is SPK_ERROR_FORMAT with its line.
 */
spk_status spk_file_read_text(const char *path, size_t limit, spk_bytes *content, spk_error *error);

bool spk_file_exists(const char *path);
bool spk_file_is_folder(const char *path);

#endif
