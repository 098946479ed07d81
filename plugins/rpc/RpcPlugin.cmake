# What the transports share: spk_rpc, which is the protocol, the proxy and the serving side.
include_guard(GLOBAL)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET GLOBAL libsodium)
pkg_check_modules(RPC_CRYPTO REQUIRED IMPORTED_TARGET GLOBAL libcrypto>=3.0)
spk_add_support_library()

get_filename_component(plugins "${CMAKE_CURRENT_LIST_DIR}/.." ABSOLUTE)
file(GLOB sources CONFIGURE_DEPENDS "${plugins}/rpc/*.c")
add_library(spk_rpc OBJECT ${sources})
target_include_directories(spk_rpc PUBLIC "${plugins}")
target_compile_definitions(spk_rpc PUBLIC _GNU_SOURCE PRIVATE RPC_RELEASE="${PROJECT_VERSION}")
target_link_libraries(spk_rpc PUBLIC spk_support PkgConfig::SODIUM PkgConfig::RPC_CRYPTO
                      Threads::Threads)
set_target_properties(spk_rpc PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
