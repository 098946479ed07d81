/* `conform PLUGIN [--thorough] [--verbose] [--seed N] [--threads N] [FILTER]` runs the conformance
 * suite. With --hardware, a plugin file that this machine cannot run is skipped (status 77). */
#include "tools/conformance/conformance.h"

#include "loader/admission/admit.h"
#include "support/fail.h"
#include "tests/support/open_device.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct request {
    spk_conformance_options options;
    const char *plugin;
    const char *threads;
    bool verbose;
    bool needs_hardware;
    uint64_t clock;
} request;

static void print_case(void *context, const spk_case_result *result) {
    static const char *const words[] = {"passed", "declined", "FAILED"};
    request *self = context;
    uint64_t now = spk_clock();
    if (self->verbose) {
        printf("%.2f of tolerance, %5.0f ms, ", result->closeness,
               (double)(now - self->clock) / 1e6);
    }
    if (self->verbose || result->outcome != SPK_CASE_PASSED) {
        printf("%s %s: %s\n", words[result->outcome], result->name, result->detail);
        fflush(stdout);
    }
    self->clock = now;
}

static bool parse(int count, char **arguments, request *self) {
    static const struct option flags[] = {
        {"thorough", no_argument, NULL, 'T'},      {"verbose", no_argument, NULL, 'v'},
        {"hardware", no_argument, NULL, 'h'},      {"seed", required_argument, NULL, 's'},
        {"threads", required_argument, NULL, 't'}, {0}};
    for (int flag = 0; (flag = getopt_long(count, arguments, "vt:", flags, NULL)) != -1;) {
        if (flag == '?') {
            return false;
        }
        self->options.thorough |= flag == 'T';
        self->verbose |= flag == 'v';
        self->needs_hardware |= flag == 'h';
        self->threads = flag == 't' ? optarg : self->threads;
        self->options.seed = flag == 's' ? strtoull(optarg, NULL, 10) : self->options.seed;
    }
    self->plugin = arguments[optind];
    self->options.filter = self->plugin ? arguments[optind + 1] : NULL;
    return self->plugin && count <= optind + 2;
}

/* Only what the manifest rules out is skipped. Any later refusal is a fault of the plugin's. */
static bool lacks_hardware(const char *path, spk_error *reason) {
    static spk_host host;
    spk_catalog catalog = {0};
    spk_candidate *candidate = NULL;
    bool lacks = false;
    if (spk_catalog_add_file(&catalog, path, &candidate, reason) == SPK_OK &&
        candidate->descriptor >= 0) {
        spk_host_describe(&host);
        spk_host_add_gpus(&host);
        lacks = spk_admit_inspect(candidate, &host, reason) != SPK_OK;
    }
    spk_catalog_free(&catalog);
    return lacks;
}

int main(int count, char **arguments) {
    request self = {.options = {.report = print_case, .context = &self}, .clock = spk_clock()};
    if (!parse(count, arguments, &self)) {
        puts("conform PLUGIN [--thorough] [--verbose] [--seed N] [--threads N] [FILTER]");
        return 2;
    }
    spk_error error = {0};
    spk_open_device *device = NULL;
    spk_open_device *reference = NULL;
    spk_conformance_totals totals = {0};
    if (self.needs_hardware && lacks_hardware(self.plugin, &error)) {
        printf("skipped: conformance of %s: %s\n", basename(self.plugin), error.message);
        return 77;
    }
    spk_status status = open_with_threads(self.plugin, self.threads, &device, &error);
    if (status == SPK_OK) {
        status = open_with_threads(SPK_REFERENCE_PLUGIN, self.threads, &reference, &error);
    }
    if (status == SPK_OK) {
        status = spk_conformance_run(device, reference, &self.options, &totals, &error);
    }
    spk_devices_close(device, device ? 1 : 0);
    spk_devices_close(reference, reference ? 1 : 0);
    if (status != SPK_OK) {
        printf("FAILED: %s\n", error.message);
    }
    printf("%u passed, %u declined, %u failed\n", totals.passed, totals.declined, totals.failed);
    return status == SPK_OK && totals.failed == 0 && totals.passed > 0 ? 0 : 1;
}
