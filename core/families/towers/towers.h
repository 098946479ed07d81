/* The kinds of vision tower. Each is one file here, and one line of this list. */
#ifndef SPK_CORE_TOWERS_H
#define SPK_CORE_TOWERS_H

#include "core/graph/blocks/vision.h"
#include "loader/base/array.h"
#include "loader/base/json.h"

#define SPK_TOWERS(X)                                                                              \
    X(qwen)                                                                                        \
    X(gemma4)                                                                                      \
    X(gemma4_unified)                                                                              \
    X(smolvlm)

#define SPK_DECLARE_TOWER(name) extern const spk_tower_kind spk_tower_##name;
SPK_TOWERS(SPK_DECLARE_TOWER)

#define SPK_MAX_MERGE 8U
#define SPK_MAX_TABLE_SIDE 65536U

#endif
