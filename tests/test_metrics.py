"""`--metrics`, as a real Prometheus and its promtool see it."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import urllib.parse
import urllib.request

import pytest
from bounding import wait_until
from harness import MEMHOOK, MIB, PROGRAMS, ROOT, TESTS, call, line_of, memhook, preloaded

MONITORING = ROOT / "examples/monitoring"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}


def fetch(url):
    with DIRECT.open(url, timeout=120) as response:
        return response.read().decode()


class Served:
    """A `memhook` command that serves on a port of the kernel's choice."""

    def __init__(self, command, *words, **options):
        words = [str(it) for it in (MEMHOOK, command, "--metrics", 0, *words)]
        self.process = subprocess.Popen(words, stderr=subprocess.PIPE, **PIPES, **options)
        self.address = re.search(r"http://(\S+)/metrics", self.process.stderr.readline())[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate()

    def text(self, client="waiting"):
        return fetch(f"http://{self.address}/metrics?{client}")

    def value(self, name, client="waiting", **labels):
        lines = re.findall(rf"^memhook_{name}(\{{.*\}})? (\S+)$", self.text(client), re.M)
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        found = [float(value) for has, value in lines if all(it in has for it in wanted)]
        return found[0] if len(found) == 1 else None


def tell(job, *commands):
    for command in commands:
        job.stdin.write(command + "\n")
        assert job.stdout.readline() == "ready\n"


@pytest.fixture
def served(cuda_program, simgpu, tmp_path):
    variables = os.environ | simgpu.env | {"RANK": "3"}
    words = ["-q", "--keep", "512KiB", "--", cuda_program("watch_steps.c")]
    with Served("run", *words, cwd=tmp_path, env=variables) as served:
        assert served.process.stdout.readline() == "ready\n"
        yield served


def test_a_spike_between_two_scrapes_is_exact_for_each_client(served):
    def level_comes_to(wanted_bytes):
        wait_until(lambda: served.value("live_bytes", layer="driver") == wanted_bytes)

    def peak(client):
        return served.value("scrape_peak_bytes", client, layer="driver")

    tell(served.process, f"gpu {900 * MIB}", "gpu-free 0", "gpu 1000")
    level_comes_to(1000)
    assert [peak("one"), peak("one"), peak("other")] == [900 * MIB, 1000, 900 * MIB]
    # With so many events around it that the spike's own are given up.
    tell(served.process, f"gpu {50 * MIB}", "gpu-free 0", "churn 100000", "gpu 24")
    level_comes_to(1024)
    assert [peak("one"), peak("one"), peak("other")] == [50 * MIB + 1000, 1024, 50 * MIB + 1000]
    assert served.value("rank_peak_bytes", layer="driver", rank=3) == 900 * MIB
    assert served.value("allocation_failures_total", layer="driver") == 0
    tell(served.process, f"gpu {99_000 * MIB}")
    wait_until(lambda: served.value("allocation_failures_total", layer="driver") == 1)


def test_it_binds_to_loopback_and_silent_clients_block_nothing(served):
    host, port = served.address.split(":")
    assert host == "127.0.0.1"
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(socket.create_connection((host, port))).send(b"GET /metr")
        tell(served.process, "gpu 4096")
        wait_until(lambda: served.value("live_bytes", layer="driver") == 4096)
    taken = memhook("run", "--metrics", port, "--", "echo", "ran", status=2)
    assert "cannot serve metrics on" in taken.stderr and taken.stdout == ""
    assert "9464" in memhook("run", "--metrics", "99999", "--", "true", status=2).stderr


def test_watch_serves_a_bare_preload(cuda_program, simgpu, tmp_path):
    variables = os.environ | simgpu.env | preloaded(tmp_path)
    with subprocess.Popen([cuda_program("watch_steps.c")], env=variables, **PIPES) as job:
        job.stdout.readline()
        with Served("watch", tmp_path, "--interval", "50ms") as served:
            tell(job, "gpu 12345")
            wait_until(lambda: served.value("peak_bytes", layer="driver") == 12345)


def test_the_example_alerts_fire_for_the_sick_alone():
    call(["promtool", "test", "rules", TESTS / "data/alert_cases.yml"])


@contextlib.contextmanager
def prometheus(folder, target):
    """Gives a function that asks it."""
    scrape = {"job_name": "job", "static_configs": [{"targets": [target]}]}
    configuration = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}
    (folder / "prometheus.yml").write_text(json.dumps(configuration))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    flags += ["--web.listen-address=127.0.0.1:0"]
    with open(folder / "said", "w") as said:
        server = subprocess.Popen(["prometheus", *flags], cwd=folder, stderr=said)
    try:
        wait_until(lambda: "Server is ready" in (folder / "said").read_text())
        address = re.search(r'"Listening on" address=(\S+)', (folder / "said").read_text())[1]
        url = f"http://{address}/api/v1/query?query="
        yield lambda it: json.loads(fetch(url + urllib.parse.quote(it)))["data"]["result"]
    finally:
        server.terminate()
        server.wait()


def test_prometheus_scrapes_a_training_job_and_fills_the_dashboard(simgpu, tmp_path):
    script = tmp_path / 'a "quoted\\ name.py'
    script.write_text((PROGRAMS / "long_training.py").read_text() + "input()\n")
    words = ["-q", "--no-host", "--", sys.executable, script, 1500]
    variables = os.environ | simgpu.env | {"RANK": "0"}
    with (
        Served("run", *words, cwd=tmp_path, env=variables) as served,
        prometheus(tmp_path, served.address) as ask,
    ):
        wait_until(lambda: ask('memhook_step{rank="0"} == 1500'))
        wait_until(lambda: ask(f"memhook_finding_bytes >= {1499 * 32 * 256 * 4}"))
        call(["promtool", "check", "metrics"], input=served.text())
        (finding,) = ask("memhook_finding_bytes")
        assert finding["metric"]["line"] == line_of(script, "history.append")
        weight_bytes = 4 * (2 * 256 * 512 + 512 + 256)
        assert ask(f'memhook_role_live_bytes{{role="weights"}} == {weight_bytes}')
        of_roles = 'sum(memhook_role_peak_bytes{device="cuda:0"})'
        assert ask(f'{of_roles} == sum(memhook_peak_bytes{{device="cuda:0", layer="torch"}})')
        for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
            for target in panel["targets"]:
                query = target["expr"].replace("$instance", ".*")
                assert ask(query.replace("$__rate_interval", "1m")), query
        names = set(re.findall(r"memhook_\w+", (MONITORING / "alerts.yml").read_text()))
        assert [name for name in names if not ask(name)] == []
