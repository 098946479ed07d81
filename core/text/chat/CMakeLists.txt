target_sources(spk_core PRIVATE
  capabilities.c chat.c continuation.c conversation.c deepseek4_template.c effort.c events.c history.c
  infill.c named_templates.c output.c pictures.c preview.c quotation.c rendering.c schema.c sources.c
  formats/format.c formats/gemma4.c formats/glm.c
  formats/harmony.c formats/hermes.c formats/json_call.c
  formats/json_mend.c formats/llama3.c formats/minimax.c formats/mistral.c formats/qwen_xml.c
  formats/dsml.c formats/tagged_call.c constraint_fields.c formats/grammars.c reply_grammar.c)
