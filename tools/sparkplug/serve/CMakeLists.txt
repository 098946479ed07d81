# sparkplug serve.
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)

add_library(spk_serve OBJECT
  access.c completion.c connections.c constraints.c
  fault.c fields.c http.c job.c listener.c loop.c metrics.c
  notices.c prompts.c readers.c reply.c request.c routes.c serve.c service.c store.c writing.c
  api/chat.c api/logprobs.c api/messages.c api/messages_request.c api/openai.c api/responses.c
  api/responses_request.c api/responses_store.c api/text.c api/tokens.c api/turns.c)
target_link_libraries(spk_serve PUBLIC spk_core PkgConfig::MICROHTTPD)
