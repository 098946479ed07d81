/* Rearranges a history that a template would refuse, or render only in part, into one that says
 * the same. A history that it takes stays as it is. */
#ifndef SPK_CORE_HISTORY_H
#define SPK_CORE_HISTORY_H

#include "core/text/chat/capabilities.h"

/* The messages have been checked, and they and their calls are copies that may be changed. */
spk_status spk_history_adapt(json_t *messages, const spk_chat_capabilities *capabilities,
                             spk_error *error);

#endif
