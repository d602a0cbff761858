"""The families of pretrained models that work as encoders, and which keys of their config.json change the output."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from protofed.errors import BadInput
from protofed.job.encoders import PretrainedSettings
from protofed.job.spec import JobSpec

Kind = Literal["image", "text"]

# By the `model_type` of config.json. docs/deploying.md lists them too, and a test runs a tiny model of each.
FAMILIES: dict[Kind, list[str]] = {
    "image": """
        aimv2_vision_model beit bit chinese_clip_vision_model clip_vision_model convnext convnextv2 data2vec-vision deit
        dinov2 dinov2_with_registers dinov3_convnext dinov3_vit donut-swin efficientnet focalnet hiera levit
        mlcd_vision_model mobilenet_v1 mobilenet_v2 pixio pvt regnet resnet siglip_vision_model swin swinv2 textnet
        tipsv2_vision_model vit vit_msn
    """.split(),  # noqa: SIM905
    "text": """
        albert bert bert-generation big_bird biogpt bloom camembert data2vec-text deberta deberta-v2 distilbert electra
        ernie esm eurobert flaubert gemma gemma2 gemma3_text gpt2 gpt_neox gte ibert jina_embeddings_v3 lilt llama
        longformer luke markuplm megatron-bert mistral mobilebert modernbert mpnet nomic_bert opt phi phi3 qwen2 qwen3
        rembert roberta roberta-prelayernorm roc_bert roformer splinter xlm xlm-roberta xlm-roberta-xl xmod
    """.split(),  # noqa: SIM905
}
_WANTED: dict[Kind | None, str] = {
    "image": "an image encoder that protofed can use, such as facebook/dinov2-small",
    "text": "a text encoder that protofed can use, such as google-bert/bert-base-chinese",
    None: "an image or text encoder that protofed can use",
}

# Every other key counts. A change to these two changes the fingerprints of stored models.
_HARMLESS = re.compile(
    r"""
    _.* | transformers_version | architectures | auto_map | (torch_)?dtype | name_or_path       # how it was saved
    | use_cache | return_dict | output_(attentions|hidden_states|past) | torchscript            # how it is run
    | gradient_checkpointing | chunk_size_feed_forward | attn_implementation | use_bfloat16
    | .*dropout.* | .*_pdrop | drop_(path|connect)_rate | layerdrop | initializer_.*            # how it was trained
    | id2label | label2id | num_labels | problem_type | finetuning_task | task_specific_params  # heads that are not run
    | (classifier|pooler|summary)_.* | tie_(word_embeddings|weights_) | (bos|eos)_token_id
    | out_(features|indices) | stage_names | reshape_hidden_states | directionality
    """,
    re.VERBOSE,
)
# Some releases of transformers write these defaults into the file, and others leave them out.
_IMPLIED = {
    "add_cross_attention": False,
    "apply_layernorm": True,
    "downsample_in_bottleneck": False,
    "is_decoder": False,
    "is_encoder_decoder": False,
    "position_embedding_type": "absolute",
    "pruned_heads": {},
    "qkv_bias": True,
    "use_mask_token": True,
}


def pretrained_model(job: JobSpec) -> tuple[str, Kind] | None:
    """The name and the kind of the pretrained model that the job's built-in encoder loads, if it loads one."""
    if job.learner.name == "entities":
        return str(job.learner.settings["encoder"]), "text"
    if job.encoder and job.encoder.name == "pretrained":
        return PretrainedSettings.check(job.encoder.settings).model, "image"
    return None


def check_family(name: str, folder: Path, kind: Kind | None) -> None:
    """Refuse a model that is not of a listed family. Only its config.json is read. With no `kind`, either will do."""
    config = _read_config(name, folder)
    family = config.get("model_type") or ("timm" if "architecture" in config else "not named in its config.json")
    listed = FAMILIES[kind] if kind else [family for families in FAMILIES.values() for family in families]
    if family not in listed:
        raise BadInput(
            f"the model {name} is not {_WANTED[kind]}: its family is {family}. "
            "Choose one of the families that docs/deploying.md lists"
        )


def output_settings(name: str, folder: Path) -> dict[str, Any]:
    """The settings that can change what the model computes.

    They are taken from the file, since transformers adds, renames and drops keys from one release to the next.
    """
    return {
        key: value
        for key, value in _read_config(name, folder).items()
        if value not in (None, _IMPLIED.get(key)) and not _HARMLESS.fullmatch(key)
    }


def _read_config(name: str, folder: Path) -> dict[str, Any]:
    try:
        return {**json.loads((folder / "config.json").read_bytes())}
    except (OSError, ValueError, TypeError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a JSON object"
        raise BadInput(f"cannot read config.json of the model {name} in {folder}: {cause}; copy it again") from None
