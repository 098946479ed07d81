/* The byte-level pipelines that GGUF files name in tokenizer.ggml.pre, and do not describe. */
#include "core/text/tokenizer/parts.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <string.h>

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define DIGIT "\\p{N}"
#define THREE_DIGITS "\\p{N}{1,3}"
#define THOUSANDS "\\p{N}{1,3}(?=(?:\\p{N}{3})*(?!\\p{N}))|\\p{N}{1,2}"

#define WORDS(number) CONTRACTION "|" LEAD "\\p{L}+|" number "|" SYMBOLS "[\\r\\n]*|" SPACES
#define CASED_WORDS(ending, number)                                                                \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" number "|" SYMBOLS     \
               "[\\r\\n/]*|" SPACES
#define MARKED_WORDS                                                                               \
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES
#define SEED_WORDS CONTRACTION "|" LEAD "\\p{L}+|\\p{N}|" SYMBOLS "|" SPACES
#define BLOOM_WORDS " ?[^(\\s|.,!?\\u2026\\u3002\\uFF0C\\u3001\\u0964\\u06D4\\u060C)]+"

#define DEEPSEEK_CJK "[\\u0800-\\u9FA5\\uAC00-\\uD7FF]+"
#define DEEPSEEK_SYMBOLS "\\s?[!-/:-~\\uFF01-\\uFF0F\\uFF1A-\\uFF5E\\u2018-\\u201F\\u3000-\\u3002]+"
/* Cased letters, less Georgian, the mathematical alphabets and a few later additions. */
#define DEEPSEEK_LETTERS                                                                           \
    "\\s?[^\\P{L&}\\x{560}-\\x{588}\\x{10C7}-\\x{10FF}\\x{1C80}-\\x{1C88}\\x{2D00}-\\x{2D2D}"      \
    "\\x{A790}-\\x{AB68}\\x{10570}-\\x{105BC}\\x{16E40}-\\x{1DF1E}]+"
#define DEEPSEEK3_WORDS                                                                            \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"                       \
    " ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES

enum {
    NFC = 1,
    WHOLE_WORDS = 2,
    ADDS_BOS = 4
};

typedef struct family {
    const char *names; /* with a space after each */
    uint32_t traits;
    const char *patterns[6]; /* each cuts the pieces that the one before has made */
} family;

static const family FAMILIES[] = {
    {"qwen2 deepseek-r1-qwen ", NFC, {WORDS(DIGIT)}},
    {"qwen35 ", NFC, {MARKED_WORDS}},
    {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 ",
     WHOLE_WORDS | ADDS_BOS,
     {WORDS(THREE_DIGITS)}},
    {"smollm starcoder refact codeshell exaone minerva-7b ", 0, {DIGIT, SPK_GPT2_PATTERN}},
    {"command-r ", NFC, {DIGIT, SPK_GPT2_PATTERN}},
    {"gpt-2 phi-2 gigachat jais mellum exaone4 trillion granite-docling ", 0, {SPK_GPT2_PATTERN}},
    {"mpt olmo ", NFC, {SPK_GPT2_PATTERN}},
    {"dbrx smaug-bpe chatglm-bpe ", 0, {WORDS(THREE_DIGITS)}},
    {"glm4 glm5 ", WHOLE_WORDS, {WORDS(THREE_DIGITS)}},
    {"stablelm2 hunyuan megrez grok-2 solar-open ", 0, {WORDS(DIGIT)}},
    {"tekken pixtral ", WHOLE_WORDS | ADDS_BOS, {CASED_WORDS("", DIGIT)}},
    {"tekken-num3 ", WHOLE_WORDS | ADDS_BOS, {CASED_WORDS("", THOUSANDS)}},
    {"gpt-4o llama4 minimax-m2 ", 0, {CASED_WORDS(CONTRACTION "?", THREE_DIGITS)}},
    {"inkling2 ", WHOLE_WORDS, {CASED_WORDS(CONTRACTION "?", THREE_DIGITS)}},
    {"seed-coder ", 0, {SEED_WORDS}},
    {"deepseek-v3 hunyuan-dense joyai-llm ",
     0,
     {THREE_DIGITS, "[\\u4E00-\\u9FA5\\u3040-\\u30FF]+", DEEPSEEK3_WORDS}},
    {"deepseek-coder ", 0, {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_CJK, DIGIT}},
    {"deepseek-llm ",
     0,
     {"[\\r\\n]", (DEEPSEEK_LETTERS), DEEPSEEK_SYMBOLS, "(?<!\\s)\\s+$", DEEPSEEK_CJK, "\\p{N}+"}},
    {"falcon ", 0, {"[\\p{P}$+<=>^~|`]+", SPK_GPT2_PATTERN, "[0-9][0-9][0-9]"}},
    {"bloom poro-chat gpt3-finnish ", 0, {BLOOM_WORDS}},
    {"viking ", 0, {BLOOM_WORDS, DIGIT}},
};

static const family *find_family(const char *name) {
    for (size_t at = 0; at < SPK_COUNT(FAMILIES); at++) {
        for (const char *known = FAMILIES[at].names; *known; known += strcspn(known, " ") + 1) {
            size_t length = strcspn(known, " ");
            if (length == strlen(name) && memcmp(known, name, length) == 0) {
                return &FAMILIES[at];
            }
        }
    }
    return NULL;
}

spk_status spk_tokenizer_use_family(spk_tokenizer *tokenizer, const char *name, bool *composes,
                                    spk_error *error) {
    const family *found = find_family(name);
    if (!found) {
        spk_error_set(
            error, SPK_ERROR_UNSUPPORTED,
            "the pre-tokenizer \"%.60s\" (tokenizer.ggml.pre) is not supported. Use the "
            "model's checkpoint folder, which describes its own, or a model with one of: ",
            name);
        for (size_t at = 0; at < SPK_COUNT(FAMILIES); at++) {
            int length = (int)strlen(FAMILIES[at].names) - (at + 1 == SPK_COUNT(FAMILIES));
            spk_error_append(error, "%.*s", length, FAMILIES[at].names);
        }
        return SPK_ERROR_UNSUPPORTED;
    }
    tokenizer->vocabulary.prefers_whole_words = found->traits & WHOLE_WORDS;
    tokenizer->facts.adds_bos = found->traits & ADDS_BOS;
    *composes = found->traits & NFC;
    for (size_t at = 0; at < SPK_COUNT(found->patterns) && found->patterns[at]; at++) {
        SPK_TRY(spk_steps_add_pattern(&tokenizer->splitter, (spk_text_step){.kind = SPK_STEP_SPLIT},
                                      found->patterns[at], true, error));
    }
    return spk_steps_add(&tokenizer->splitter, (spk_text_step){.kind = SPK_STEP_ALPHABET}, error);
}
