"""From annotations and an export to the graph in NetworkX and the page in a browser."""

import csv
from decimal import Decimal

import networkx as nx
import yaml
from playwright.sync_api import expect
from typer.testing import CliRunner

from ops_cli.main import app
from tests.harness.browser import DRAWS_DISTINCT_GLYPHS, opened
from tests.harness.command import protofed
from tests.harness.texts import write_encoder, write_orders

MARKUP = "<img src=x onerror=alert(1)></script>"
ORDERS = [
    ["WO", "日期", "Asset", "text", "费用"],
    *([f"W{n}", f"2024年{n % 2 + 1}月5日", "P-1", "replace pump leaks", "¥1,000.10"] for n in range(60)),
    ["W60", "2024年4月1日", MARKUP, "更换 水泵 漏水", "90000"],
    ["W61", "2023年4月2日", "P-2", "replace air filter worn out today pump leaks replace", "0.01"],
    ["W62", "", "P-2", "the again today", "(50)"],
    ["W63", "2024年4月3日", "", "", MARKUP],
    ["合计", "", "", "", "149956.01"],
]
TOTAL = "149,956.01"
COSTS = "tables => tables.map(table => [...table.querySelectorAll('td.cost')].map(cell => cell.textContent))"


def test_an_export_becomes_a_graph_and_a_page_whose_figures_add_up_and_open(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_encoder(tmp_path / "models/tiny")
    write_orders(tmp_path / "sites/berlin/orders.jsonl", 200)
    (tmp_path / "sites/berlin/spellings.csv").write_text("term,preferred\n水泵,冷却水泵\n")
    learner = {"name": "entities", "encoder": "tiny", "types": ["Part", "State", "Action"], "trained_layers": 1}
    learner |= {"lstm_width": 16, "epochs": 8, "head_learning_rate": 0.01}
    job = {"name": "orders", "rounds": 1, "scenario": {"source": "text-sites"}, "learner": learner}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    protofed("run", "job.yaml", "--data", "sites", "--models", "models", "--out", "run")
    assert sorted(path.name for path in (tmp_path / "run/model").iterdir()) == [
        "model.json",
        "model.md",
        "model.safetensors",
    ]
    with (tmp_path / "export.csv").open("w", newline="") as file:
        csv.writer(file).writerows(ORDERS)
    command = "records --model run/model --models models export.csv --column text --out page.html --out graph.graphml"
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0

    graph = nx.read_graphml("graph.graphml")
    label = dict(graph.nodes(data="label"))
    weights = {(label[one], label[other]): weight for one, other, weight in graph.edges(data="weight")}
    assert (weights["pump", "leak"], weights["冷却水泵", "漏水"], weights[MARKUP, "冷却水泵"]) == (61, 1, 1)

    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        expect(page.get_by_role("button", name="Total cost")).to_contain_text(TOTAL)
        tables = page.locator(".breakdown table").evaluate_all(COSTS)
        assert len(tables) == 9
        for *lines, total in tables:
            assert (f"{sum(Decimal(line.replace(',', '')) for line in lines):,}", total) == (TOTAL, TOTAL)
        frequent, costly = (page.locator("section", has_text=f"Most {word} faults") for word in ("frequent", "costly"))
        expect(frequent.get_by_role("rowheader").first).to_have_text("pump · leak")
        expect(costly.get_by_role("rowheader").first).to_have_text("冷却水泵 · 漏水")
        expect(page.locator("#nothing tbody td:nth-child(2)")).to_have_text(["W63", "W62"])
        expect(page.locator("#nothing")).to_contain_text(f"{MARKUP} (not read)")
        expect(page.locator("#asset").get_by_role("rowheader").first).to_have_text(MARKUP)
        assert page.locator("img").count() == 0

        figure, dialog = frequent.get_by_role("button", name="pump · leak"), page.get_by_role("dialog")
        figure.press("Enter")
        expect(dialog).to_contain_text("61 orders")
        dialog.get_by_role("button", name="Show more").press("Enter")
        expect(dialog.locator(".orders tbody tr")).to_have_count(61)
        page.keyboard.press("Escape")
        expect(figure).to_be_focused()

        page.get_by_label("Year").select_option("2023")
        expect(page.get_by_role("status")).to_have_text("Showing 1 of 64 orders")
        page.get_by_role("button", name="中文").click()
        expect(page.get_by_role("button", name="总费用")).to_contain_text("0.01")
        assert page.locator("#part h2").evaluate(DRAWS_DISTINCT_GLYPHS)
