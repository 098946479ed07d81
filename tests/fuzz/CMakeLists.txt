# libFuzzer targets. Outside the ASan build they are only compiled, for the warnings and the linter.
set(targets gguf checkpoint manifest wire handshake replies settings template text grammar http
            image)
list(TRANSFORM targets APPEND .c OUTPUT_VARIABLE sources)
if(NOT SPK_SANITIZE STREQUAL "address")
  add_library(fuzz_targets OBJECT fuzz.c generate.c model.c ${sources})
  target_link_libraries(fuzz_targets PRIVATE spk_core spk_rpc)
  return()
endif()

# They are guided by the code that parses, and by no arithmetic.
foreach(library spk_loader spk_core spk_rpc spk_serve)
  target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
file(GLOB checks "${SPK_ABI_DIR}/support/validate*.c" "${SPK_ABI_DIR}/support/graph_copy.c")
set_property(SOURCE ${checks} TARGET_DIRECTORY spk_support
             APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)

add_library(fuzz_main OBJECT fuzz.c generate.c)
target_link_libraries(fuzz_main PUBLIC spk_core)
foreach(target IN LISTS targets)
  spk_add_test_program(fuzz_${target} SOURCES ${target}.c LIBRARIES fuzz_main)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
  spk_add_python_test(test_fuzz.py NAME fuzz_${target} ARGUMENTS -s -k ${target})
  set_tests_properties(fuzz_${target} PROPERTIES TIMEOUT 0) # libFuzzer has limits of its own
  spk_sanitize_in_ci(address TESTS fuzz_${target})
endforeach()
target_sources(fuzz_gguf PRIVATE model.c)
target_sources(fuzz_checkpoint PRIVATE model.c)
target_sources(fuzz_grammar PRIVATE ../core/text/grammar/walk.c)
target_link_libraries(fuzz_http PRIVATE spk_commands)
target_link_libraries(fuzz_wire PRIVATE spk_rpc)
target_link_options(fuzz_wire PRIVATE LINKER:--wrap=spk_transport_load,--wrap=rpc_dial)
target_link_libraries(fuzz_handshake PRIVATE spk_rpc)
target_link_options(fuzz_handshake PRIVATE
                    LINKER:--wrap=rpc_socket_dial,--wrap=crypto_auth_hmacsha256_verify)
target_link_libraries(fuzz_replies PRIVATE spk_rpc)
target_link_options(fuzz_replies PRIVATE
                    LINKER:--wrap=spk_transport_load,--wrap=rpc_channel_send,--wrap=rpc_channel_receive)
