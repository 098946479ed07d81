spk_add_test_program(render_template SOURCES render.c LIBRARIES spk_core)
spk_add_python_test(test_template.py)
