/* The families of models that Sparkplug runs. Each is one file here, and one line of this list. */
#ifndef SPK_CORE_FAMILIES_H
#define SPK_CORE_FAMILIES_H

#include "core/graph/blocks/blocks.h"
#include "core/graph/family.h"

#define SPK_FAMILIES(X)                                                                            \
    X(llama)                                                                                       \
    X(qwen)                                                                                        \
    X(qwen_hybrid)                                                                                 \
    X(qwen4)                                                                                       \
    X(gpt_oss)                                                                                     \
    X(glm5_next)                                                                                   \
    X(gemma4)                                                                                      \
    X(minimax_m2)                                                                                  \
    X(nemotron_h)                                                                                  \
    X(deepseek4)                                                                                   \
    X(bert)                                                                                        \
    X(dflash)                                                                                      \
    X(eagle3)

#define SPK_DECLARE_FAMILY(name) extern const spk_family spk_family_##name;
SPK_FAMILIES(SPK_DECLARE_FAMILY)

#endif
