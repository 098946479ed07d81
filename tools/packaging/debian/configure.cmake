# The .deb packages' control fields. CPack reads this once for each generator.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY OFF)
set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/prepare.cmake")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SOURCE sparkplug)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
if(CPACK_SPK_PROCESSOR STREQUAL "aarch64")
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)
endif()

set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME sparkplug)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_SUGGESTS "sparkplug-cuda, sparkplug-rdma, bash-completion")
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION "inference runtime for large language models
Runs GGUF files and Hugging Face checkpoints on one machine or several, in the
terminal or behind an OpenAI-compatible server. This package has the programs,
the library, the CPU and TCP plugins, and the manual.")

set(CPACK_DEBIAN_DEV_PACKAGE_NAME sparkplug-dev)
set(CPACK_DEBIAN_DEV_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEV_DESCRIPTION "development files for Sparkplug
The headers, CMake package and pkg-config files for programs that embed
Sparkplug and for device plugins, and the source of an example plugin.")

# The driver is opened at run time, and admission checks its version, so no package is named.
set(CPACK_DEBIAN_CUDA_PACKAGE_NAME sparkplug-cuda)
set(CPACK_DEBIAN_CUDA_DESCRIPTION "NVIDIA GPU plugins for Sparkplug
They need NVIDIA's driver, however it was installed, and no CUDA toolkit.
This build has: ${CPACK_SPK_GPU_PLUGINS}.")

set(CPACK_DEBIAN_RDMA_PACKAGE_NAME sparkplug-rdma)
set(CPACK_DEBIAN_RDMA_PACKAGE_RECOMMENDS ibverbs-providers)
set(CPACK_DEBIAN_RDMA_DESCRIPTION "RDMA transport for Sparkplug
The plugin rpc-rdma, which reaches the devices of other machines through
libibverbs instead of TCP.")
