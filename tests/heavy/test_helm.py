"""The Helm chart, as far as it can be checked with no cluster.

Each rendered pod runs as a process, with its own command, environment, files and probes.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
import uuid
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
import yaml

from inorder.stack.folder import port_for
from inorder.stack.install import cache_folder, conda_prefix
from inorder.stack.process import Process, ProcessError
from tests.support.pipeline import eventually
from tests.support.services import skip_if_not_fetched

CHART = Path(__file__).parents[2] / "deploy" / "helm"
REQUIRED = {"image": {"repository": "shop"}, "kafka": "kafka:9092", "secret": "shop"}
TOKENS = {"INORDER_READ_TOKEN": "r" * 20, "INORDER_WRITE_TOKEN": "w" * 20}
SCALED = {
    "prometheus": {"podMonitor": True, "url": "http://prometheus:9090"},
    **{name: {"autoscaling": {"enabled": True}} for name in ("processor", "sink")},
}
FIRST = """
from inorder.schemas import Count, Event, Latest, Stream, Sum, Totals

class Sale(Event):
    shop: str
    amount: int
    # fields

sales = Stream("sales", Sale, key="shop", tables={
    "last_sales": Latest(keep=["amount"]),
    "revenue": Totals(by="shop", columns={"total": Sum("amount")}),
    # tables
})
"""
SECOND = FIRST.replace("# fields", "coupon: str | None = None").replace(
    "# tables", '"coupons": Totals(by="coupon", columns={"uses": Count()}),'
)


@pytest.fixture(scope="module")
def helm():
    with skip_if_not_fetched():
        program = conda_prefix("Helm", cache_folder(), "kubernetes-helm") / "bin" / "helm"

    def run(*arguments, values):
        command = [program, *arguments, CHART, "--values", "-"]
        return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)

    return run


def render(helm, values):
    result = helm("template", "shop", values=REQUIRED | values)
    assert result.returncode == 0, result.stderr
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(result.stdout)}


class Pod:
    """It gets a port of its own on loopback, and a folder in place of its mount."""

    def __init__(self, template, secret, folder):
        (self.container,) = template["spec"]["containers"]
        self.home = folder / uuid.uuid4().hex
        (mount := self.home / "mount").mkdir(parents=True)
        (self.home / "cwd").mkdir()
        volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
        places = {"0.0.0.0": "127.0.0.1"}
        for mounted in self.container["volumeMounts"]:
            for item in volumes[mounted["name"]].get("downwardAPI", {}).get("items", ()):
                annotation = item["fieldRef"]["fieldPath"].split("'")[1]
                (mount / item["path"]).write_text(template["metadata"]["annotations"][annotation])
                places[f"{mounted['mountPath']}/{item['path']}"] = str(mount / item["path"])
        for port in self.container.get("ports", ()):
            self.port = places[str(port["containerPort"])] = str(port_for(folder, self.home.name))
        assert self.container["envFrom"] == [{"secretRef": {"name": REQUIRED["secret"]}}]
        variables = {v["name"]: places.get(v["value"], v["value"]) for v in self.container["env"]}
        program, *arguments = (places.get(word, word) for word in self.container["command"])
        self.process = Process(
            self.container["name"],
            [Path(sys.executable).with_name(program), *arguments],
            self.home / "log",
            env={"PYTHONPATH": os.environ.get("PYTHONPATH", ""), **secret, **variables},
            cwd=self.home / "cwd",
        )

    def get(self, path):
        headers = {"Authorization": f"Bearer {TOKENS['INORDER_READ_TOKEN']}"}
        request = Request(f"http://127.0.0.1:{self.port}{path}", headers=headers)
        with urlopen(request, timeout=10) as response:
            return response.read().decode()

    def passes(self, *probes):
        with suppress(OSError):
            for probe in probes:
                self.get(self.container[probe]["httpGet"]["path"])
            return True
        return False

    def stop(self):
        self.process.stop()
        assert not list((self.home / "cwd").iterdir()), "the root file system is read-only"


class Release(ExitStack):
    """Does with a revision what Helm and Kubernetes would."""

    def __init__(self, helm, pipeline):
        super().__init__()
        self.helm, self.pipeline, self.pods = helm, pipeline, {}
        self.secret = {"INORDER_DATABASE": pipeline.settings.database, **TOKENS}

    def roll_out(self, hook, declaration, migrated=lambda: None):
        settings = self.pipeline.settings
        env = {"INORDER_NAMESPACE": settings.namespace, "INORDER_WINDOW": "200ms"}
        values = {"kafka": settings.kafka, "env": env, "declaration": declaration}
        objects = render(self.helm, values | {"migrate": {"partitions": 2}})
        job = objects["Job", "shop-migrate"]
        assert hook in job["metadata"]["annotations"]["helm.sh/hook"].split(",")
        self._pod(job).process.run()
        migrated()
        # The processor last: for a while it then drops the new field, as an old one does.
        for name in ("api", "sink", "processor"):
            pod = self._pod(objects["Deployment", f"shop-{name}"])
            pod.process.start()
            probes = "startupProbe", "livenessProbe", "readinessProbe"
            pod.process.wait_until(partial(pod.passes, *probes))
            if old := self.pods.get(name):
                old.stop()
            self.pods[name] = pod

    def _pod(self, owner):
        pod = Pod(owner["spec"]["template"], self.secret, self.pipeline.folder)
        self.callback(pod.stop)
        return pod


class Traffic(threading.Thread):
    """Sales with a coupon each, whether or not the declaration has that field yet."""

    def __init__(self, pipeline):
        super().__init__(daemon=True)
        self.pipeline, self.sent, self.done = pipeline, [], threading.Event()

    def run(self):
        while not self.done.wait(0.1):
            number = len(self.sent)
            sale = {"shop": f"s{number % 3}", "amount": number, "coupon": f"c{number % 2}"}
            sale |= {"event_id": str(uuid.uuid4()), "event_time": datetime.now(UTC)}
            self.pipeline.publish("sales", [sale], key="shop")
            self.sent.append(sale)


def test_the_chart_passes_lint_and_names_what_it_lacks(helm):
    for values in (REQUIRED, REQUIRED | SCALED):
        result = helm("lint", "--strict", values=values)
        assert (result.returncode, result.stderr) == (0, "")
    for name in REQUIRED:
        lacking = {key: value for key, value in REQUIRED.items() if key != name}
        assert f"Set {name}" in helm("template", values=lacking).stderr


def test_selectors_find_their_pods_and_scaled_workers_leave_the_count_to_keda(helm):
    objects = render(helm, SCALED)
    pods = {
        name: owner["spec"]["template"]["metadata"]["labels"].items()
        for (kind, name), owner in objects.items()
        if kind in ("Deployment", "Job")
    }
    selector = objects["Service", "shop-api"]["spec"]["selector"].items()
    assert [name for name, labels in pods.items() if selector <= labels] == ["shop-api"]
    for name in ("shop-processor", "shop-sink"):
        assert objects["ScaledObject", name]["spec"]["scaleTargetRef"] == {"name": name}
        assert "replicas" not in objects["Deployment", name]["spec"]


@pytest.mark.real_kafka
@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_the_scaling_query_gives_the_lag_once_however_many_replicas_report_it(
    helm, make_pipeline, tmp_path
):
    pipeline, objects = make_pipeline(), render(helm, SCALED)
    with Release(helm, pipeline) as release:
        release.roll_out("pre-install", FIRST)
        release.pods["processor"].stop()
        pipeline.publish("sales", [b"{}"] * 7)

        def lag():
            lines = release.pods["api"].get("/metrics").splitlines()
            found = dict(line.split() for line in lines if line.startswith("inorder_lag"))
            return sorted(found.values()) == ["0.0", "7.0"] and found

        metrics = eventually(lag)
    (endpoint,) = objects["PodMonitor", "shop"]["spec"]["podMetricsEndpoints"]
    labels = f'{{job="{endpoint["relabelings"][0]["replacement"]}",instance="%s",'
    series = [
        {"series": name.replace("{", labels % replica), "values": value}
        for name, value in metrics.items()
        for replica in "ab"
    ]
    checks = [
        {
            "expr": objects["ScaledObject", name]["spec"]["triggers"][0]["metadata"]["query"],
            "exp_samples": [{"labels": "{}", "value": value}],
        }
        for name, value in (("shop-processor", 7), ("shop-sink", 0))
    ]
    test = {"tests": [{"input_series": series, "promql_expr_test": checks}]}
    (tmp_path / "test.yml").write_text(json.dumps(test))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)


@pytest.mark.real_kafka
def test_a_rolling_change_of_declaration_and_its_rollback_lose_nothing(helm, make_pipeline):
    pipeline = make_pipeline()
    traffic, marks = Traffic(pipeline), []

    def applied():
        """How many sales there are now, once they are all in the history."""
        count = len(traffic.sent)
        stored = "SELECT count(*) FROM sales_history WHERE amount < %s"
        eventually(lambda: pipeline.value(stored, count) == count)
        return count

    with Release(helm, pipeline) as release:
        release.callback(traffic.done.set)
        release.roll_out("pre-install", FIRST)
        traffic.start()
        with pytest.raises(ProcessError):  # and the pods that are running go on
            release.roll_out("pre-upgrade", FIRST.replace("amount: int", "amount: bool"))
        eventually(applied)
        release.roll_out("pre-upgrade", SECOND, lambda: marks.append(len(traffic.sent) + 1))
        marks.append(applied())
        release.roll_out("pre-rollback", FIRST)
        applied()
        release.roll_out("pre-upgrade", SECOND)
        traffic.done.set()
        traffic.join()
        applied()

    sent = traffic.sent
    history = pipeline.query("SELECT coupon FROM sales_history ORDER BY amount")
    assert len(history) == len(sent)
    kept = slice(*marks)  # from the end of the hook until the rollback
    assert [row["coupon"] for row in history[kept]] == [s["coupon"] for s in sent[kept]] != []
    revenue = Counter()
    for sale in sent:
        revenue[sale["shop"]] += sale["amount"]
    with pipeline.connect() as connection:
        rows = lambda query: dict(connection.execute(query).fetchall())  # noqa: E731
        assert rows("SELECT shop, total FROM revenue") == revenue
        assert rows("SELECT shop, amount FROM last_sales") == {s["shop"]: s["amount"] for s in sent}
        assert rows("SELECT coupon, uses FROM coupons") == Counter(r["coupon"] for r in history)
    assert pipeline.value("SELECT count(*) FROM dead_letters") == 0
