import shutil

import pytest
import torch
from huggingface_hub import constants

from edge_service.encoders.text import Transformer
from edge_service.learners.weights import trainable
from protofed.errors import BadInput
from tests.harness.texts import write_encoder


def pieces(encoder, text):
    return [text[start:end] for start, end in encoder.tokenise(text).spans]


@pytest.fixture
def encoder(models):
    return Transformer("tiny", 1, 16, models)


def test_a_position_is_a_whole_word_or_code_or_one_chinese_character(encoder):
    expected = ["P0351", "水", "泵", "ＥＣＵ１", "pumps", ",", "[", "SEP", "]", "🔧"]
    assert pieces(encoder, "P0351水泵\u3000ＥＣＵ１\tpumps, [SEP] \u200b🔧") == expected


def test_an_abbreviation_with_slashes_is_one_position_but_two_words_are_three(encoder):
    expected = ["L/H", "R/H/S", "R / H", "L.H", "u/s", "o/haul", "pump", "/", "fan", "1", "/", "2", "a", "/", "泵"]
    assert pieces(encoder, "L/H R/H/S R / H L.H u/s o/haul pump/fan 1/2 a/泵") == expected


def test_capitals_are_lowered_for_a_vocabulary_that_has_none(encoder):
    assert encoder.tokenise("PUMP").windows == encoder.tokenise("pump").windows != encoder.tokenise("?").windows


@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert", "deberta-v2", "mpnet", "modernbert"])
def test_remembering_the_frozen_layers_changes_nothing_and_skips_their_work(tmp_path, architecture):
    write_encoder(tmp_path / "model", architecture)
    encoder = Transformer("model", 1, 16, tmp_path).eval()
    windows = [encoder.tokenise(text).windows[0] for text in ("the pump leaks again", "水泵")]
    plain = encoder(windows, remember=False)
    encoder(windows, remember=True)
    for weight in encoder.parameters():
        if not weight.requires_grad and weight.dim() == 2 and weight.shape[1] == 32 and len(weight) == 32:
            weight.data.normal_()
    remembered = encoder(windows, remember=True)
    for row, window in enumerate(windows):
        torch.testing.assert_close(remembered[row, : len(window.tokens)], plain[row, : len(window.tokens)])
    assert not torch.allclose(encoder(windows, remember=False), plain)


@pytest.mark.parametrize(("layers", "expected"), [(0, ""), (2, "12"), (9, "012"), ("all", "012")])
def test_the_job_says_which_layers_train(models, layers, expected):
    names = list(trainable(Transformer("tiny", layers, 16, models)))
    assert "".join(sorted({name.split(".")[3] for name in names if ".layer." in name})) == expected
    assert any("embeddings" in name for name in names) == (layers == "all")


def test_a_hub_name_is_found_in_the_models_folder_with_or_without_its_owner(models, tmp_path):
    shutil.copytree(models / "tiny", tmp_path / "owner/tiny")
    assert Transformer("owner/tiny", 1, 16, tmp_path).width == Transformer("owner/tiny", 1, 16, models).width == 32


def test_a_missing_model_is_explained_and_never_looked_for_in_the_working_folder(models, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(models)
    with pytest.raises(BadInput, match=f"cannot get the model tiny: .*encoder fetch.* {tmp_path}"):
        Transformer("tiny", 1, 16, tmp_path)


@pytest.mark.parametrize(("lost", "cause"), [("model.safetensors", "model.safetensors"), ("token*", "no vocabulary")])
def test_an_incomplete_model_folder_is_explained(models, tmp_path, lost, cause):
    shutil.copytree(models / "tiny", tmp_path / "tiny", ignore=shutil.ignore_patterns(lost))
    with pytest.raises(BadInput, match=cause):
        Transformer("tiny", 1, 16, tmp_path)
