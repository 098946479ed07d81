# The core. The folders at the end add their own sources and libraries to spk_core.
add_library(spk_core STATIC
  cache/disk.c cache/pages.c cache/snapshots.c cache/windows.c
  cache/encodings.c execute/tower_runner.c execute/views.c
  families/towers/gemma4.c families/towers/gemma4_pictures.c families/towers/gemma4_unified.c
  families/towers/open.c families/towers/qwen.c families/towers/smolvlm.c
  generate/pictures.c generate/vision.c generate/vision_setup.c
  graph/blocks/pictures.c graph/blocks/tower.c
  devices/device.c devices/device_set.c devices/group.c devices/group_local.c
  devices/group_measure.c devices/rates.c devices/simulated.c
  execute/compile.c execute/planes.c execute/program.c execute/ranks.c execute/runner.c
  execute/journal.c execute/sampling.c execute/upload.c execute/weight_store.c
  families/attach.c families/deepseek4.c families/dflash.c families/eagle3.c
  families/describe.c families/gemma4.c families/gpt_oss.c families/llama.c families/open.c
  families/qwen.c families/qwen4.c families/qwen_hybrid.c families/vet.c
  families/glm5_next.c graph/blocks/kda.c graph/blocks/latent.c
  families/minimax_m2.c families/nemotron_h.c graph/blocks/mamba.c
  files/capped_folder.c
  files/archive.c files/gguf.c files/gguf_set.c files/mapping.c files/metadata.c files/safetensors.c
  generate/biases.c generate/constraint.c generate/decode.c generate/defaults.c
  generate/disk_setup.c generate/disk_stream.c
  generate/draft_lookup.c generate/draft_network.c generate/drafter.c generate/emit.c
  generate/engine.c generate/fit.c generate/guide.c generate/mapped_experts.c generate/ngram.c
  generate/prefill.c generate/prompt.c generate/prompt_scores.c generate/repetition.c
  generate/reply.c generate/sampler.c generate/saving.c generate/score.c generate/slots.c
  generate/speculation.c generate/steering.c generate/step.c generate/stream.c generate/tuner.c
  generate/draft_head.c generate/hidden.c generate/history.c generate/selector.c
  generate/draft_chain.c generate/masks.c generate/spare_drafts.c generate/tracks.c generate/window.c
  graph/builder.c graph/divide.c graph/network.c graph/ops.c graph/shard.c
  graph/blocks/attention.c graph/blocks/decoder.c graph/blocks/delta_net.c graph/blocks/ends.c
  graph/blocks/indexer.c graph/blocks/mlp.c graph/blocks/ngrams.c graph/blocks/streams.c
  graph/blocks/compression.c graph/blocks/mtp_layout.c graph/blocks/sinkhorn.c graph/blocks/taps.c
  model/binder.c model/config.c model/rope.c model/rope_config.c model/source.c model/stored_rows.c
  model/mix.c model/ngram_table.c model/stack.c model/weight.c model/weight_set.c
  model/quantized/awq.c model/quantized/fp8.c model/quantized/gptq.c model/quantized/integers.c
  model/quantized/layout.c model/quantized/mxfp4.c model/quantized/nvfp4.c
  model/quantized/pack_quantized.c model/quantized/quantized.c model/quantized/scheme.c
  model/quantized/transposed.c
  place/budget.c place/cost.c place/measurements.c place/place.c place/planner.c place/repeatable.c
  place/expert_cache.c place/twins.c schedule/schedule.c
  families/bert.c generate/framing.c generate/pooled.c graph/blocks/pooling.c model/pooling.c)
target_link_libraries(spk_core PUBLIC spk_loader)

add_subdirectory(hub)
add_subdirectory(image)
add_subdirectory(worker)
add_subdirectory(text/chat)
add_subdirectory(text/grammar)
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
