pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)

target_sources(spk_core PRIVATE added.c character.c character_map.c families.c frames.c
                                from_folder.c from_gguf.c json_pipeline.c merge.c normalizer.c
                                pair_map.c pattern.c pipeline.c segment.c splitter.c tokenizer.c
                                vocabulary.c)
target_link_libraries(spk_core PUBLIC PkgConfig::PCRE2)
