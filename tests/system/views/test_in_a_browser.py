import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from playwright.sync_api import expect

from ops_cli.commands.predict import predict
from ops_cli.commands.run import report
from ops_cli.report import gather
from protofed.alerts import Alert, AlertKind
from protofed.model.scores import Tally, verdict_tallies
from protofed.rounds import Phase
from protofed.wire.credentials import Profile
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.browser import DRAWS_DISTINCT_GLYPHS, opened
from tests.harness.command import protofed, wait_for
from tests.harness.recordings import write_recording
from tests.harness.scripted import begin, filled, prototypes, revoke
from tests.harness.tallies import accuracy_tallies

# Markup for the browser, for the plotting library and for its templates, and a key that every object has.
NAMES = ["裂纹", "<script>", "</script><img src=x>", "<b>b</b>", '<a href="/x">a</a>', "&lt;%{x}", "__proto__", "7"]
BY_CLASS = ("threshold", "labels", "map", "confusion", "plane")


def view(page, name, board="job"):
    return page.locator(f"#{board} [data-view={name}]")


def check_names_stay_text(page, names, board="job"):
    for name in names:
        texts = view(page, name, board).locator("svg text")
        expect(texts.filter(has_text="裂纹").first).to_be_visible()
        assert {text[:17] for text in NAMES} <= {text[:17] for text in texts.all_text_contents()}
        assert texts.filter(has_text="裂纹").first.evaluate(DRAWS_DISTINCT_GLYPHS)
    assert page.locator("main :is(script, img, svg a, svg tspan[style])").count() == 0


def play_round(edges, first_answer):
    """Each edge answers `first_answer` for one of two samples of the first class, and gets all others right."""
    sets = [prototypes(**{name: [i, i**2 % 5, number / 4] for i, name in enumerate(NAMES)}) for number in range(2)]
    for edge, own in zip(edges, sets, strict=True):
        edge.next(Phase.TRAINING).upload(filled(1), samples=9, old_prototypes=own, new_prototypes=own)
    for edge, own in zip(edges, sets, strict=True):
        edge.next(Phase.SEALING).link.report_prototypes(edge.step, own)
    for edge in edges:
        tallies = accuracy_tallies([*NAMES, NAMES[0]], [*NAMES, first_answer], NAMES[:2])
        if edge is edges[0]:  # the other is of an earlier release, which sends no histogram
            tallies += verdict_tallies(NAMES[0], [0.5, 0.9, 1.0, 1.01], is_good=True)
            tallies += [tally for name in NAMES[1:] for tally in verdict_tallies(name, [0.9, 40], is_good=False)]
        edge.next(Phase.SCORING).link.report_scores(edge.step, tallies)


def test_a_viewer_signs_in_sees_rounds_arrive_and_gets_the_same_views_in_a_report(
    browser, shared_cloud, viewer, tmp_path
):
    cloud, (name, token), profile = shared_cloud, viewer, tmp_path / "viewer.profile"
    replace(Profile.read(cloud.profile), token=token).write(profile)
    with opened(browser, cloud.url) as page:
        page.get_by_label("token").fill("wrong")
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#refusal")).to_contain_text("does not know this credential")
        page.get_by_label("Profile file").set_input_files(profile)
        expect(page.locator("main")).to_contain_text("There is no job yet")

        edges = begin(cloud, ["上海", "berlin"], rounds=3)
        expect(page.locator(".waiting")).to_have_text(
            re.compile("^Round 1, training: waiting for updates from berlin.* 上海")
        )
        expect(view(page, "scores")).to_contain_text("No round has been scored yet")
        expect(view(page, "edges").locator("tbody td:first-child")).to_have_text(["berlin", "上海"])
        edges[1].link.report_status([Alert(AlertKind.DISK_FULL, "<b>the disk</b> is full")])
        expect(page.locator(".notice.warn")).to_contain_text("<b>the disk</b> is full")
        edges[1].link.report_status([])
        expect(page.locator(".notice.warn")).to_have_count(0)
        play_round(edges, "<script>")
        expect(page.locator(".figure").first).to_have_text("93.8%")  # half of one class of eight is wrong
        expect(page.locator(".tiles .card").first).to_contain_text(re.compile("Balanced accuracy.*95% interval: "))
        check_names_stay_text(page, BY_CLASS)
        expect(view(page, "threshold")).to_contain_text(re.compile("1 of 4 fail.* 7 of 14 pass"))
        good = view(page, "threshold").locator(".js-plotly-plot").evaluate("plot => plot.data[0]")
        assert [(x > 0, y) for x, y in zip(good["x"], good["y"], strict=True)] == [(False, 0.25)] * 3 + [(True, 0.25)]
        confusion = view(page, "confusion").locator(".js-plotly-plot")
        assert "裂纹 → &lt;script&gt;<br>2 of 4, 50.0%" in confusion.evaluate("plot => plot.data[0].hovertext.flat()")
        play_round(edges, "<b>b</b>")
        expect(page.locator(".figure").last).to_have_text("2 of 3")
        expect(view(page, "scores").locator(".scatterlayer .trace").last.locator(".point")).to_have_count(2)
        expect(view(page, "confusion")).to_contain_text("in round 2")
        shown = page.locator("[data-view]").evaluate_all("cards => cards.map(card => card.dataset.view)")
        assert {"weights", "credibility"} < set(shown)

        protofed("report", "job", "--out", tmp_path / "job.html", "--profile", profile)
        cloud.rpc.RevokeOperator(pb.RevokeOperatorRequest(name=name))
        expect(page.locator("#refusal")).to_contain_text("has been revoked")
        expect(page.locator("main")).to_have_text("")

        page.goto(cloud.rpc.CreateDashboardLink(pb.CreateDashboardLinkRequest()).url)
        expect(page.locator("#aside")).to_contain_text("admin")
        assert page.url == cloud.url

    with opened(browser, (tmp_path / "job.html").as_uri()) as page:
        check_names_stay_text(page, BY_CLASS)
        assert set(page.locator("[data-view]").evaluate_all("cards => cards.map(card => card.dataset.view)")) == set(
            shown
        )
        view(page, "labels").locator(".bars .point").nth(1).hover(force=True)
        expect(view(page, "labels").locator(".hovertext")).to_contain_text("Accuracy: 100.0%")
        assert page.locator(".modebar-btn").first.locator("xpath=..").locator(".modebar-btn").count() == 2


def test_an_entities_job_has_f1_by_round_by_type_and_by_edge(browser, shared_cloud, tmp_path):
    learner, scenario = {"name": "entities", "types": NAMES[:2]}, {"source": "work-orders", "shares": 1}
    for earlier in shared_cloud.rpc.ListEdges(pb.ListEdgesRequest()).edges:  # or one of them might get the share
        revoke(shared_cloud, earlier)
    (edge,) = begin(
        shared_cloud, ["lyon"], name="orders", rounds=1, learner=learner, scenario=scenario, aggregator="mean"
    )
    edge.upload(filled(1), samples=9)
    edge.next(Phase.SEALING).link.report_prototypes(edge.step, {})
    tallies = [Tally("f1", 3, 4, NAMES[0]), Tally("f1", 0, 2, NAMES[1]), Tally("link_f1", 1, 2, "hasPart")]
    edge.next(Phase.SCORING).link.report_scores(edge.step, tallies)
    wait_for(lambda: shared_cloud.rounds("orders"))
    report("orders", tmp_path / "orders.html", shared_cloud.profile)
    with opened(browser, (tmp_path / "orders.html").as_uri()) as page:
        expect(page.locator("h2")).to_have_text(
            ["F1 by round", "F1 by type", "Link F1 by type", "Type by edge", "Weight by round", "Edges"]
        )
        expect(view(page, "map").locator(".textpoint")).to_have_text(["0%", "75%"])
        expect(view(page, "links")).to_contain_text("hasPart")
        expect(view(page, "labels")).not_to_contain_text("hasPart")


def test_a_run_on_recordings_shows_signatures_and_a_held_out_recording_for_as_long_as_its_data_is_there(
    browser, tmp_path
):
    data, run, out, columns = tmp_path / "data", tmp_path / "run", tmp_path / "page.html", ["<b>flow</b>", "压力"]
    random = np.random.default_rng(0)
    for label, shift in (("ok", 0), ("<i>leak", -6)):
        for number in range(5):
            values = random.normal(size=(2, 400)) + np.array([[shift], [0]])
            write_recording(data / label / f"{number}.csv", values, columns)
    learner = {"name": "statistics", "encoder": {"name": "window-statistics", "columns": columns, "window": 20}}
    job = {"name": "pump", "rounds": 1, "classes": {"normal": "ok"}, "learner": learner}
    (tmp_path / "job.yaml").write_text(json.dumps(job | {"scenario": {"source": "folder", "shares": 1}}))
    protofed("run", tmp_path / "job.yaml", "--data", data, "--out", run)

    report(str(run), out, readings=True)
    with opened(browser, out.as_uri()) as page:
        expect(view(page, "threshold")).to_contain_text(re.compile("faulty windows, of which 0 of"))
        [(flow, pressure)] = view(page, "signatures").locator(".js-plotly-plot").evaluate("plot => plot.data[0].z")
        assert flow < -abs(pressure)
        expect(view(page, "recording-0").locator("h2")).to_have_text(re.compile(r"^<i>leak/\d.csv$"))
        expect(view(page, "recording-0")).to_contain_text("has not learnt from this recording")
        expect(view(page, "recording-0").locator(".annotation-text")).to_have_text(["Labelled", "Score", *columns])
        expect(view(page, "events-0").locator("td").first).to_have_text("<i>leak")
        assert page.locator("main :is(i, td b, svg tspan[style])").count() == 0

    predict([str(data / "ok/0.csv"), str(data / "<i>leak/0.csv")], model=run / "model", out=out)
    with opened(browser, out.as_uri()) as page:
        expect(view(page, "answers", "answers").locator("td:nth-child(2)")).to_have_text(["pass", "fail"])
        expect(view(page, "recording-0", "answers")).to_contain_text("There is no event")
        expect(view(page, "events-1", "answers").locator("td").nth(1)).to_have_text("2 to 401")

    [shared] = gather(str(run), None, None).recordings
    assert (shared.columns, [event.label for event in shared.events]) == ([], ["<i>leak"])
    shutil.rmtree(data)
    (run / "summary.json").unlink()  # so that the signatures come from the cloud's records
    with ThreadPoolExecutor(1) as pool:  # the browser's library runs an event loop in this thread
        found = pool.submit(gather, str(run), None, None).result()
    assert (found.recordings, "data is no longer in" in found.lacking) == ([], True)
    assert [fault.label for fault in found.classes.signatures.faults] == ["<i>leak"]


def arm(name, kind, f1):
    figure = {"f1": {"mean": f1, "std": 0.01, "values": [f1]}}
    run = {"seed": 0, "folder": "gone", "model_sha256": "0" * 64, "seconds": None, "hardware": "<i>cpu</i>"}
    return {
        "name": name,
        "kind": kind,
        "settings": {"learner.types": NAMES},
        "metrics": {**figure, "bytes_sent": {"mean": 2.5e6, "std": None}},
        "metrics_by_label": dict.fromkeys(NAMES, figure),
        "curve": [{"round": 1, "metrics": {"f1": f1}}],
        "runs": [{**run, "code": {"version": "1", "commit": None}}],
    }


def test_a_comparisons_report_says_what_each_site_gains(browser, tmp_path):
    arms = [arm("together", "federated", 0.8), arm("alone-上海", "alone", 0.6), arm("alone-berlin", "alone", 0.85)]
    comparison = {"format": 1, "name": "</title><script>", "seeds": [0], "last_rounds": 1, "headline": "f1"}
    (tmp_path / "comparison.json").write_text(json.dumps(comparison | {"columns": ["f1", "bytes_sent"], "arms": arms}))
    report(str(tmp_path), tmp_path / "report.html")
    with opened(browser, (tmp_path / "report.html").as_uri()) as page:
        assert page.title() == "</title><script> · protofed"
        first = view(page, "table", "comparison").locator("tbody tr").first.locator("td")
        expect(first).to_have_text(["together", "federated", "1", "80.0% ± 1.0", "2.5 MB"])
        gains = view(page, "alone", "comparison").locator(".annotation-text")
        expect(gains).to_have_text(["60.0% (+20.0)", "85.0% (−5.0)", "80.0%"])
        expect(view(page, "labels", "comparison").locator("h2")).to_have_text("F1 by type")
        check_names_stay_text(page, ["labels"], "comparison")
