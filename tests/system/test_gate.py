"""With default settings, one plant's wrong labels reach no line, and the gate is no nuisance."""

import json

import pytest

from protofed.model.exported import ExportedModel
from tests.harness import pumps
from tests.harness.command import sets, wait_for
from tests.harness.plants import INBOX, promote, settled
from tests.harness.pumps import recall, teach, update


def kinds(document):
    return [alert["kind"] for alert in document["alerts"]]


@pytest.fixture
def job_file(tmp_path):
    job = {"name": "job", "rounds": 1, "scenario": INBOX, "learner": pumps.LEARNER}
    (path := tmp_path / "job.yaml").write_text(json.dumps(job))
    return path


@pytest.mark.parametrize("count", [3, 12], ids=["too few to hold out", "some held out"])
def test_a_mislabelled_folder_is_held_back_with_an_alert_until_it_is_corrected(cloud, pump_plants, count):
    a, b = both = pump_plants("a", "b", count=count)
    teach(b, "leak", "jam", count)
    assert "'leak' at a" in settled(cloud, both).held_back
    assert (a.served.classes, b.served.classes, recall(a, "leak")) == (("leak", "ok"), ("leak", "ok"), 20)
    assert kinds(cloud.json("job", "show", "job")) == ["held_back"]
    assert "is held back" in cloud.command("job", "list").stdout
    wait_for(lambda: kinds(b.status) == ["held_back"])
    assert "model promote job" in cloud.command("edge", "status", "--state", b.state).stdout

    (b.inbox / "jam").rename(b.inbox / "leak")
    wait_for(lambda: not cloud.job().alerts and not b.status["alerts"])
    job = settled(cloud, both)
    assert (job.promoted_version, list(job.classes)) == (job.round, ["leak", "ok"])


def test_no_update_serves_a_held_back_version_and_each_prints_what_it_changes(cloud, pump_plants, job_file):
    a, b = both = pump_plants("a", "b", promotion={"mode": "gated", "tolerance": 0.15})
    good = a.served.version
    teach(b, "leak", "jam")
    settled(cloud, both)

    printed = cloud.command("job", "update", job_file, *sets("retention.versions=7")).stdout
    assert printed.split() == ["retention.versions", "20", "->", "7"]
    assert cloud.json("job", "update", job_file, *sets("classes.retired=[other]"))["changes"] == [
        {"key": "classes.retired", "before": [], "after": ["other"]}
    ]
    assert "undo classes.retired" in cloud.command("job", "update", job_file, *sets("rounds=2"), status=2).stderr
    job = settled(cloud, both)
    assert (job.promoted_version, bool(job.held_back)) == (good, True)
    cloud.command("job", "update", job_file, *sets("classes.retired=[other]", "promotion.mode=automatic"))
    assert promote(cloud, None).promoted_version == good

    assert promote(cloud, job.round).held_back == ""
    a.serves("jam", "leak", "ok")


@pytest.mark.parametrize("detour", ["none", "manual"])
def test_a_version_that_is_made_while_nothing_is_promoted_is_judged_all_the_same(cloud, pump_plants, detour):
    a, b = both = pump_plants("a", "b")
    promote(cloud, 0) if detour == "none" else update(cloud, promotion="manual")
    teach(b, "leak", "jam")
    settled(cloud, both)
    promote(cloud, None) if detour == "none" else update(cloud, promotion="gated")
    settled(cloud, both)
    assert a.served.classes == ("leak", "ok")


def test_the_classes_of_a_plant_that_is_away_are_guarded(cloud, pump_plants):
    a, b = pump_plants("a", "b", count=8)
    a.stop()
    teach(b, "wear")
    assert settled(cloud, [b]).held_back == ""
    teach(b, "leak", "jam", 8)
    assert "'leak', whose plants are away" in settled(cloud, [b]).held_back
    assert b.served.classes == ("leak", "ok", "wear")


def test_a_plant_that_was_away_keeps_its_version_if_the_promoted_one_is_worse_there(cloud, pump_plants):
    a, b = both = pump_plants("a", "b", promotion="automatic")
    a.stop()
    teach(b, "leak", "jam")
    settled(cloud, [b])
    update(cloud, promotion="gated", unknown={"false_alarms": 0.01})
    settled(cloud, [b])

    a.start()
    (alert,) = wait_for(lambda: cloud.job().alerts)
    assert (alert.kind, alert.edge, recall(a, "leak")) == ("kept_version", "a", 20)
    before = cloud.job().round
    update(cloud, classes={"retired": ["other"]})
    wait_for(lambda: b.served.version > before)
    assert recall(a, "leak") == 20

    (b.inbox / "jam").rename(b.inbox / "leak")
    wait_for(lambda: not cloud.job().alerts)
    assert settled(cloud, both).promoted_version == a.served.version > before


def test_losses_that_the_operator_asks_for_pass_and_so_does_undoing_them(cloud, pump_plants):
    a, b = both = pump_plants("a", "b")
    teach(b, "wear")
    teach(b, "leak", "seep")
    promote(cloud, settled(cloud, both).round)
    promote(cloud, None)
    everything = ("leak", "ok", "seep", "wear")

    for rules, left in (({"retired": ["seep"]}, "leak"), ({"same": {"leak": "drip", "seep": "drip"}}, "drip")):
        update(cloud, classes=rules)
        a.serves(left, "ok", "wear")
        update(cloud, classes={})
        a.serves(*everything)
    cloud.command("edge", "revoke", "b", "--withdraw")
    a.serves("leak", "ok")
    b.enrol_again(cloud)
    a.serves(*everything)
    assert [version["held_back"] for version in cloud.json("model", "list", "job")][-6:] == [None] * 6


def test_withdrawing_the_plant_that_mislabelled_passes_and_its_return_does_not(cloud, pump_plants):
    a, b = both = pump_plants("a", "b")
    teach(b, "wear")
    settled(cloud, both)
    teach(b, "leak", "jam")
    assert settled(cloud, both).held_back
    cloud.command("edge", "revoke", "b", "--withdraw")
    a.serves("leak", "ok")

    b.enrol_again(cloud)
    wait_for(lambda: cloud.job().held_back)
    assert a.served.classes == ("leak", "ok")


def test_a_standing_job_exports_what_it_serves(cloud, pump_plants, tmp_path):
    (a,) = pump_plants("a")
    first = a.served.version
    teach(a, "wear")
    settled(cloud, [a])
    promote(cloud, first)
    assert cloud.json("model", "export", "job", "--out", tmp_path / "model")["version"] == first
    assert ExportedModel.read(tmp_path / "model").version.classifier.keys() == {"ok", "leak"}
