# The command. It links the core itself, as bench and verify reach below the public interface.
add_executable(sparkplug
  answer.c bench.c chat.c console.c flags.c input.c lines.c main.c options.c perplexity.c run.c
  plan.c timing.c tokenize.c verify.c verify_exactness.c verify_rounding.c
  verify_scores.c verify_trace.c
  worker.c worker_flags.c)
target_link_libraries(sparkplug PRIVATE spk_core spk_probe)

add_subdirectory(serve)
target_link_libraries(sparkplug PRIVATE spk_serve)

pkg_check_modules(LIBEDIT IMPORTED_TARGET libedit)
if(LIBEDIT_FOUND)
  target_link_libraries(sparkplug PRIVATE PkgConfig::LIBEDIT)
  target_compile_definitions(sparkplug PRIVATE SPK_HAVE_LIBEDIT)
else()
  message(STATUS "sparkplug chat has no line editing: libedit was not found")
endif()
