spk_add_test_program(grammar_driver SOURCES driver.c walk.c LIBRARIES spk_core)
spk_add_python_test(test_json_schema.py)
spk_add_python_test(test_text_grammars.py)
spk_add_test(test_grammar_allocations SOURCES test_allocations.c LIBRARIES spk_core)
target_link_options(test_grammar_allocations PRIVATE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)
