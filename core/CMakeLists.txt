# The core. The folders at the end add their own sources and libraries to spk_core.
add_library(spk_core STATIC
  generate/biases.c generate/decode.c generate/defaults.c generate/draft_network.c
  generate/drafter.c generate/emit.c generate/engine.c generate/fit.c generate/ngram.c
  generate/prefill.c generate/prompt.c generate/repetition.c generate/reply.c generate/sampler.c
  generate/score.c generate/seats.c generate/speculation.c generate/stream.c generate/tuner.c
  generate/window.c
  families/describe.c families/open.c families/vet.c
  families/gemma4.c families/gpt_oss.c families/llama.c families/qwen.c families/qwen_hybrid.c
  graph/builder.c graph/divide.c graph/network.c graph/ops.c graph/shard.c
  graph/blocks/attention.c graph/blocks/decoder.c graph/blocks/delta_net.c graph/blocks/ends.c
  graph/blocks/mlp.c
  model/archive.c model/binder.c model/config.c model/gguf.c model/gguf_set.c model/mapping.c
  model/metadata.c model/rope.c model/rope_config.c model/safetensors.c model/source.c
  model/stored_rows.c model/weight.c model/weight_set.c
  place/budget.c place/cost.c place/fleet.c place/imagined.c place/pace.c place/place.c
  place/measurements.c place/planner.c place/repeatable.c
  schedule/group.c schedule/group_local.c schedule/group_measure.c
  schedule/compile.c schedule/pages.c schedule/program.c schedule/ranks.c
  schedule/residence.c schedule/runner.c schedule/upload.c schedule/windows.c)
target_link_libraries(spk_core PUBLIC spk_loader)

add_subdirectory(hub)
add_subdirectory(worker)
add_subdirectory(text/chat)
add_subdirectory(text/template)
add_subdirectory(text/tokenizer)

# libsparkplug.so: the same objects, of which only what sparkplug.h declares is visible.
add_library(sparkplug_library SHARED $<TARGET_OBJECTS:spk_core>)
target_link_libraries(sparkplug_library PRIVATE spk_core)
spk_forbid_undefined_symbols(sparkplug_library)
target_link_options(sparkplug_library PRIVATE
                    "-Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(sparkplug_library PROPERTIES
  OUTPUT_NAME sparkplug VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
