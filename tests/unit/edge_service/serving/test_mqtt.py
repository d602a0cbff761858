"""An edge's predictor, publishing to a real Mosquitto."""

import gc
import json
import logging
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from edge_service import monitoring
from edge_service.serving import mqtt, outbox
from edge_service.serving.broker import Broker, BrokerTls
from edge_service.serving.grpc import serving
from edge_service.serving.predictor import EdgePredictor
from protofed.alerts import AlertKind
from tests.harness.certificates import Company
from tests.harness.cloud import closed_port
from tests.harness.command import wait_for
from tests.harness.mosquitto import Mosquitto, Subscriber, password_file
from tests.unit.edge_service.serving.test_follow import command, pump_log, pumps  # noqa: F401

pytestmark = pytest.mark.slow

ANSWERS, STATUS = "protofed/berlin/answers/tanks", "protofed/berlin/status"


@pytest.fixture
def alerts(model_cache, state):
    state.mkdir(exist_ok=True)
    found = monitoring.AlertList(state)
    found.edge = "berlin"
    return found


@pytest.fixture
def predictor(model_cache, state):
    return EdgePredictor(model_cache, state)


@pytest.fixture
def publishing(predictor, alerts, state, monkeypatch):
    monkeypatch.setattr(mqtt, "_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(mqtt, "_SUBSCRIBERS_SECONDS", 0)

    def start(port, url="mqtt://127.0.0.1:{}", **options):
        return mqtt.publishing(Broker.parse(url.format(port), **options), predictor, alerts, state)

    return start


@pytest.fixture
def ask(predictor, classes, model_cache, images):
    classes(1).but(name="tanks").onto(model_cache)
    content = next(iter(images.values())).read_bytes()
    return lambda *names, **options: [predictor.classify(content, f"{name}.png", **options) for name in names]


@contextmanager
def subscribed(folder, *settings):
    with Mosquitto(folder, *settings) as broker, Subscriber(broker.open_port) as subscriber:
        yield broker, subscriber


def inputs(messages):
    return [message["input"].removesuffix(".png") for message in messages]


def counted(outcome):
    return monitoring.mqtt_messages.labels(outcome)._value.get()


def test_a_subscriber_gets_every_answer_in_order_through_a_late_start_a_restart_and_a_freeze(ask, publishing, tmp_path):
    names = [f"part #{number}/+" for number in range(200)]
    with subscribed(tmp_path) as (broker, subscriber):
        broker.stop()
        with publishing(broker.port):
            answers = ask(*names[:40])
            broker.start()
            subscriber.wait(ANSWERS, 40)
            ask("only a trial", trial=True)
            answers += ask(*names[40:80])
            broker.stop()
            answers += ask(*names[80:120])
            broker.start()
            subscriber.wait(ANSWERS, 120)
            broker.process.send_signal(signal.SIGSTOP)
            answers += ask(*names[120:160])
            broker.process.send_signal(signal.SIGCONT)
            answers += ask(*names[160:])
        got = subscriber.wait(ANSWERS, 200)
        assert [message["sequence"] for message in got] == list(range(1, 201))
        assert [
            {key: message[key] for key in one.document()} for message, one in zip(got, answers, strict=True)
        ] == json.loads(json.dumps([one.document() for one in answers]))
        with Subscriber(broker.open_port) as late:
            (status,) = late.wait(STATUS)
        assert (status["state"], status["dropped"]) == ("stopped", 0)
        assert status["models"] == [{"job": "tanks", "version": 1}]


def test_answers_that_wait_when_the_edge_stops_are_sent_after_its_next_start(ask, publishing, state, tmp_path):
    with publishing(closed_port()):
        ask("early")
    with subscribed(tmp_path) as (broker, subscriber), publishing(broker.port):
        ask("late")
        assert inputs(subscriber.wait(ANSWERS, 2)) == ["early", "late"]
    assert not (state / "mqtt-unsent.json").exists()


def test_dropped_messages_show_in_the_metric_the_status_the_log_and_an_alert(
    ask, publishing, alerts, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(outbox, "WAITING_MESSAGES", 5)
    before = counted("dropped")
    with subscribed(tmp_path) as (broker, subscriber):
        broker.stop()
        with publishing(broker.port):
            ask(*range(20))
            assert wait_for(lambda: alerts.own)[0].kind == AlertKind.MQTT_FAILING
            broker.start()
            got = inputs(wait_for(lambda: (found := subscriber.on(ANSWERS)) and "19" in inputs(found) and found))
        last = wait_for(lambda: [status for status in subscriber.on(STATUS) if status["state"] == "stopped"])[0]
    assert got == list(map(str, range(20 - len(got), 20)))
    assert last["dropped"] == counted("dropped") - before >= 20 - len(got) >= 15
    assert "dropped" in caplog.text


def test_alerts_are_raised_and_cleared_and_unreadable_inputs_and_texts_are_answers(
    ask, entities, model_cache, predictor, publishing, alerts, tmp_path
):
    entities.onto(model_cache)
    topic = "works/一线/a%2Fb%23/"
    alerts.edge = "a/b#"
    with subscribed(tmp_path) as (broker, subscriber), publishing(broker.port, "mqtt://localhost:{}/works/一线"):
        predictor.classify(b"no image", "broken.png")
        predictor.extract(["pump leaks", "水泵漏水"])
        assert "broken.png" in subscriber.wait(topic + "answers/tanks")[0]["error"]
        assert inputs(answers := subscriber.wait(topic + "answers/orders", 2)) == ["pump leaks", "水泵漏水"]
        assert answers[0]["links_by"] == "nearest-part"
        assert all(entity["term"] for entity in answers[0]["entities"])
        for count, message in enumerate(["drifts", "drifts further", ""], 1):
            alerts.set("id-tanks", "drift", AlertKind.DRIFT, message)
            changes = subscriber.wait(topic + "alerts", count)
        statuses = subscriber.on(topic + "status")
    assert [(change["alert"], change["kind"], change["job"]) for change in changes] == [
        (what, "drift", "tanks") for what in ("raised", "raised", "cleared")
    ]
    assert ["a/b# drifts"] in [[alert["message"] for alert in status["alerts"]] for status in statuses]


@pytest.mark.usefixtures("pumps")
def test_a_followed_log_gives_the_events_of_the_whole_file_and_no_answers(predictor, publishing, state, tmp_path):
    lines, events = pump_log(Path("whole.csv"), "steady", "leak", "steady")
    with ExitStack() as stack:
        broker, subscriber = stack.enter_context(subscribed(tmp_path))
        stack.enter_context(publishing(broker.port))
        stack.enter_context(serving(predictor, state, None, None))
        followed = subprocess.run(command(), input="".join(lines), capture_output=True, text=True, check=True)
        predictor.classify(Path("whole.csv").read_bytes(), "whole.csv")
        sent = subscriber.wait("protofed/berlin/events/pumps", 3 * len(events))
        (answer,) = subscriber.on("protofed/berlin/answers/pumps")
    printed = list(map(json.loads, followed.stdout.splitlines()))
    assert [{key: message[key] for key in line} for message, line in zip(sent, printed, strict=False)] == printed
    whole = [(m["label"], m["last_row"], m["answer_id"]) for m in sent if m["event"] == "whole"]
    assert whole == [(m["label"], m["last_row"], answer["message_id"]) for m in sent if m["event"] == "end"]
    assert (len(whole), len(answer["events"]), "windows" in answer) == (len(events), len(events), False)


def test_tls_takes_the_right_ca_certificate_and_password_and_says_which_is_wrong(
    ask, publishing, alerts, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(mqtt, "_ALERT_SECONDS", 0)
    caplog.set_level(logging.DEBUG)
    company = Company(tmp_path)
    company.issue()
    chain, key = company.files.chain, company.files.key
    settings = [f"cafile {company.root}", f"certfile {chain}", f"keyfile {key}", "require_certificate true"]
    right, url = BrokerTls(company.root, chain, key), "mqtts://ann:s3cret@127.0.0.1:{}"
    with subscribed(tmp_path, *settings, f"password_file {password_file(tmp_path, 'ann', 's3cret')}") as (
        broker,
        heard,
    ):
        for wrong_url, tls, complaint in [
            (url, BrokerTls(None, chain, key), "--mqtt-ca"),
            (url.replace("127.0.0.1", "localhost"), right, "mismatch"),
            (url, BrokerTls(company.root), "--mqtt-cert"),
            (url.replace("s3cret", "s3cret!"), right, "password"),
        ]:
            with publishing(broker.port, wrong_url, tls=tls):
                ask("refused")
                wait_for(lambda text=complaint: any(text in alert.message for alert in alerts.own), 30)
        assert heard.on(ANSWERS) == []
        with publishing(broker.port, url, tls=right):
            ask("sent")
            assert inputs(heard.wait(ANSWERS, 5)) == [*["refused"] * 4, "sent"]
            assert alerts.own == []
    assert "password" in caplog.text
    assert "s3cret" not in caplog.text


def test_messages_that_the_broker_refuses_are_counted_and_block_no_others(
    ask, entities, model_cache, predictor, publishing, tmp_path, caplog
):
    entities.onto(model_cache)
    entities.but(name="secret").onto(model_cache)
    (tmp_path / "acl").write_text("topic deny protofed/+/answers/secret\ntopic readwrite #\n")
    settings = ["allow_anonymous true", f"acl_file {tmp_path / 'acl'}", "max_packet_size 3000"]
    with subscribed(tmp_path, *settings) as (broker, subscriber), publishing(broker.port):
        ask("first")
        predictor.extract(["pump " * 1000], "orders")
        predictor.extract(["pump"], "secret")
        ask("last")
        assert inputs(subscriber.wait(ANSWERS, 2)) == ["first", "last"]
        wait_for(lambda: 2 in [status.get("dropped") for status in subscriber.on(STATUS)], 30)


def test_a_broker_that_lacks_mqtt_5_is_spoken_to_in_3_1_1_and_refusals_leave_no_socket_open(publishing, request):
    versions, open_files = [], []
    gc.disable()  # an idle edge may not collect for hours
    request.addfinalizer(gc.enable)
    with socket.create_server(("127.0.0.1", 0)) as old, publishing(old.getsockname()[1]):
        old.settimeout(30)
        for _ in range(10):
            with old.accept()[0] as caller:
                versions.append(caller.recv(1000).partition(b"MQTT")[2][0])
                caller.sendall(b"\x20\x02\x00\x01")  # CONNACK: unacceptable protocol version
                open_files.append(psutil.Process().num_fds())
    assert versions == [5] + [4] * 9
    assert open_files[-1] < open_files[0] + 9
