pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash>=0.8)
target_sources(spk_core PRIVATE cache.c origin.c worker.c)
target_link_libraries(spk_core PUBLIC PkgConfig::XXHASH)
