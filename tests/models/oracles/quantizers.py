"""The packages that write quantized checkpoints, and decode them again.

Each function quantizes the checkpoint in `source` into `folder`, and gives a function that decodes
one module of the result to float32, from its name and its tensors.
"""

import copy
import json
import shutil

import safetensors.torch
import torch
import transformers

MIXTRAL_NAMES = {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}


def load(source):
    name = transformers.AutoConfig.from_pretrained(source).architectures[0]
    return getattr(transformers, name).from_pretrained(source, dtype=torch.bfloat16)


def spread(scales, shape, block=128):
    """A scale for each weight, from one for the matrix, for each row or for each block."""
    scales = scales.float()
    if scales.numel() in (1, shape[0]):
        return scales.reshape(-1, 1)
    scales = scales.reshape(-(-shape[0] // block), -1)
    return scales.repeat_interleave(block, 0).repeat_interleave(block, 1)[: shape[0], : shape[1]]


def modelopt(source, folder, presets):
    """`presets` are by a pattern of modules. Later ones overrule earlier ones."""
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization import qtensor

    config = copy.deepcopy(getattr(mtq, presets["*"] + "_CFG"))
    for pattern, preset in list(presets.items())[1:]:
        for rule in getattr(mtq, preset + "_CFG")["quant_cfg"]:
            if rule["quantizer_name"] in ("*weight_quantizer", "*input_quantizer"):
                config["quant_cfg"].append(
                    rule | {"quantizer_name": pattern + rule["quantizer_name"]}
                )
    ids = torch.randint(0, 256, (4, 64), generator=torch.Generator().manual_seed(1))
    model = mtq.quantize(load(source), config, lambda model: model(input_ids=ids))
    export_hf_checkpoint(model, export_dir=folder)

    def decode(_, tensors):
        codes, scales = tensors["weight"], tensors["weight_scale"]
        if codes.dtype == torch.uint8:
            shape = torch.Size([len(codes), 2 * codes.shape[1]])
            kind = qtensor.NVFP4QTensor if "weight_scale_2" in tensors else qtensor.MXFP4QTensor
            return kind(shape, torch.float32, codes).dequantize(
                scale=scales if "weight_scale_2" in tensors else scales.reshape(-1, 1),
                double_scale=tensors.get("weight_scale_2"),
                block_sizes={-1: shape[1] // scales.shape[1]},
            )
        if scales.dtype == torch.uint8:
            return qtensor.MXFP8QTensor(codes.shape, torch.float32, codes).dequantize(scale=scales)
        return codes.float() * spread(scales, codes.shape)

    return decode


def separate_experts(model):
    """Makes a module of each expert's projections, as llm-compressor does."""
    for name, stack in list(model.named_modules()):
        if hasattr(stack, "gate_up_proj") and name.endswith("experts"):
            experts = torch.nn.ModuleList()
            for both, down in zip(stack.gate_up_proj, stack.down_proj, strict=True):
                experts.append(torch.nn.Module())
                for kind, weight in zip(
                    ("gate", "up", "down"), (*both.chunk(2), down), strict=True
                ):
                    linear = torch.nn.Linear(*weight.shape[::-1], bias=False)
                    linear.weight = torch.nn.Parameter(weight.detach().clone())
                    experts[-1].add_module(f"{kind}_proj", linear)
            model.set_submodule(name, experts)


def observe(module):
    """Sets the scales from the extremes of each group or block."""
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    rule, weight = module.quantization_scheme.weights, module.weight.data
    rows, columns = rule.block_structure or (1, max(rule.group_size or 0, 0) or weight.shape[1])
    rows = len(weight) if rule.strategy == "tensor" else rows
    least, most = (
        sign * torch.max_pool2d(sign * weight.float()[None], (rows, columns), ceil_mode=True)[0]
        for sign in (-1, 1)
    )
    whole = None
    if hasattr(module, "weight_global_scale"):
        whole = module.weight_global_scale.data = generate_gparam(least.min(), most.max())
    scales, zeros = calculate_qparams(least, most, rule, whole)
    for name, values in (("weight_scale", scales), ("weight_zero_point", zeros)):
        if hasattr(module, name):
            getattr(module, name).data.copy_(values.reshape(getattr(module, name).shape))
    for name in ("input_scale", "input_global_scale"):
        if hasattr(module, name):
            getattr(module, name).data.fill_(1)


def compressed_tensors(source, folder, presets):
    """`presets` are by target. A number after a slash is another size of group."""
    from compressed_tensors import ModelCompressor, quantization
    from compressed_tensors.compressors.mx_utils import decompress_mx_scale
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.compressors.pack_quantized import PackedQuantizationCompressor

    model = load(source)
    separate_experts(model)
    groups = {}
    for target, preset in presets.items():
        name, _, size = preset.partition("/")
        scheme = groups[f"group_{len(groups)}"] = quantization.preset_name_to_scheme(name, [target])
        scheme.weights.group_size = int(size) if size else scheme.weights.group_size
    ignore = [] if "lm_head" in presets else ["lm_head"]
    ignore += ["re:.*router.*", "re:.*shared_expert_gate", "re:.*visual.*", "re:.*in_proj_(a|b|ba)"]
    config = quantization.QuantizationConfig(config_groups=groups, ignore=ignore)
    quantization.apply_quantization_config(model, config)
    schemes = {}
    for name, module in model.named_modules():
        if hasattr(module, "weight_scale"):
            schemes[name] = module.quantization_scheme
            observe(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, save_original_format=False)
    compressor.update_config(folder)

    def decode(name, tensors):
        scheme, scales = schemes[name], tensors["weight_scale"]
        scales = (decompress_mx_scale(scales) if scales.dtype == torch.uint8 else scales).float()
        codes = tensors.get("weight_packed", tensors.get("weight"))
        if codes.dtype == torch.int32:
            tensors = tensors | {"weight_scale": scales}
            return PackedQuantizationCompressor.decompress(tensors, scheme)["weight"]
        if codes.dtype == torch.uint8:
            codes = unpack_fp4_from_uint8(codes, len(codes), 2 * codes.shape[1], torch.float32)
        return quantization.dequantize(
            codes,
            scales,
            args=scheme.weights,
            dtype=torch.float32,
            global_scale=tensors.get("weight_global_scale"),
        )

    return decode


def auto_round(source, folder, options):
    """Rounds to the nearest, without tuning."""
    from auto_round import AutoRound
    from auto_round.export.export_to_awq.utils import dequantize_gemm
    from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp

    options = dict(options)
    kind = options.pop("format")
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    rounder = AutoRound(load(source), tokenizer, iters=0, disable_opt_rtn=True, **options)
    rounder.quantize_and_save(str(folder / "made"), format=kind)
    shutil.copytree(next(folder.rglob("config.json")).parent, folder, dirs_exist_ok=True)
    shutil.rmtree(folder / "made")
    stated = json.loads((folder / "config.json").read_text())["quantization_config"]

    def decode(name, tensors):
        if "weight_scale_inv" in tensors:
            codes = tensors["weight"]
            return codes.float() * spread(tensors["weight_scale_inv"], codes.shape)
        own = stated | stated.get("extra_config", {}).get(name, {})
        bits, size = own["bits"], own["group_size"]
        codes, zeros, scales = tensors["qweight"], tensors["qzeros"], tensors["scales"].float()
        packing = stated.get("packing_format", kind)
        if "awq" in packing:
            return dequantize_gemm(codes, zeros, scales, bits, size).T
        less_one = "gptq" in packing and "gptqmodel" not in packing
        columns = len(codes) * 32 // bits
        whole = len(scales) * size  # this module takes only whole groups
        module = (qlinear_torch_zp if less_one else qlinear_torch).QuantLinear(
            bits, size, whole, codes.shape[1], False
        )
        module.qweight[: len(codes)], module.qzeros, module.scales = codes, zeros, scales
        return module(torch.eye(whole)[:columns]).T

    return decode


def read_weights(folder):
    return {
        name: tensor
        for path in sorted(folder.glob("*.safetensors"))
        for name, tensor in safetensors.torch.load_file(path).items()
    }


def place_of(name, weights):
    """Where the original keeps a module's weights, if its experts are stacked."""
    if f"{name}.weight" in weights:
        return weights[f"{name}.weight"]
    stack, expert, kind = name.rsplit(".", 2)
    if f"{stack}.{expert}.w1.weight" in weights:
        return weights[f"{stack}.{expert}.{MIXTRAL_NAMES[kind]}.weight"]
    if kind == "down_proj":
        return weights[f"{stack}.down_proj"][int(expert)]
    return weights[f"{stack}.gate_up_proj"][int(expert)].chunk(2)[kind == "up_proj"]


def write_twin(source, folder, decode, twin):
    """The checkpoint in float32, with the decoded weights in place of its own."""
    weights = {
        name: tensor.float() if tensor.is_floating_point() else tensor
        for name, tensor in read_weights(source).items()
    }
    modules = {}
    for name, tensor in read_weights(folder).items():
        module, _, kind = name.rpartition(".")
        modules.setdefault(module, {})[kind] = tensor
    scaled = {"weight_scale", "weight_scale_inv", "scales"}
    quantized = {name: tensors for name, tensors in modules.items() if scaled & tensors.keys()}
    assert quantized
    for name, tensors in quantized.items():
        place, decoded = place_of(name, weights), decode(name, tensors)
        assert decoded.dtype == torch.float32
        assert 0 < (decoded - place).norm() < 0.3 * place.norm(), name
        place.copy_(decoded)
    shutil.copytree(source, twin, ignore=shutil.ignore_patterns("*.safetensors*"))
    safetensors.torch.save_file(weights, twin / "model.safetensors", {"format": "pt"})
