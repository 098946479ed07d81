"""`transformers` in float32 as an oracle."""

import torch
import transformers


class Model:
    def __init__(self, folder):
        name = transformers.AutoConfig.from_pretrained(folder).architectures[0]
        self.model, loading = getattr(transformers, name).from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
        missing = [key for key in loading["missing_keys"] if "visual" not in key]
        layers = getattr(self.model.config.get_text_config(), "num_hidden_layers", None)
        drafter = ("mtp.", f"model.language_model.layers.{layers}.")
        unused = [key for key in loading["unexpected_keys"] if not key.startswith(drafter)]
        assert not missing and not unused, (missing, unused)

    def logits(self, ids):
        with torch.no_grad():
            return self.model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1].numpy()
