"""The alert rules and the Grafana dashboard in `deploy/`, against the real metrics."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client import generate_latest

from memspool.workers.monitoring.metrics import JournalMetrics
from support.monitor import Samples

DEPLOY = Path(__file__).parents[3] / "deploy"
RULES = yaml.safe_load((DEPLOY / "memspool.rules.yml").read_text())["groups"][0]["rules"]
BOARD = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in BOARD["panels"] for target in panel["targets"]]


def test_every_query_names_metrics_and_labels_that_a_scrape_has(bench):
    scrape = generate_latest(JournalMetrics([(bench.context.database, bench.context.profile)]))
    samples = Samples(scrape.decode()).all
    labels = {sample.name: set(sample.labels) for sample in samples}
    states = {sample.labels.get("state") for sample in samples}
    variable = BOARD["templating"]["list"][-1]["query"]
    for query in (*PANEL_QUERIES, variable, *(rule["expr"] for rule in RULES)):
        names = re.findall(r"memspool_\w+", query)
        assert names, query
        assert set(names) <= labels.keys(), query
        grouped = ", ".join(re.findall(r"by \((.*?)\)", query))
        used = {*re.findall(r"\w+", grouped), *re.findall(r'(\w+)[!=]=?~?"', query)}
        assert all(used <= labels[name] for name in names), query
        assert set(re.findall(r'state!?="(\w+)"', query)) <= states, query


def test_promtool_accepts_the_queries_and_the_alerts_fire_when_they_should(tmp_path):
    if not (promtool := shutil.which("promtool")):
        pytest.skip("needs promtool on PATH (apt install prometheus)")
    as_rules = [
        {"record": f"panel{number}", "expr": query.replace("$__rate_interval", "5m")}
        for number, query in enumerate(PANEL_QUERIES)
    ]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "p", "rules": as_rules}]}))
    for arguments in (
        ("check", "rules", DEPLOY / "memspool.rules.yml", tmp_path / "panels.yml"),
        ("test", "rules", Path(__file__).with_name("alert_cases.yml")),
    ):
        done = subprocess.run([promtool, *arguments], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
