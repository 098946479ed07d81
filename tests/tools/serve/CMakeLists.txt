foreach(topic models batching client json life limits sampling replies)
  spk_add_python_test(test_serve_${topic}.py)
endforeach()
spk_sanitize_in_ci(address thread TESTS test_serve_client test_serve_limits NEEDS flawed)
