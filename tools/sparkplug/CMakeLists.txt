# The commands are a library, so that the man page is made from their tables. They link the core
# itself, as bench and verify reach below the public interface.
add_library(spk_commands STATIC
  answer.c bench.c chat.c commands.c complete.c console.c constraint_flags.c embed.c flags.c input.c
  lines.c model_set.c models.c options.c
  perplexity.c run.c plan.c timing.c tokenize.c verify.c verify_exactness.c verify_replies.c
  verify_rounding.c verify_scores.c verify_text.c verify_trace.c
  worker.c worker_flags.c
  report/privacy.c report/report.c report/shape_file.c report/whole_models.c)
target_link_libraries(spk_commands PUBLIC spk_core spk_probe PRIVATE spk_conformance)

add_subdirectory(serve)
target_link_libraries(spk_commands PRIVATE spk_serve)

add_executable(sparkplug main.c)
target_link_libraries(sparkplug PRIVATE spk_commands)

pkg_check_modules(LIBEDIT IMPORTED_TARGET libedit)
if(LIBEDIT_FOUND)
  target_link_libraries(spk_commands PRIVATE PkgConfig::LIBEDIT)
  target_compile_definitions(spk_commands PRIVATE SPK_HAVE_LIBEDIT)
else()
  message(STATUS "sparkplug chat has no line editing: libedit was not found")
endif()
