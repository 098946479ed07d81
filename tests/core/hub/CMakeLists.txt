spk_add_test_program(hub_driver SOURCES driver.c LIBRARIES spk_core)
spk_add_python_test(test_downloads.py)
spk_add_python_test(test_vetting.py)
