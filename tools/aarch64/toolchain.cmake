# Cross-compiles for aarch64, against the libraries that tools/cross-build unpacks in SPK_SYSROOT.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CUDA_HOST_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES SPK_SYSROOT)
set(CMAKE_SYSROOT "${SPK_SYSROOT}")
# CMake leaves the sysroot out of a link that has CUDA objects.
set(CMAKE_MODULE_LINKER_FLAGS_INIT "\"--sysroot=${SPK_SYSROOT}\"")
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L "${SPK_SYSROOT}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)

set(ENV{PKG_CONFIG_PATH} "")
set(ENV{PKG_CONFIG_SYSROOT_DIR} "${SPK_SYSROOT}")
set(ENV{PKG_CONFIG_LIBDIR}
    "${SPK_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig:${SPK_SYSROOT}/usr/share/pkgconfig")
