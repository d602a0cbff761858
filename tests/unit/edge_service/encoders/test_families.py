"""Which pretrained models work as encoders, and how the others are refused."""

import re

import numpy as np
import pytest
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from edge_service.hardware import Host
from protofed.errors import BadInput
from protofed.job.encoders import PretrainedSettings
from tests.harness.command import ROOT
from tests.harness.encoders import build, edit, first_format_fingerprint, output, rewrite_weights, write_model

_PAGE = (ROOT / "docs/deploying.md").read_text()
LISTED = {
    kind: re.findall("`(.+?)`", "".join(re.findall(rf"^\| {kind.title()}s\b.*", _PAGE, re.M)))
    for kind in ("image", "text")
}
TRAINED_WHOLE = ("albert", "flaubert", "lilt", "xlm")

_SMALL = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
_SMALL_TEXT = {"embedding_size": 48, "num_key_value_heads": 2, "head_dim": 24, "word_embed_proj_dim": 48}
_SMALL_TEXT |= {"entity_vocab_size": 8, "default_language": "en_XX", "attention_window": 8}
_STAGES = {"depths": [1] * 4, "hidden_sizes": [32] * 4}
_SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 4}
_SHAPES = {
    **dict.fromkeys(["convnext", "convnextv2", "dinov3_convnext", "resnet", "segformer"], _STAGES),
    **dict.fromkeys(["donut-swin", "swin", "swinv2"], _SWIN),
    **dict.fromkeys(["mobilenet_v1", "mobilenet_v2"], {"depth_multiplier": 0.25, "initializer_range": 0.3}),  # noqa: RUF024
    "bit": _STAGES | {"num_groups": 2},
    "efficientnet": {"width_coefficient": 0.25, "depth_coefficient": 0.1, "hidden_dim": 320, "initializer_range": 0.4},
    "focalnet": {"embed_dim": 8, "depths": [1] * 4},
    "hiera": {"embed_dim": 8, "depths": [1] * 4, "image_size": [64, 64]},
    "levit": {"depths": [1] * 3},
    "pvt": {"depths": [1] * 4, "hidden_sizes": [40] * 4},
    "regnet": _STAGES | {"groups_width": 8},
    "textnet": {"initializer_range": 0.05},
}


def write_family(models, family, kind="image"):
    folder, usual = models / "tiny-vision", transformers.AutoConfig.for_model(family)
    small = _SMALL | (_SMALL_TEXT if kind == "text" else {"image_size": 64})
    sizes = {key: value for key, value in small.items() if hasattr(usual, key)}
    if family in _SHAPES:
        sizes = {"image_size": 64} | _SHAPES[family]
    if kind == "text":
        vocabulary = {piece: n for n, piece in enumerate(["<|endoftext|>", *sorted(ByteLevel.alphabet())])}
        transformers.GPT2Tokenizer(vocabulary, []).save_pretrained(folder)
        sizes |= {"vocab_size": len(vocabulary), "pad_token_id": 0}
    torch.manual_seed(1)
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **sizes)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.25}')
    return folder


def without(part):
    return lambda tensors: {key: tensor for key, tensor in tensors.items() if part not in key}


def test_the_docs_list_the_families():
    from edge_service.encoders.families import FAMILIES

    assert {kind: sorted(names) for kind, names in LISTED.items()} == {k: sorted(v) for k, v in FAMILIES.items()}


@pytest.mark.slow
@pytest.mark.parametrize("family", LISTED["image"])
def test_each_image_family_gives_one_repeatable_vector(tmp_path, family):
    write_family(tmp_path, family)
    learner = build("image", tmp_path, image_size=64)
    features = output(learner)
    assert features.ndim == 1
    assert (features == output(learner)).all()
    assert (features != learner.prepare(np.zeros((64, 64), np.uint8))).any()


@pytest.mark.slow
@pytest.mark.parametrize("family", LISTED["text"])
def test_each_text_family_gives_the_same_alone_in_a_batch_and_remembered(tmp_path, family):
    write_family(tmp_path, family, "text")
    if family in TRAINED_WHOLE:
        with pytest.raises(BadInput, match="trained_layers=all"):
            build("text", tmp_path)
    learner = build("text", tmp_path, trained_layers="all" if family in TRAINED_WHOLE else 1)
    encoder = learner._network.encoder.eval()
    long, short = (encoder.tokenise(text).windows[0] for text in ("the pump leaks again", "worn"))
    alone = encoder([short], remember=False)[0]
    for remember in (False, True):
        batched = encoder([long, short], remember=remember)[1, : len(alone)]
        torch.testing.assert_close(batched, alone, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("family", ["vit_mae", "segformer", "ijepa"])
def test_an_image_model_whose_features_mean_nothing_here_is_refused_by_name(tmp_path, family):
    write_family(tmp_path, family)
    with pytest.raises(BadInput, match=f"not an image encoder .* its family is {family}"):
        build("image", tmp_path, image_size=64)


def test_a_text_model_that_reads_its_padding_is_refused_by_name(tmp_path):
    write_family(tmp_path, "fnet", "text")
    with pytest.raises(BadInput, match=r"not a text encoder .* its family is fnet"):
        build("text", tmp_path)


def test_a_timm_model_and_a_damaged_config_are_named(tmp_path):
    config = write_model(tmp_path, "image") / "config.json"
    for content, cause in [('{"architecture": "resnet18"}', "its family is timm"), ("[1", "not a JSON object")]:
        config.write_text(content)
        with pytest.raises(BadInput, match=cause):
            build("image", tmp_path)


@pytest.mark.parametrize("kind", ["image", "text"])
def test_missing_weights_that_are_used_are_refused(tmp_path, kind):
    folder = write_model(tmp_path, kind)
    edit(folder / "config.json", num_hidden_layers=4)
    with pytest.raises(BadInput, match=r"lacks weights that it uses \(encoder.layer"):
        build(kind, tmp_path)


def test_missing_batch_norm_statistics_are_refused(tmp_path):
    rewrite_weights(write_family(tmp_path, "resnet"), without("running"))
    with pytest.raises(BadInput, match="lacks weights"):
        build("image", tmp_path)


@pytest.mark.parametrize(("kind", "unused"), [("image", "mask_token"), ("text", "pooler")])
def test_missing_weights_that_are_not_used_change_nothing(tmp_path, kind, unused):
    folder = write_model(tmp_path, kind)
    whole = output(build(kind, tmp_path))
    rewrite_weights(folder, without(unused))
    assert (output(build(kind, tmp_path)) == whole).all()


def test_deit_gives_its_class_token_at_any_size(tmp_path):
    rewrite_weights(folder := write_family(tmp_path, "deit"), without("pooler"))
    hidden = transformers.AutoModel.from_pretrained(folder)(torch.full((1, 3, 64, 64), -2.0)).last_hidden_state
    token = torch.nn.functional.normalize(hidden[0, 0], dim=0).detach().numpy()
    black = np.zeros((64, 64), np.uint8)
    np.testing.assert_allclose(build("image", tmp_path, image_size=64).prepare(black), token, atol=1e-6)
    assert build("image", tmp_path, image_size=32).prepare(black).shape == token.shape


@pytest.mark.parametrize(("family", "kind"), [("deit", "image"), ("ijepa", "image"), ("fnet", "text")])
def test_a_stored_model_opens_on_an_encoder_that_new_jobs_get_otherwise_or_not_at_all(tmp_path, family, kind):
    rewrite_weights(folder := write_family(tmp_path, family, kind), without("pooler"))
    stored, settings = first_format_fingerprint(folder, kind), {"image_size": 64} if kind == "image" else {}
    learner = build(kind, tmp_path, stored, **settings)
    assert learner.frozen_sha256 == stored
    if family == "deit":
        torch.manual_seed(0)
        pooled = transformers.AutoModel.from_pretrained(folder)(torch.full((1, 3, 64, 64), -2.0)).pooler_output
        expected = torch.nn.functional.normalize(pooled)[0].detach().numpy()
        np.testing.assert_allclose(learner.prepare(np.zeros((64, 64), np.uint8)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("family", "cause"), [("vit_mae", "other features at each call"), ("segformer", "gives a map")]
)
def test_no_stored_fingerprint_lets_features_without_meaning_through(tmp_path, family, cause):
    from edge_service.encoders.pinning import Pin, pinned
    from edge_service.encoders.vision import Vision

    rewrite_weights(write_family(tmp_path, family), lambda tensors: {key: 5 * value for key, value in tensors.items()})
    with pinned(Pin(first_format=True)), pytest.raises(BadInput, match=cause):
        Vision(PretrainedSettings(model="tiny-vision", image_size=64), Host(torch.device("cpu"), tmp_path))


def test_a_size_that_the_model_cannot_take_names_one_that_it_can(tmp_path):
    write_family(tmp_path, "aimv2_vision_model")
    with pytest.raises(BadInput, match="image_size=64"):
        build("image", tmp_path, image_size=32)
