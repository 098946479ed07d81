# Each plugin decides for itself whether this machine's toolchain can build it.
add_subdirectory(cpu-generic)
add_subdirectory(cpu-avx2)
add_subdirectory(cpu-avx512)
add_subdirectory(cpu-armv8)
add_subdirectory(cpu-armv9)
add_subdirectory(cuda)
add_subdirectory(example)
