# The conformance suite, as a library: plugin-probe and the tests run it.
add_library(spk_conformance STATIC
  cases_attention.c cases_gemma4.c cases_gpt_oss.c cases_layers.c cases_qwen4.c cases_rows.c
  cases_latent.c cases_sequences.c cases_compression.c cases_sinkhorn.c cases_towers.c cases_weights.c
  compare.c conformance.c feed.c instance.c misuse.c nodes.c
  peer.c random.c replay.c sampling_draws.c sampling_masks.c traffic.c trial.c cases_mamba.c)
target_link_libraries(spk_conformance PUBLIC spk_loader)
