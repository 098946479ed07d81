/* The chat template of DeepSeek-V4, whose checkpoints have a Python program in place of one. */
#ifndef SPK_CORE_DEEPSEEK4_TEMPLATE_H
#define SPK_CORE_DEEPSEEK4_TEMPLATE_H

extern const char spk_deepseek4_template[];

#endif
