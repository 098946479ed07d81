# sparkplug serve. Sorting a reply is a library of its own, so that a test can drive it alone.
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)

add_library(spk_sorter STATIC calls.c sorter.c)
target_link_libraries(spk_sorter PUBLIC spk_loader)

add_library(spk_serve OBJECT
  access.c completion.c connections.c fault.c http.c job.c listener.c loop.c metrics.c
  parameters.c prompts.c serve.c service.c shapes.c)
target_link_libraries(spk_serve PUBLIC spk_core spk_sorter PkgConfig::MICROHTTPD)
