"""The stand-ins as diffusers' pipelines. Its own converters read the single files, so no code of ours has a say."""

import diffusers
import flow_standins
import torch
import transformers
from diffusers.loaders import single_file_utils as converters
from safetensors.torch import load_file

from latentloom.diffusion.tokenizer import clip_tokenizer

# What Qwen3's template gives for one message from the user.
CHAT = (
    "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n"
    "{% if not enable_thinking %}<think>\n\n</think>\n\n{% endif %}"
)
SHIFTING = {"use_dynamic_shifting": True, "base_shift": 0.5, "max_shift": 1.15}


def transformer(name, tensors, **config):
    """`config` changes the tiny size."""
    if name.startswith("sd3"):
        kind, convert = diffusers.SD3Transformer2DModel, converters.convert_sd3_transformer_checkpoint_to_diffusers
        tiny = {"num_layers": 3, "num_attention_heads": 3, "joint_attention_dim": 160, "caption_projection_dim": 192}
        tiny |= {"pooled_projection_dim": 128, "pos_embed_max_size": 24}
        tiny |= {"qk_norm": "rms_norm", "dual_attention_layers": (0,)} if name == "sd35" else {}
    elif name == "z":
        kind, convert = (
            diffusers.ZImageTransformer2DModel,
            converters.convert_z_image_transformer_checkpoint_to_diffusers,
        )
        tiny = {"dim": 384, "n_layers": 2, "n_refiner_layers": 1, "n_heads": 3, "n_kv_heads": 3, "cap_feat_dim": 32}
    elif name == "klein":
        kind, convert = diffusers.Flux2Transformer2DModel, converters.convert_flux2_transformer_checkpoint_to_diffusers
        tiny = {"num_layers": 2, "num_single_layers": 2, "num_attention_heads": 2, "joint_attention_dim": 96}
        tiny |= {"guidance_embeds": False}
    else:
        kind, convert = diffusers.FluxTransformer2DModel, _convert_flux
        tiny = {"num_layers": 2, "num_single_layers": 2, "num_attention_heads": 2, "joint_attention_dim": 160}
        tiny |= {"pooled_projection_dim": 64, "guidance_embeds": name != "schnell", "out_channels": 64}
        tiny |= {"in_channels": tensors["img_in.weight"].shape[1]}
    with torch.device("meta"):
        module = kind(**tiny | config)
    module.load_state_dict(convert(dict(tensors)), assign=True)
    return module.eval()


def _convert_flux(tensors):
    """The converter splits linear1 at the real width. So it gets row numbers, spread out to that width."""
    stacked = {key: value for key, value in tensors.items() if ".linear1." in key}
    width = len(tensors["img_in.weight"])
    numbers = torch.arange(7 * width).repeat_interleave(3072 // width)
    converted = converters.convert_flux_transformer_checkpoint_to_diffusers(tensors | dict.fromkeys(stacked, numbers))
    for key, rows in converted.items():
        if not rows.is_floating_point():
            block, part = key.split(".")[1], key.rpartition(".")[2]
            converted[key] = stacked[f"single_blocks.{block}.linear1.{part}"][rows.unique()]
    return converted


def _clip(tensors, depth, activation, is_projected):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1, "projection_dim": 64}
    config = transformers.CLIPTextConfig(num_hidden_layers=depth, hidden_act=activation, **sizes)
    if is_projected:
        module, tensors = (
            transformers.CLIPTextModelWithProjection(config),
            {"text_projection.weight": torch.eye(64)} | tensors,
        )
    else:
        module, tensors = (
            transformers.CLIPTextModel(config),
            {k.removeprefix("text_model."): v for k, v in tensors.items()},
        )
    module.load_state_dict(tensors)
    return module.eval()


def _clip_tokenizer(padding):
    backend = clip_tokenizer().backend_tokenizer
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=padding, model_max_length=77)


def _t5(tensors):
    sizes = {"vocab_size": 64, "d_model": 160, "d_ff": 64, "d_kv": 16, "num_heads": 2, "num_layers": 2}
    module = transformers.T5EncoderModel(transformers.T5Config(feed_forward_proj="gated-gelu", **sizes))
    module.load_state_dict(tensors | {"encoder.embed_tokens.weight": tensors["shared.weight"]})
    backend = flow_standins.tokenizer("t5")
    return module.eval(), transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>")


def _qwen(tensors):
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 28, "head_dim": 16}
    config = transformers.Qwen3Config(num_attention_heads=4, num_key_value_heads=2, rope_theta=1e6, **sizes)
    module = transformers.Qwen3ForCausalLM(config)
    module.load_state_dict(tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"]})
    options = {
        "tokenizer_object": flow_standins.tokenizer("qwen3"),
        "pad_token": "<|endoftext|>",
        "chat_template": CHAT,
    }
    return {"text_encoder": module.eval(), "tokenizer": transformers.PreTrainedTokenizerFast(**options)}


def vae(tensors, **scaling):
    config = {"block_out_channels": (32, 64, 96, 96), "layers_per_block": 2}
    config |= {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    converted = converters.convert_ldm_vae_checkpoint(tensors, config)
    if scaling:
        module = diffusers.AutoencoderKL(
            latent_channels=16, use_quant_conv=False, use_post_quant_conv=False, **config, **scaling
        )
    else:
        module = diffusers.AutoencoderKLFlux2(**config)
        converted |= {key: value for key, value in tensors.items() if key.startswith("bn.")}
    module.load_state_dict(converted)
    # The pipelines draw a latent from the posterior, where ComfyUI and we take its mode.
    module.encoder.conv_out.register_forward_hook(
        lambda layer, x, y: y.index_fill(1, torch.arange(16, 32), -99) if scaling else y
    )
    return module.eval()


def pipeline(models, name, changes=None, kind=None, **more):
    """`changes` has, by file, what a LoRA adds to its weights."""

    def read(file):
        added = (changes or {}).get(file.rpartition("/")[2], {})
        tensors = load_file(models / f"{file}.safetensors")
        return {key: value.float() + torch.as_tensor(added.get(key, 0)) for key, value in tensors.items()}

    def scheduler(**config):
        return diffusers.FlowMatchEulerDiscreteScheduler(**config)

    parts = {"transformer": transformer(name, read(f"diffusion_models/{name}"))} | more
    flux_scaling = {"scaling_factor": 0.3611, "shift_factor": 0.1159}
    if name.startswith("sd3"):
        parts |= {
            "vae": vae(read("vae/ae"), scaling_factor=1.5305, shift_factor=0.0609),
            "scheduler": scheduler(shift=3),
        }
        parts["text_encoder"] = _clip(read("text_encoders/clip_l"), 3, "quick_gelu", True)
        parts["text_encoder_2"] = _clip(read("text_encoders/clip_g"), 25, "gelu", True)
        parts |= {"tokenizer": _clip_tokenizer("<|endoftext|>"), "tokenizer_2": _clip_tokenizer("!")}
        parts["text_encoder_3"], parts["tokenizer_3"] = _t5(read("text_encoders/t5"))
        usual = "StableDiffusion3Pipeline"
    elif name == "z":
        parts |= _qwen(read("text_encoders/qwen")) | {"vae": vae(read("vae/ae"), **flux_scaling)}
        usual, parts["scheduler"] = "ZImagePipeline", scheduler(shift=3)
    elif name == "klein":
        parts |= _qwen(read("text_encoders/qwen")) | {"vae": vae(read("vae/ae2"))}
        usual, parts["scheduler"] = "Flux2KleinPipeline", scheduler(**SHIFTING)
    else:
        parts |= {"vae": vae(read("vae/ae"), **flux_scaling), "tokenizer": _clip_tokenizer("<|endoftext|>")}
        parts["text_encoder"] = _clip(read("text_encoders/clip_l"), 3, "quick_gelu", False)
        parts["text_encoder_2"], parts["tokenizer_2"] = _t5(read("text_encoders/t5"))
        usual, parts["scheduler"] = "FluxPipeline", scheduler(**{} if name == "schnell" else SHIFTING)
    result = getattr(diffusers, kind or usual)(**parts)
    result.set_progress_bar_config(disable=True)
    return result
