# libcrypto, which libcurl loads anyway, has both of the hub's checksums: SHA-256 and Git's SHA-1.
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET GLOBAL libcurl)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET GLOBAL libcrypto)

target_sources(spk_core PRIVATE batch.c cache.c checksum.c choose.c crew.c download.c fetch.c http.c
                                hub.c listing.c outline.c ranges.c repository.c retry.c)
target_link_libraries(spk_core PUBLIC PkgConfig::CURL PkgConfig::CRYPTO)
