spk_add_test(test_group SOURCES test_group.c LIBRARIES spk_core)
add_dependencies(test_group cpu-generic rpc-tcp)

# rpc-tcp and the validation that it relies on, under the sanitizers.
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
file(GLOB checked CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/plugins/rpc*/transport.c"
     "${PROJECT_SOURCE_DIR}/plugins/rpc/*.c" "${PROJECT_SOURCE_DIR}/abi/support/validate*.c"
     "${PROJECT_SOURCE_DIR}/abi/support/graph_copy.c")
list(FILTER checked EXCLUDE REGEX "/rpc-rdma/")
spk_add_plugin(rpc-checked SOURCES ${checked} CAPABILITIES remote LIBRARIES PkgConfig::SODIUM
               OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/plugins/rpc/checked")
target_include_directories(rpc-checked PRIVATE "${PROJECT_SOURCE_DIR}/plugins")
target_compile_definitions(rpc-checked PRIVATE RPC_RELEASE="${PROJECT_VERSION}")
target_compile_options(rpc-checked PRIVATE -O0 -g1 ${sanitizers})
target_link_options(rpc-checked PRIVATE ${sanitizers})
set_target_properties(rpc-checked PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # linted once is enough

if(TARGET rpc-rdma)
  spk_add_test(test_rdma_ports SOURCES test_rdma_ports.c
               "${PROJECT_SOURCE_DIR}/plugins/rpc-rdma/ports.c" LIBRARIES ibverbs)
  target_include_directories(test_rdma_ports PRIVATE "${PROJECT_SOURCE_DIR}/plugins")
  add_library(astray MODULE astray.c)
  target_link_libraries(astray PRIVATE ${CMAKE_DL_LIBS})
endif()

spk_add_python_test(test_remote.py)
spk_add_python_test(test_worker.py)
spk_add_python_test(test_peers.py)
spk_add_python_test(test_malformed.py)
spk_add_python_test(test_services.py)
spk_add_python_test(test_verbs.py)
spk_add_python_test(test_arm_worker.py)
if(CMAKE_HOST_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT CMAKE_CROSSCOMPILING)
  set_tests_properties(test_arm_worker PROPERTIES FIXTURES_REQUIRED aarch64)
endif()
