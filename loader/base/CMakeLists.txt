# The floor that the loader, the core and the tools stand on. It knows nothing of any of them.
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)

add_library(spk_base STATIC
  arena.c array.c bytes.c encoding.c file.c json.c json_parse.c
  json_write.c path.c report.c threads.c words.c)
target_include_directories(spk_base PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(spk_base PUBLIC spk_support PkgConfig::UTF8PROC PkgConfig::JANSSON
                                      Threads::Threads)
