/* Reads what the user types, with editing and history at a terminal. */
#ifndef SPK_TOOLS_LINES_H
#define SPK_TOOLS_LINES_H

#include "loader/base/bytes.h"

/* Replaces `message` with the next one; false at the end of the input. A line that ends in a
 * backslash goes on, and lines that are pasted together are one message. */
bool lines_read_message(spk_bytes *message);

#endif
