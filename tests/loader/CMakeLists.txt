spk_add_test(test_encoding SOURCES test_encoding.c)
