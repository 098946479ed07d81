spk_add_test_program(encode_chat SOURCES encode.c parse_reply.c LIBRARIES spk_core)
foreach(topic chat custom_tools formats histories qwen_output reply_grammar streaming)
  spk_add_python_test(test_${topic}.py)
endforeach()
