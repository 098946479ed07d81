/* Holding a file to the checksum that the hub lists for it. */
#ifndef SPK_CORE_HUB_CHECKSUM_H
#define SPK_CORE_HUB_CHECKSUM_H

#include "loader/base/report.h"

/* `expected` is a SHA-256, or Git's SHA-1 of a blob. It reads what is on the disk, and another
 * content is SPK_ERROR_FORMAT. */
spk_status spk_checksum_verify(int file, uint64_t size, const char *expected, const char *name,
                               const spk_reporter *reporter, spk_error *error);

#endif
