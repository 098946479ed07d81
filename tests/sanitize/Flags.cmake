# The flags behind SPK_SANITIZE. Each program holds the sanitizer's runtime, and the plugins and the
# library take it from the program that loads them.
if(SPK_SANITIZE STREQUAL "address")
  set(sanitizer_flags -fsanitize=address,undefined)
elseif(SPK_SANITIZE STREQUAL "thread")
  set(sanitizer_flags -fsanitize=thread)
else()
  message(FATAL_ERROR "SPK_SANITIZE is '${SPK_SANITIZE}'. Use address or thread, or leave it out.")
endif()
if(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "SPK_SANITIZE needs Clang. Configure a new folder with "
                      "-DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++.")
endif()

# Optimizing would take longer than the tests do. tests/CMakeLists.txt has the exceptions.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${sanitizer_flags}>"
                    "$<$<COMPILE_LANGUAGE:C,CXX>:-O0;-g1;-fno-omit-frame-pointer;-UNDEBUG>")
add_link_options(${sanitizer_flags})
