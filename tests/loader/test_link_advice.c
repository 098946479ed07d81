/* What plugin-probe makes of a link's readings, which only two real Sparks could give. */
#include "loader/base/array.h"
#include "loader/base/words.h"
#include "tests/support/test.h"
#include "tools/plugin-probe/advice.h"

static const struct {
    spk_link_reading link;
    const char *causes;
} cases[] = {
    {{.rails = 2, .round_trip = 6e-6, .bits_over_rail = 95e9}, ""},
    {{.rails = 2, .round_trip = 6e-6, .bits_over_rail = 13.2e9}, "degraded"},
    {{.rails = 2, .round_trip = 6e-6, .bits_over_rail = 13.2e9, .is_encrypted = true}, "degraded"},
    {{.rails = 2, .round_trip = 6e-6, .bits_over_rail = 35e9, .is_encrypted = true}, ""},
    {{.rails = 2, .round_trip = 6e-6, .bits_over_rail = 35e9}, "slow"},
    {{.rails = 2, .round_trip = 2e-4, .bits_over_rail = 1e9, .is_encrypted = true}, "slow latency"},
    {{.rails = 1, .round_trip = 6e-6, .bits_over_rail = 95e9}, "one_rail"},
    {{.round_trip = 2e-4, .bits = 9e9}, "tcp"},
    {{.failure.status = SPK_ERROR_IO}, ""},
};

static void expect(const char *host_name, const spk_link_reading *link, const char *causes) {
    static spk_host host;
    spk_error error;
    ASSERT_OK(spk_host_read("gb10", &host, &error));
    snprintf(host.gpus[0].name, sizeof host.gpus[0].name, "%s", host_name);
    json_t *advice = spk_advise(&host, link);
    char found[256] = "";
    const char *cause = NULL;
    json_t *text = NULL;
    json_object_foreach(advice, cause, text) {
        spk_words_add(found, sizeof found, cause);
    }
    ck_assert_str_eq(found, causes);
    json_decref(advice);
}

START_TEST(a_sparks_link_gets_its_causes_and_another_machines_is_not_held_to_them) {
    expect("NVIDIA GB10", &cases[_i].link, cases[_i].causes);
    expect("NVIDIA H100", &cases[_i].link, "");
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_loop_test(tests,
                        a_sparks_link_gets_its_causes_and_another_machines_is_not_held_to_them, 0,
                        (int)SPK_COUNT(cases));
}
