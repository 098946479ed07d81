# sparkplug serve.
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)

add_library(spk_serve OBJECT
  access.c completion.c connections.c fault.c http.c job.c listener.c loop.c metrics.c
  parameters.c prompts.c responses.c serve.c service.c)
target_link_libraries(spk_serve PUBLIC spk_core PkgConfig::MICROHTTPD)
