foreach(unit ngram reply sampler tuner)
  spk_add_test(test_${unit} SOURCES test_${unit}.c LIBRARIES spk_core)
endforeach()

# It sees no more than a user's program does. test_library.py makes its models, and runs it.
spk_add_test_program(library_user SOURCES library_user.c ../../support/main.c
                     LIBRARIES sparkplug_library PkgConfig::CHECK m)
target_include_directories(library_user PRIVATE "${PROJECT_SOURCE_DIR}" "${SPK_INCLUDE_DIR}")
# Likewise, for models/test_towers.py.
spk_add_test_program(picture_user SOURCES picture_user.c ../../support/main.c
                     LIBRARIES sparkplug_library PkgConfig::CHECK m)
target_include_directories(picture_user PRIVATE "${PROJECT_SOURCE_DIR}" "${SPK_INCLUDE_DIR}")
spk_add_test_program(crowd SOURCES crowd.c LIBRARIES spk_core)
spk_add_python_test(test_defaults.py)
spk_add_python_test(test_library.py)
spk_add_python_test(test_pieces.py)
spk_add_python_test(test_replay.py)
spk_add_python_test(test_speculation.py)
