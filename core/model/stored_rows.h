/* Gathers a weight's rows from its files, in the type that they are stored in. */
#ifndef SPK_CORE_STORED_ROWS_H
#define SPK_CORE_STORED_ROWS_H

#include "core/model/weight.h"

uint32_t spk_stored_type(const spk_weight *weight, uint32_t plane);
spk_status spk_stored_rows_read(const spk_weight *weight, uint32_t plane, uint32_t first,
                                uint32_t count, char *data, spk_error *error);

#endif
