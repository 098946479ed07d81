spk_add_test(test_schedule SOURCES test_schedule.c LIBRARIES spk_core m)
