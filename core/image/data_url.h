/* Pictures inside requests. */
#ifndef SPK_CORE_DATA_URL_H
#define SPK_CORE_DATA_URL_H

#include "loader/base/bytes.h"

/* Appends the file that a data: URL holds in base64. Any other URL, and NULL, is
 * SPK_ERROR_ARGUMENT: nothing is ever fetched or opened. */
spk_status spk_data_url_read(const char *url, size_t length, spk_bytes *file, spk_error *error);

#endif
