# Each plugin decides for itself whether this machine's toolchain can build it.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)
add_subdirectory(cpu-generic)
add_subdirectory(cpu-avx2)
add_subdirectory(cpu-avx512)
add_subdirectory(cpu-armv8)
add_subdirectory(cpu-armv9)
add_subdirectory(rpc-tcp)

# Each of these needs something that the runtime can do without. No package has the built example.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME cuda)
add_subdirectory(cuda)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME rdma)
add_subdirectory(rpc-rdma)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME example)
add_subdirectory(example)
