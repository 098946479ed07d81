# The other rank of rank_speed.py. It is not installed.
if(TARGET spk_rpc)
  # An archive, so that only the exchange is taken from the transports' code, and not their table.
  add_library(mirror_rpc STATIC)
  target_link_libraries(mirror_rpc PUBLIC spk_rpc)
  spk_add_plugin(mirror SOURCES device.c wire.c "${PROJECT_SOURCE_DIR}/plugins/rpc-tcp/transport.c"
                 CAPABILITIES remote LIBRARIES mirror_rpc
                 OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/benchmarks")
endif()
