spk_add_plugin(behind SOURCES behind.c CAPABILITIES gpu row-invariant borrow
               OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/lib")
spk_wrap_reference(behind)

foreach(topic agents batching benchmarks client constraints disk drafts embeddings fields json life limits
              messages models overlap page pictures replies responses sampling several)
  spk_add_python_test(test_serve_${topic}.py)
endforeach()
spk_add_python_test(test_llama_flags.py)
spk_sanitize_in_ci(address thread TESTS test_serve_client test_serve_limits test_serve_overlap
                   NEEDS behind flawed)
spk_sanitize_in_ci(address TESTS test_serve_responses)
