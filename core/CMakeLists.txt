# The core. Each folder adds its own sources and libraries to spk_core.
add_library(spk_core STATIC model/metadata.c)
target_link_libraries(spk_core PUBLIC spk_loader)

add_subdirectory(hub)
add_subdirectory(text/chat)
add_subdirectory(text/template)
add_subdirectory(text/tokenizer)
