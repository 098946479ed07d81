foreach(topic agents batching benchmarks client constraints disk drafts embeddings fields json life limits
              messages models page pictures replies responses sampling several)
  spk_add_python_test(test_serve_${topic}.py)
endforeach()
spk_add_python_test(test_llama_flags.py)
spk_sanitize_in_ci(address thread TESTS test_serve_client test_serve_limits NEEDS flawed)
spk_sanitize_in_ci(address TESTS test_serve_responses)
