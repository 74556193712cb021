"""The alerts and the dashboard, under promtool and on a real Prometheus."""

import json
import os
import re
import subprocess
import textwrap
from contextlib import contextmanager, suppress

import httpx
import pytest
import yaml

from tests.deploy.rendered import KUBERNETES, KUSTOMIZATIONS, containers, objects
from tests.deploy.tools import ROOT, output, prometheus_program
from tests.support.manual import anchors
from tests.support.receivers import Receiver
from tests.support.rig import free_port
from tests.support.waiting import until

pytestmark = pytest.mark.extra

FOLDER = ROOT / "deploy/prometheus"
RULES = yaml.safe_load((FOLDER / "alerts.yml").read_text())
ALERTS = {rule["alert"]: rule for group in RULES["groups"] for rule in group["rules"]}
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/lineage.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]


def promtool(*arguments):
    return output(prometheus_program("promtool"), *arguments, cwd=FOLDER)


def test_promtool_accepts_the_configuration_and_its_rules():
    assert f"SUCCESS: {len(ALERTS)} rules found" in promtool("check", "config", "prometheus.yml")


def test_each_alert_fires_when_it_should_and_not_before():
    files = sorted(FOLDER.glob("*.test.yml"))
    assert "SUCCESS" in promtool("test", "rules", *files)
    cases = [case for file in files for case in yaml.safe_load(file.read_text())["tests"]]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    tried = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert tried == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_each_alert_links_to_its_own_entry_in_the_runbook():
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
    entries = {name for name in anchors(ROOT / "docs/runbook.md") if name.startswith("lineage")}
    assert entries == {name.lower() for name in ALERTS}


def test_kubernetes_gets_the_same_rules():
    if os.environ.get("WRITE_ALERT_RULES"):
        copy = KUBERNETES / "components/monitoring/rules.yaml"
        head = copy.read_text().partition("\nspec:\n")[0]
        rules = textwrap.indent((FOLDER / "alerts.yml").read_text(), "  ")
        copy.write_text(f"{head}\nspec:\n{rules}")
    assert objects("secured")["PrometheusRule", "lineage"]["spec"] == RULES


@contextmanager
def prometheus(folder, ports):
    """With the shipped configuration, but for where each job's target is, and how often."""
    config = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(FOLDER / name) for name in config["rule_files"]]
    for job in config["scrape_configs"]:
        job.pop("dns_sd_configs", None)
        job["static_configs"] = [{"targets": [f"127.0.0.1:{ports[job['job_name']]}"]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    argv = [
        prometheus_program("prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
    ]

    def query(expression):
        expression = expression.replace("$namespace", ".*").replace("$__rate_interval", "1m")
        reply = get(f"{address}/api/v1/query", params={"query": expression})
        assert reply.status_code == 200, (expression, reply.text)
        return [series["metric"] for series in reply.json()["data"]["result"]]

    with subprocess.Popen(argv, cwd=folder) as server:
        try:
            until(lambda: server.poll() is not None or passes(f"{address}/-/ready"))
            yield query
        finally:
            server.terminate()


def get(address, **options):
    return httpx.get(f"http://{address}", timeout=60, trust_env=False, verify=False, **options)


def passes(address):
    with suppress(httpx.TransportError):
        return get(address).is_success


def settles(look, on):
    """Unlike `until` alone, it shows what it saw instead."""
    try:
        until(lambda: look() == on)
    except AssertionError:
        assert look() == on


def test_probes_alerts_and_dashboard_fit_a_running_pipeline(fresh, tmp_path):
    projector, api, api_metrics = free_port(), free_port(), free_port()
    fresh.fill(12)
    fresh.link("o0", "o4", relation="no-such-relation", tenant="d")
    fresh.setup("--history")
    fresh.catch_up()  # so that the first figures of the whole pipeline are all known
    assert fresh.cli("verify").code == 1
    fresh.use(Receiver(f"http://127.0.0.1:{api}").setting("unused", '"nobody"'))
    fresh.start_worker("--workers", "2", LINEAGE_METRICS_PORT=projector)
    fresh.spawn("serve", "--port", str(api), LINEAGE_METRICS_PORT=api_metrics)

    with prometheus(tmp_path, {"lineage-projector": projector, "lineage-api": api_metrics}) as ask:
        ports = {"run": projector, "serve": api}
        until(lambda: all(passes(f"127.0.0.1:{port}/readyz") for port in ports.values()))
        for deployment in "compose", *KUSTOMIZATIONS:
            for container in containers(deployment):
                for _, path in container.probes:
                    # The body, since the metrics port answers most paths with the metrics.
                    assert get(f"127.0.0.1:{ports[container.args[0]]}{path}").text == "ok\n"

        fresh.fill(12, prefix="p")
        fresh.link("p0", "p4", relation="no-such-relation", tenant="d")
        token = fresh.ok("token", "create", "--tenant", "d").out.strip()
        answer = httpx.post(
            f"http://127.0.0.1:{api}/v1/audit?depth=1",
            json={"query_type": "lineage_trace", "correlation_id": "flow-d", "entity_id": "o8"},
            headers={"Authorization": f"Bearer {token}"},
            timeout=120,
            trust_env=False,
        )
        assert answer.json()["truncated"]

        settles(lambda: [target["expr"] for target in TARGETS if not ask(target["expr"])], on=[])
        for target in TARGETS:
            shown = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            assert shown <= ask(target["expr"])[0].keys(), target

        for name, rule in ALERTS.items():
            used = re.findall(r"\b(lineage_\w+|up)\b(?:{(\w+))?", rule["expr"])
            assert used, name
            for metric, label in used:
                assert ask(f'{metric}{{{label or "job"}!=""}}'), (name, metric, label)
        # The bad links are all that is wrong.
        settles(lambda: [n for n in ALERTS if ask(ALERTS[n]["expr"])], on=["LineageDeadLetters"])
