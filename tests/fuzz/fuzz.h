/* What the libFuzzer targets share. A target writes only in a folder of its own, and never dials an
 * address or loads a plugin that an input names. */
#ifndef SPK_TESTS_FUZZ_H
#define SPK_TESTS_FUZZ_H

#include "core/files/metadata.h"
#include "core/sparkplug.h"

#include <sparkplug/error.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each target defines these. The second says whether the input was good enough to be used. */
void fuzz_prepare(void);
bool fuzz_try(spk_string input);

#define FUZZ_REQUIRE(condition) ((condition) ? (void)0 : fuzz_give_up(#condition))
_Noreturn void fuzz_give_up(const char *reason);

/* Whether a call succeeded. If not, its error must be fit to show. It empties the error. */
bool fuzz_succeeded(spk_status status, spk_error *error);
bool fuzz_is_utf8(const char *text, size_t length);

/* Cuts the next part off an input, at seeds.py's SEPARATOR. Past the end, parts are empty. */
spk_string fuzz_take_part(spk_string *input);

const char *fuzz_folder(void);
/* Writes `content` and then so many zeros, in that folder. The path lasts until the next call. */
const char *fuzz_write(const char *name, spk_string content, size_t zeros);
void fuzz_remove(const char *name);

/* generate.c: whether an engine opens with these settings, and gives a reply. */
bool fuzz_generate(const spk_settings *settings);

/* model.c: opens a model, and generates with it. An input holds a file's header alone, and this
 * many zeros stand for its weights. */
#define FUZZ_WEIGHT_BYTES (1U << 20)
bool fuzz_run_model(const char *path);

#endif
