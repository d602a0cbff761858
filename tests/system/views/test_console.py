"""The edge's own page in a real browser, at a real edge."""

import json
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from playwright.sync_api import expect

from edge_service.console.access import new_ticket
from edge_service.console.decisions import Decisions
from edge_service.console.routes import console
from edge_service.serving.http import serving_http
from edge_service.serving.review import Pile, id_of
from protofed.wire.credentials import Address
from tests.harness import pumps, texts
from tests.harness.browser import DRAWS_DISTINCT_GLYPHS, opened
from tests.harness.cloud import closed_port
from tests.harness.command import protofed_json, wait_for
from tests.harness.plants import INBOX, STATISTICS, Plant, drop

SCRIPT = "<img src=x onerror=alert(1)><script>"
BOXES = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON()).filter(box => box.width)"
TABLET = {"viewport": {"width": 820, "height": 1180}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def running(shared_cloud, vision_models):
    """Knows good and columns in the job `job`."""
    shared_cloud.submit(rounds=1, scenario=INBOX, learner=STATISTICS, classes={"normal": "good"})
    plant = Plant(shared_cloud, "苏州", vision_models).start(http=True, extensions=[console])
    plant.drop("good", 19, "rows")
    plant.drop("columns", 19)
    plant.serves("columns", "good")
    yield plant
    plant.stop()


@pytest.fixture
def plant(running):
    for model in running.site.predictor.models():
        running.site.predictor.review(model.job).erase()
    return running


def inspect(plant, kind, count):
    """The line sends new parts. Returns their ids."""
    paths = drop(plant.state.parent / "line", kind, count)
    assert {plant.client.classify(path, "job").verdict for path in paths} == {"fail"}
    return [id_of(path.read_bytes()) for path in paths]


def signed_in(browser, plant, **device):
    return opened(browser, f"{plant.site.url}#ticket={new_ticket(plant.state)}", **device)


def cards(page):
    return page.locator(".input:not(.gone)")


def labels(plant, ids, job="job"):
    return [lesson.label for lesson in plant.site.teacher.progress(job, ids).values()]


def served(plant, job):
    return next((model for model in plant.site.predictor.models() if model.job == job), None)


def test_ten_unknown_images_are_taught_as_a_new_class_from_the_keyboard_and_served(browser, plant):
    dots = inspect(plant, "dots", 10)
    inspect(plant, "noise", 4)
    with opened(browser, protofed_json("edge", "console", "--state", plant.state)["url"]) as page:
        expect(page.locator("#summary")).to_have_text("14 unknown")
        assert "ticket" not in page.url
        expect(page.locator(".group").first.locator(".input img")).to_have_count(10)
        page.keyboard.press("a")
        expect(page.locator("#target")).to_have_text("10 selected:")

        page.keyboard.press("n")
        browser_input = page.context.new_cdp_session(page)
        browser_input.send("Input.imeSetComposition", {"text": "madian", "selectionStart": 6, "selectionEnd": 6})
        page.keyboard.press("Enter")
        browser_input.send("Input.insertText", {"text": "麻点"})
        page.locator("#name").dispatch_event("keydown", {"key": "Enter", "keyCode": 229, "bubbles": True})  # Safari's
        expect(page.locator("#name")).to_be_visible()
        expect(page.locator("#name")).to_have_value("麻点")
        page.keyboard.press("Enter")

        expect(cards(page)).to_have_count(4)
        page.locator(".lesson button").focus()
        expect(page.locator(".lesson .done")).to_have_text(["Received", "Learnt", "Served"])
        expect(page.locator(".lesson button")).to_be_focused()
        assert labels(plant, dots) == ["麻点"] * 10
        assert plant.client.classify(*drop(plant.state.parent / "line", "dots", 1), "job", trial=True).label == "麻点"
        page.keyboard.press("s")
        assert page.locator("#served .chip", has_text="麻点").evaluate(DRAWS_DISTINCT_GLYPHS)
        expect(page.locator("#classes button")).to_have_text(["goodG", "columns1", "麻点2"])

        page.keyboard.press("q")
        page.keyboard.press("Shift+X")
        expect(page.locator("#groups")).to_contain_text("Nothing to review")
        page.keyboard.press("u")
        expect(cards(page)).to_have_count(4)


def test_on_a_tablet_a_class_named_like_a_script_stays_text_and_its_lesson_is_undone(browser, plant):
    ids = inspect(plant, "noise", 3)
    with opened(browser, plant.site.url, **TABLET) as page:
        page.get_by_label("Code").fill("AAAA")
        page.get_by_role("button", name="Sign in").tap()
        expect(page.locator("#refusal")).to_contain_text("wrong, used or expired")
        page.get_by_label("Code").fill(new_ticket(plant.state).lower())
        page.get_by_role("button", name="Sign in").tap()
        page.get_by_role("button", name="Select all").tap()

        for name, outcome in (("../x", "cannot be a class name"), (SCRIPT, f"Taught 3 inputs as {SCRIPT}.")):
            page.locator("#other").tap()
            page.get_by_label("Class", exact=True).fill(name)
            page.locator("#named").tap()
            expect(page.locator("#message")).to_contain_text(outcome)
            if name != SCRIPT:
                page.get_by_role("button", name="Select all").tap()
        expect(page.locator(".lesson b")).to_have_text(SCRIPT)
        expect(page.locator(".lesson")).to_contain_text("2 more")
        expect(page.locator("#classes")).to_contain_text(SCRIPT)
        assert page.locator("body script, img[onerror]").count() == 0

        page.locator(".lesson").get_by_role("button", name="Undo").tap()
        expect(cards(page)).to_have_count(3)
        assert labels(plant, ids) == [None] * 3
        assert len(list(plant.state.glob("review/job/*"))) == 3
        for size in ({"width": 820, "height": 1180}, {"width": 1180, "height": 820}):
            page.set_viewport_size(size)
            boxes = page.locator("button:visible, .tick").evaluate_all(BOXES)
            assert min(min(box["width"], box["height"]) for box in boxes) >= 44
            assert max(box["x"] + box["width"] for box in boxes) <= size["width"]


def test_two_inspectors_and_a_hand_in_the_folder_never_make_a_key_teach_another_input(browser, plant):
    inspect(plant, "noise", 4)
    with signed_in(browser, plant) as first, signed_in(browser, plant) as second:
        for page in (first, second):
            expect(cards(page)).to_have_count(4)
        ids = cards(second).evaluate_all("cards => cards.map(card => card.input.id)")
        second.route("**/news", lambda route: route.abort())  # it has not heard yet
        first.keyboard.press("x")
        expect(first.locator("#message")).to_have_text("Dismissed 1 input.")
        second.keyboard.press("g")
        expect(second.locator("#message")).to_have_text("1 input had left the queue already.")
        second.unroute("**/news")

        next(plant.state.glob(f"review/job/*{ids[1]}*")).unlink()
        expect(second.locator(".input.gone[aria-current]")).to_have_count(1)
        second.keyboard.press("g")
        second.keyboard.press("ArrowRight")
        second.keyboard.press("g")
        expect(second.locator("#message")).to_have_text("Taught 1 input as good.")
        assert list(plant.site.teacher.progress("job", ids)) == [ids[2]]
        second.keyboard.press("u")
        expect(cards(second)).to_have_count(2)


def test_an_undo_brings_back_an_earlier_class_and_spares_a_later_correction(plant):
    queue, teacher = plant.site.predictor.review("job"), plant.site.teacher
    decisions, ids = Decisions("job", queue, teacher), inspect(plant, "noise", 4)
    teacher.teach("job", queue.find(ids[0]).path.read_bytes(), "earlier")
    queue.find(ids[3]).path.write_bytes(b"torn")
    outcome = decisions.decide(ids, "slip", 200)
    assert (outcome.count, outcome.missed, "changed or damaged" in outcome.error) == (3, 0, True)
    teacher.relabel("job", ids[1], "later")
    assert (decisions.undo(outcome.id, 200), decisions.undo(outcome.id, 200)) == (ids[:3], [])
    assert [teacher.lesson("job", id_).label for id_ in ids[:3]] == ["earlier", "later", None]


def test_the_page_outlasts_a_restart_and_examines_what_the_released_version_kept(browser, plant, tmp_path):
    (folder := plant.state / "review/job").mkdir(parents=True)
    for path in drop(tmp_path, "noise", 4):
        shutil.copy(path, folder / f"part-{id_of(path.read_bytes())}.png")
    state = shutil.copytree(plant.state / "jobs", tmp_path / "state/jobs").parent
    port = partial(serving_http, plant.site.predictor, state, Address("127.0.0.1", closed_port()), extensions=[console])
    with port() as site:
        url = site.url
    with browser.new_page() as page:
        with port():
            page.goto(f"{url}#ticket={new_ticket(state)}")
            page.get_by_role("button", name="Refresh").wait_for()
            wait_for(lambda: len(list(plant.state.glob("review-queue/job/notes/*"))) == 4)
            page.keyboard.press("r")
            expect(page.locator(".input b")).to_have_text(["unknown"] * 4)
            page.keyboard.press("x")
            expect(page.locator(".lesson")).to_contain_text("Dismissed 1")
        expect(page.locator("#outage")).to_be_visible()
        with port():
            expect(page.locator("#outage")).to_be_hidden()
            page.keyboard.press("u")
            expect(cards(page)).to_have_count(4)


@contextmanager
def another_site(folder):
    (folder / "index.html").write_text("<title>another site</title>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_another_sites_page_cannot_read_drive_or_frame_the_edges(browser, plant, tmp_path):
    ids, url = inspect(plant, "noise", 2), plant.site.url
    decision = json.dumps({"inputs": ids, "label": "good"})
    tries = """async ([url, body, id]) => {
        const decide = `${url}console/jobs/job/decisions`, common = {method: "POST", body, credentials: "include"};
        const calls = [
            fetch(decide, common), fetch(decide, {...common, mode: "no-cors"}),
            fetch(decide, {...common, headers: {Authorization: `Bearer ${localStorage["protofed session"]}`}}),
            fetch(`${url}console/jobs/job/inputs/${id}`, {credentials: "include"}),
        ];
        const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), {src: url}));
        await new Promise(resolve => frame.onload = resolve);
        return (await Promise.allSettled(calls)).map(outcome => outcome.value?.type ?? "refused");
    }"""
    with browser.new_context() as context, another_site(tmp_path) as elsewhere:
        own, other = context.new_page(), context.new_page()
        own.goto(f"{url}#ticket={new_ticket(plant.state)}")
        expect(cards(own)).to_have_count(2)
        other.goto(elsewhere)
        assert other.evaluate(tries, [url, decision, ids[0]]) == ["refused", "opaque", "refused", "refused"]
        assert other.frames[1].locator("#console").count() == 0
        assert context.cookies() == []
    assert (labels(plant, ids), plant.site.predictor.review("job").count(Pile.UNKNOWN)) == ([], 2)

    calls = [one for one in plant.site.app.router.routes() if one.resource.canonical.startswith("/console/")]
    calls = [one for one in calls if "/web/" not in one.resource.canonical]
    assert len(calls) > 10
    for route in calls:  # nor do the API's tokens open the page
        path = route.resource.canonical.format(job="job", id=ids[0]).lstrip("/")
        request = Request(url + path, headers={"Authorization": f"Bearer {plant.tokens['teach']}"}, method=route.method)
        with pytest.raises(HTTPError, match="401"):
            build_opener(ProxyHandler({})).open(request)


def test_a_recording_and_a_text_are_tried_and_taught(browser, plant, shared_cloud, vision_models, tmp_path):
    texts.write_encoder(vision_models / "tiny")
    entities = {"name": "entities", "types": list(texts.WORDS), "encoder": "tiny", "trained_layers": 1, "lstm_width": 8}
    standing = {"rounds": 1, "scenario": INBOX}
    shared_cloud.submit(name="pumps", learner=pumps.LEARNER, classes={"normal": "ok"}, **standing)
    shared_cloud.submit(name="orders", learner=entities, **standing)
    for kind in ("ok", "leak"):
        pumps.record(plant.state / "data/pumps" / kind, kind)
    texts.write_orders(plant.state / "data/orders/first.jsonl", 10)
    wait_for(lambda: served(plant, "orders") and (model := served(plant, "pumps")) and len(model.classes) == 2)
    (leak,) = pumps.record(tmp_path, "leak", 1)

    with signed_in(browser, plant) as page:
        page.on("filechooser", lambda chooser: chooser.set_files(leak))  # early, as it takes a moment to be in force
        page.get_by_label("Job").select_option("pumps")
        expect(page.locator("#classes")).to_contain_text("leak")
        page.keyboard.press("t")
        expect(page.locator("#choose")).to_be_focused()
        page.locator("#file").set_input_files({"name": "torn.csv", "mimeType": "text/csv", "buffer": b"\0\1"})
        expect(page.locator("#tried .headline")).to_contain_text("unreadable")
        page.keyboard.press("o")
        expect(page.locator("#tried .lane")).to_have_count(3)
        expect(page.locator("#tried tbody")).to_contain_text("2 to 121")
        assert plant.site.predictor.review("pumps").waiting() == []
        page.keyboard.press("1")
        expect(page.locator(".lesson b")).to_have_text("leak")
        assert labels(plant, [id_of(leak.read_bytes())], "pumps") == ["leak"]

        page.get_by_label("Job").select_option("orders")
        part = {"type": "Part", "text": "Pumps", "start": 0, "end": 5, "confidence": 0.9, "term": SCRIPT}
        fault = {"type": "State", "text": "leak", "start": 6, "end": 10, "confidence": 0.8, "term": "leak"}
        links = {"links": [{"type": "fault-of", "head": 1, "tail": 0}], "links_by": "nearest-part"}
        page.route("**/extract", lambda route: route.fulfill(json={"entities": [part, fault], **links}), times=1)
        page.get_by_label("Text").fill("Pumps leak")
        page.keyboard.press("Enter")
        expect(page.locator(".annotation tbody tr")).to_contain_text([SCRIPT, "fault-of: Pumps"])
        expect(page.locator(".annotation")).to_contain_text("nearest part")
        page.get_by_role("button", name="Remove").first.click()
        expect(page.locator(".annotation")).not_to_contain_text("fault-of")

        page.get_by_label("Text").fill("𠮷 <b>水泵</b>")
        page.keyboard.press("Enter")
        expect(page.locator(".marked")).to_contain_text("𠮷")
        while (remove := page.get_by_role("button", name="Remove")).count():
            remove.first.click()
        page.get_by_label("Text").evaluate("box => box.setSelectionRange(6, 8)")
        page.locator(".annotation").get_by_role("button", name="Part").click()
        expect(page.locator(".marked")).to_have_text("𠮷 <b>水泵Part</b>")
        page.keyboard.press("Enter")
        expect(page.locator(".lesson b")).to_have_text("Text")
        (lesson,) = plant.site.teacher.lessons("orders")
        assert json.loads(plant.site.teacher.file("orders", lesson.id).read_text())["label"] == [[5, 7, "Part"]]
