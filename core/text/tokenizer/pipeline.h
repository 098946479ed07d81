/* What happens to text before BPE: a normalizer rewrites it, and a splitter cuts it into words.
 * Each is a list of steps. */
#ifndef SPK_CORE_PIPELINE_H
#define SPK_CORE_PIPELINE_H

#include "core/text/tokenizer/character_map.h"
#include "core/text/tokenizer/merge.h"
#include "core/text/tokenizer/pattern.h"
#include "core/text/tokenizer/segment.h"
#include "loader/base/bytes.h"

#define SPK_STEP_LIMIT 32
#define SPK_PUNCTUATION "[\\p{P}$+<=>^`|~]"
/* Bytes of text in one call. Normalizing may make it up to four times as long. */
#define SPK_TEXT_LIMIT ((size_t)256 << 20)

typedef enum spk_step_kind {
    /* A normalizer's: */
    SPK_STEP_UNICODE, /* option: utf8proc's flags for the normal form */
    SPK_STEP_LOWERCASE,
    SPK_STEP_PREPEND, /* text */
    SPK_STEP_REPLACE, /* pattern, by text */
    SPK_STEP_STRIP_LEFT,
    SPK_STEP_STRIP_RIGHT,
    SPK_STEP_MAP, /* by map */
    /* A splitter's: */
    SPK_STEP_SPLIT,       /* at pattern; option: spk_split_rule */
    SPK_STEP_PREFIX,      /* text, unless it is there; option: only at the start of all the text */
    SPK_STEP_MARK_SPACES, /* each space becomes text */
    SPK_STEP_ALPHABET,    /* each byte becomes its character of byte-level BPE */
} spk_step_kind;

/* What becomes of a match. */
typedef enum spk_split_rule {
    SPK_SPLIT_ISOLATED,
    SPK_SPLIT_REMOVED,
    SPK_SPLIT_JOINS_PREVIOUS,
    SPK_SPLIT_JOINS_NEXT,
    SPK_SPLIT_CONTIGUOUS,
} spk_split_rule;

typedef struct spk_text_step {
    spk_step_kind kind;
    uint32_t option;
    bool inverted;     /* what lies between matches counts as the match */
    bool spares_ascii; /* a normalizer's: it would leave such a text as it is */
    pcre2_code *pattern;
    spk_character_map *map;
    char text[32];
} spk_text_step;

typedef struct spk_steps {
    spk_text_step items[SPK_STEP_LIMIT];
    size_t count;
} spk_steps;

/* The list owns the step's pattern and map from now on, even on failure. */
spk_status spk_steps_add(spk_steps *steps, spk_text_step step, spk_error *error);
/* Compiles the step's pattern first. */
spk_status spk_steps_add_pattern(spk_steps *steps, spk_text_step step, const char *source,
                                 bool is_expression, spk_error *error);
/* Writes each space as SentencePiece does. `scheme` says what gets one in front, unless it begins
 * with one: every stretch between added tokens ("always"), the "first" one, or none ("never"). */
spk_status spk_steps_add_metaspace(spk_steps *steps, const char *scheme, spk_error *error);
/* Adds a map, from the bytes of a precompiled_charsmap. */
spk_status spk_steps_add_map(spk_steps *steps, const uint8_t *bytes, size_t length,
                             spk_error *error);

typedef struct spk_bert_normalizer {
    bool cleans;        /* control characters go, and white space becomes spaces */
    bool parts_chinese; /* each ideograph is a word */
    bool strips_accents;
    bool lowercases;
} spk_bert_normalizer;

spk_status spk_steps_add_bert_normalizer(spk_steps *steps, spk_bert_normalizer options,
                                         spk_error *error);
/* Splits at white space, which goes, and around each mark of punctuation. */
spk_status spk_steps_add_bert_splitter(spk_steps *steps, spk_error *error);
void spk_steps_free(spk_steps *steps);

/* Text with a mark for each byte, which is not zero where a user wrote it. */
typedef struct spk_marked_text {
    const char *data;
    const char *marks;
    size_t length;
} spk_marked_text;

/* One thread's room for encoding. Zero all but the merger's vocabulary to begin. */
typedef struct spk_workspace {
    spk_matcher matcher;
    spk_merger merger;
    spk_lattice lattice;
    struct spk_draft {
        spk_bytes data;
        spk_bytes marks;
    } drafts[2];                     /* the normalizer's steps write to each in turn */
    spk_bytes words[SPK_STEP_LIMIT]; /* what each of the splitter's steps wrote */
    int32_t *points;
    size_t point_capacity;
    bool drops_marks; /* nothing reads those of the normal form, so any bytes serve */
} spk_workspace;

void spk_workspace_free(spk_workspace *workspace);

/* Replaces `text` by its normal form, which lasts until the workspace normalizes again. */
spk_status spk_normalize(const spk_steps *normalizer, spk_workspace *workspace,
                         spk_marked_text *text, spk_error *error);

/* Cuts the text into words and appends their ids. `first` says that nothing comes before it. */
spk_status spk_split_and_merge(const spk_steps *splitter, spk_workspace *workspace, spk_string text,
                               bool first, spk_token_list *tokens, spk_error *error);

#endif
