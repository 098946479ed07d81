spk_add_test_program(sort_reply SOURCES sort_reply.c LIBRARIES spk_sorter)
foreach(topic batching client life limits sorter)
  spk_add_python_test(test_serve_${topic}.py)
endforeach()
