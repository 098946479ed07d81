pkg_check_modules(IMAGE REQUIRED IMPORTED_TARGET GLOBAL libpng libjpeg libwebp libwebpdemux)

target_sources(spk_core PRIVATE data_url.c decode.c image.c jpeg.c orientation.c png.c resize.c webp.c)
target_link_libraries(spk_core PUBLIC PkgConfig::IMAGE)
