spk_add_test_program(encode_chat SOURCES encode.c LIBRARIES spk_core)
spk_add_python_test(test_chat.py)
