/* A list of floats reads back, through jansson, with the same values. */
#include "loader/base/json_write.h"
#include "support/half.h"
#include "tests/support/test.h"

#include <float.h>
#include <math.h>

static void check_round_trip(const float *values, size_t count) {
    spk_bytes text = {0};
    spk_json_write_floats(&text, values, count);
    json_t *list = json_loads(text.data, 0, NULL);
    ck_assert_uint_eq(json_array_size(list), count);
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++) {
        const json_t *number = json_array_get(list, i);
        wrong += !json_is_real(number) || (float)json_real_value(number) != values[i];
    }
    ck_assert_uint_eq(wrong, 0);
    json_decref(list);
    spk_bytes_free(&text);
}

START_TEST(floats_of_every_size_come_back) {
    static float values[UINT16_MAX];
    for (uint32_t i = 0; i < UINT16_MAX; i++) {
        float value = spk_bits_to_float(i * 65539);
        values[i] = isfinite(value) ? value : FLT_MAX;
    }
    check_round_trip(values, UINT16_MAX);
}
END_TEST

START_TEST(floats_beside_a_power_of_ten_come_back) {
    for (int exponent = -12; exponent <= 12; exponent++) {
        float power = powf(10, (float)exponent);
        check_round_trip((float[]){nextafterf(power, 0), -power, nextafterf(power, FLT_MAX)}, 3);
    }
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_test(tests, floats_of_every_size_come_back);
    tcase_add_test(tests, floats_beside_a_power_of_ten_come_back);
}
