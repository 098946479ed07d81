/* An input is a GGUF file up to its weights. With a second part, the two are a set of shards. */
#include "tests/fuzz/fuzz.h"

bool fuzz_try(spk_string input) {
    spk_string first = fuzz_take_part(&input);
    if (input.length > 0) {
        fuzz_write("m-00002-of-00002.gguf", input, FUZZ_WEIGHT_BYTES);
    }
    const char *name = input.length > 0 ? "m-00001-of-00002.gguf" : "m.gguf";
    return fuzz_run_model(fuzz_write(name, first, FUZZ_WEIGHT_BYTES));
}
