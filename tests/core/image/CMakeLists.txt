spk_add_test_program(image_driver SOURCES driver.c LIBRARIES spk_core)
spk_add_python_test(test_image.py)
