import hashlib
import json

import pytest

from edge_service.tasks import text_intake
from edge_service.tasks.scenario import open_stream
from protofed.errors import BadInput
from protofed.job.spec import JobSpec
from protofed.model.exported import TERMS
from tests.harness.texts import linked_record

LEARNER = {"name": "entities", "types": ["Part", "State"]}
ORDERS = [f"pump {n} leaks at the seal" for n in range(30)] + ["nothing of note here"]


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else "\n".join(content))


def annotations(texts, end=4):
    return [json.dumps({"text": text, "label": [[0, end, "Part"]]}) for text in texts]


def matched(samples):
    return {sample.text[match.start : match.end] for sample in samples for match in sample.matches}


def test_orders_wait_for_a_list_and_follow_it_as_it_changes_and_goes(site):
    site = site(learner=LEARNER)
    save(site.folder, {"export.csv": ["Description", *ORDERS], "spellings.csv": "pmp,pump"})
    assert site.round() == []
    assert "teach nothing yet" in site.status.warnings[0]
    save(site.folder, {"parts.txt": "pump"})
    task = site.round()
    assert ({s.text for s in task}, {s.annotated for s in task}, matched(task)) == (
        set(ORDERS),
        {frozenset()},
        {"pump"},
    )
    assert (site.held_out, site.status.warnings, site.reasons, site.round()) == ([], [], {}, [])
    status = site.status
    assert (status.term_lists, status.raw_orders) == ({"parts.txt": 1, "spellings.csv": 1}, {"export.csv": 31})
    assert status.matches == {"Part": 30}
    assert "pmp" in (site.state / TERMS).read_text()
    save(site.folder, {"parts.txt": "pump\nnote"})
    assert [sample.text for sample in site.round()] == ORDERS[-1:]
    (site.folder / "parts.txt").unlink()
    task = site.round()
    assert (len(task), matched(task), site.round()) == (31, set(), [])


def test_more_orders_than_a_task_takes_come_in_turns_after_the_annotations(site):
    site = site(learner=LEARNER, samples_per_class=12)
    save(site.folder, {"a.txt": ORDERS, "parts.txt": "pump", "z.jsonl": annotations(["fans hum"])})
    tasks = [site.round() for _ in range(4)]
    assert list(map(len, tasks)) == [12, 12, 8, 0]
    assert "fans hum" in [sample.text for sample in tasks[0]]


def test_an_export_is_read_once_however_many_tasks_it_makes(site, monkeypatch):
    site, reads, read = site(learner=LEARNER, samples_per_class=8), [], text_intake.read_plant
    monkeypatch.setattr(text_intake, "read_plant", lambda *given: reads.append(given) or read(*given))
    save(site.folder, {"a.txt": ORDERS, "parts.txt": "pump"})
    assert sorted(sample.text for _ in range(5) for sample in site.round()) == sorted(ORDERS)
    assert (len(reads), site.status.files.get("accepted")) == (1, 2)


def test_orders_that_are_still_to_come_follow_their_list_and_their_file(site):
    site = site(learner=LEARNER, samples_per_class=8)
    save(site.folder, {"a.txt": ORDERS, "parts.txt": "pump"})
    site.round()
    save(site.folder, {"parts.txt": "the seal"})
    assert matched([*site.round(), *site.round()]) == {"the seal"}
    site.restart()
    assert matched(site.round()) == {"the seal"}
    (site.folder / "a.txt").unlink()
    assert site.round() == []


def test_annotations_win_and_only_they_are_held_out(site):
    site = site(learner=LEARNER, held_out_from=5)
    save(
        site.folder, {"a.txt": ORDERS, "parts.txt": "seal", "faults.txt": "leaks", "b.jsonl": annotations(ORDERS[:10])}
    )
    save(site.folder, {"c.jsonl": annotations(ORDERS[:10], end=6)})
    task = site.round()
    assert (len(task), len(site.held_out)) == (29, 2)
    assert all(sample.annotated for sample in site.held_out)
    assert matched(sample for sample in task if sample.annotated) == {"leaks"}
    save(site.folder, {"faults.txt": "leaks at"})
    assert matched(sample for sample in site.round() if sample.annotated) == {"leaks at"}
    for name in ("c.jsonl", "b.jsonl"):  # neither the mistake nor the raw order comes back
        (site.folder / name).unlink()
        save(site.folder, {"faults.txt": f"leaks at\n{name}"})
        assert site.round() == []


def test_an_order_that_is_a_reference_is_not_taught(site):
    site = site(learner=LEARNER)
    save(site.folder, {"a.txt": ORDERS, "parts.txt": "seal", "test.jsonl": annotations([ORDERS[0].upper()])})
    assert {sample.text for sample in site.round()} == set(ORDERS[1:])
    assert len(site.held_out) == 1


def test_a_change_of_roles_matches_the_orders_again(site):
    first = site(learner=LEARNER)
    save(first.folder, {"a.txt": ORDERS, "components.txt": "seal"})
    assert {match.type for sample in first.round() for match in sample.matches} == {"Part"}
    second = site(learner=LEARNER, keys={"roles": {"part": "State"}})
    second.done = 1
    assert {match.type for sample in second.round() for match in sample.matches} == {"State"}


def test_a_file_keeps_the_digest_and_a_text_the_revision_that_a_release_stored(site):
    site = site(learner=LEARNER)
    save(site.folder, {"a.jsonl": json.dumps(linked_record((0, 1, "has")))})
    site.round()
    text = ["pump seal leaks", [[0, 4, "Part"], [5, 9, "Part"], [10, 15, "State"]]]
    stored = site.inbox._ledger.rows("SELECT digest, revision FROM text_files, samples")
    assert stored == [
        tuple(hashlib.sha256(json.dumps(x).encode()).hexdigest() for x in ([text], [*text, ["Part", "State"]]))
    ]


def stream(folder, share=1, state=None, **scenario):
    job = JobSpec.check({"name": "j", "rounds": 1, "scenario": scenario, "learner": LEARNER})
    return open_stream(job, folder, share, state)[0]


def test_a_scenario_of_lists_and_orders_holds_nothing_out(tmp_path):
    save(tmp_path, {"a.txt": ORDERS})
    with pytest.raises(BadInput, match="raw orders, but no list"):
        stream(tmp_path, source="texts")
    save(tmp_path, {"parts.txt": "pump", "faults.txt": "leaks"})
    shares = [stream(tmp_path, share, source="texts", site_types=[["Part"], ["Part", "State"]]) for share in (1, 2, 3)]
    assert sorted(sample.text for share in shares for sample in share.task(0)) == sorted(ORDERS)
    assert [matched(share.task(0)) for share in shares] == [{"pump"}, {"pump", "leaks"}, {"pump"}]
    assert [share.held_out(1, []) for share in shares] == [[]] * 3


def test_a_site_matches_only_its_own_lists_and_trains_on_no_text_that_another_scores(tmp_path, tmp_path_factory):
    save(tmp_path, {"a/orders.txt": ORDERS, "a/parts.txt": "seal", "b/faults.txt": "leaks\nsecret"})
    save(tmp_path, {"b/train.jsonl": annotations(ORDERS[:5]), "b/test.jsonl": annotations([ORDERS[9].upper()])})
    state = tmp_path_factory.mktemp("state")
    a, b = stream(tmp_path, 1, state, source="text-sites", shares=2), stream(tmp_path, 2, source="text-sites", shares=2)
    assert {sample.text for sample in a.task(0)} == set(ORDERS) - {ORDERS[9]}
    assert (matched(a.task(0)), matched(b.task(0))) == ({"seal"}, {"leaks"})
    assert "secret" not in (state / TERMS).read_text()
