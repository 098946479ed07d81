/* An input is a plugin's file, or its manifest's bare text, and then a host file. The plugin is
 * judged for that host and for a GB10, and never loaded. */
#include "loader/admission/verdict.h"
#include "tests/fuzz/fuzz.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static spk_host spark;

void fuzz_prepare(void) {
    spk_error error;
    FUZZ_REQUIRE(spk_host_read("gb10", &spark, &error) == SPK_OK);
}

static bool read_manifest(spk_string plugin, spk_manifest *manifest) {
    spk_error error = {0};
    spk_status status = SPK_OK;
    if (plugin.length > 0 && plugin.data[0] == ELFMAG0) {
        int descriptor = -1;
        status = spk_manifest_read(fuzz_write("p.so", plugin, 0), manifest, &descriptor, &error);
        FUZZ_REQUIRE(status != SPK_OK || close(descriptor) == 0);
    } else {
        char *text = strndup(plugin.data, plugin.length);
        memcpy(manifest->machine, spark.machine, sizeof manifest->machine);
        status = spk_manifest_parse(text, manifest, &error);
        free(text);
    }
    return fuzz_succeeded(status, &error);
}

static void judge(const spk_manifest *manifest, const spk_host *host) {
    spk_error error = {0};
    if (fuzz_succeeded(spk_verdict(manifest, host, &error), &error)) {
        FUZZ_REQUIRE(spk_verdict_has_features(manifest, host));
        FUZZ_REQUIRE(spk_gpu_fit(manifest, host) >= 0);
    }
}

bool fuzz_try(spk_string input) {
    spk_manifest manifest = {0};
    if (!read_manifest(fuzz_take_part(&input), &manifest)) {
        return false;
    }
    judge(&manifest, &spark);
    spk_host host;
    spk_error error = {0};
    if (input.length > 0 &&
        fuzz_succeeded(spk_host_read(fuzz_write("host.json", input, 0), &host, &error), &error)) {
        judge(&manifest, &host);
        json_decref(spk_host_to_json(&host));
    }
    return true;
}
