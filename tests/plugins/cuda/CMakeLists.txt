# The plugin's own sources, built against an emulator, so that its kernels are tested without a GPU.
enable_language(CXX)
set(plugin "${PROJECT_SOURCE_DIR}/plugins/cuda")
file(GLOB host_sources CONFIGURE_DEPENDS "${plugin}/host/*.c")
file(GLOB kernel_sources CONFIGURE_DEPENDS "${plugin}/kernels/*.cu" emulator/*.cu)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)
spk_add_plugin(cuda-emulated SOURCES ${host_sources} ${kernel_sources}
               CAPABILITIES gpu row-invariant borrow
               OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/plugins/cuda")
target_include_directories(cuda-emulated PRIVATE emulator)
target_compile_definitions(cuda-emulated PRIVATE SPK_CUDA_WARPGROUPS=1 SPK_CUDA_FP4=1)
target_compile_options(cuda-emulated PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O1;-fno-strict-aliasing>")
# A sanitizer sees the plugin's host code alone, as kernels run on stacks that it does not know.
if(SPK_SANITIZE)
  set(unsanitized -fno-sanitize=all,fuzzer-no-link -Wno-pass-failed -Wno-unknown-attributes)
  target_compile_options(cuda-emulated PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${unsanitized}>")
endif()
if(NOT CMAKE_CROSSCOMPILING)
  target_compile_options(cuda-emulated PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-march=native>")
endif()
set_target_properties(cuda-emulated PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)

# A part of the suite that reaches every op and format: the whole takes the emulator a minute.
set(cases embed rms_norm rope gate add select_rows concat route expert_sum convolution all_reduce
          scale select_columns embed/mxfp4 expert_matmul/biased/mxfp4 borrow/biased/q5_0
          matmul/q2_0 expert_matmul/q2_0 attention/wide/f16/0 attention/window/i8/0 attention/sinks/f16/0
          matmul/flat matmul/f32 matmul/q8_0 matmul/q4_k expert_matmul/q4_k expert_matmul/f32/0 borrow/q8_0
          matmul/f8_e4m3/0 matmul/f8_block/0 matmul/mxfp8/0 matmul/f8_g128/1
          matmul/int4_g128/1 matmul/int4_g128/2 matmul/int4_g64/0 matmul/int4_g32/0
          top_k/0 top_k/1 top_k/2 delta_rule/0 delta_rule/2 delta_rule/replay
          attention/f16/1 attention/i8/2
          attention/stale attention/drafts/f16/0 layer/feed_forward layer/dense/0 layer/dense/2 layer/hybrid/1
          layer/mixture/0 layer/mixture_end layer/mixture/2 layer/split/1 layer/streams read_streams write_streams match_streams
          select_blocks/0 select_blocks/2 attention/sparse/i8/0
          attention/latent/i8/1 attention/latent/f16/1 expert_matmul/grouped/2 gated_pool delta_rule/channels/1
          pieces/sliding/f16 pieces/sparse/f16 pieces/taps pieces/gaps pieces/delta
          expert_matmul/range/0 expert_matmul/range/1 norm_by scan/1 scan/2 scan/replay/0
          layer_norm/1 gelu/1 gelu/tanh clamp join_rows replace_rows full_attention layer/tower
          sum_rows pieces/spans pieces/tower attention/ahead/f16
          collapse_streams/mix_streams/1 layer/sinkhorn/0 tail_rope compress compressed_attention/0
          hash_route scan/0 delta_rule/channels/0 layer/kda layer/minimax layer/nemotron/1
          plans/1 plans/2 plans/3 errors)
list(JOIN cases "," cases)
spk_add_command_test(conform_cuda-emulated conform "$<TARGET_FILE:cuda-emulated>" -t 1 "${cases}")
spk_add_python_test(test_cuda_device.py)
spk_add_python_test(test_cuda_encoders.py)
spk_add_python_test(test_cuda_experts.py)
spk_add_python_test(test_cuda_pages.py)
spk_add_python_test(test_cuda_ranks.py)
spk_add_python_test(test_cuda_sampling.py)
spk_add_python_test(test_cuda_targets.py)
spk_add_python_test(test_cuda_code.py)
spk_add_test(test_planted_sampling SOURCES test_planted_sampling.c LIBRARIES spk_conformance)
target_compile_definitions(test_planted_sampling PRIVATE EMULATED_PATH="$<TARGET_FILE:cuda-emulated>")
add_dependencies(test_planted_sampling cpu-generic cuda-emulated)
