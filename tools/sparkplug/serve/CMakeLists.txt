# sparkplug serve.
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)

add_library(spk_serve OBJECT
  access.c arbiter.c bells.c completion.c connections.c constraints.c fault.c fields.c http.c job.c listener.c
  loop.c metrics.c notices.c page.c prompts.c readers.c reply.c request.c routes.c serve.c service.c
  roster.c status.c store.c writing.c
  api/embeddings.c
  api/chat.c api/logprobs.c api/messages.c api/messages_request.c api/openai.c api/responses.c
  api/responses_custom.c api/responses_request.c api/responses_store.c api/text.c api/tokens.c
  api/turns.c)
target_link_libraries(spk_serve PUBLIC spk_core PkgConfig::MICROHTTPD)

# The page's files, as rows of the table in page.c.
set(rows "")
foreach(name index.html page.css common.js chat.js markdown.js pictures.js status.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
  file(READ page/${name} bytes HEX)
  string(REGEX REPLACE ".." "0x\\0," bytes "${bytes}")
  string(APPEND rows "{\"${name}\", (const unsigned char[]){${bytes}0}},\n")
endforeach()
file(CONFIGURE OUTPUT page_files.inc CONTENT "${rows}")
target_include_directories(spk_serve PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
