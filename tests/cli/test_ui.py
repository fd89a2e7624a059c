import argparse
import json
import re
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from lightning_rl.cli import ui
from lightning_rl.errors import InputError
from lightning_rl.tracking import RunLogger, TrackingConfig
from tests.support.processes import free_port, survivors


def test_the_ui_draws_a_runs_curve_on_loopback_and_leaves_no_process():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    logger = RunLogger(TrackingConfig(), "my first run")
    logger.start({"seed": 0})
    for step in range(5):
        logger.log_metrics({"eval/return_mean": step}, 1000 * step)
    logger.finish("FINISHED")
    port = free_port()
    server = psutil.Popen(
        [sys.executable, "-m", "lightning_rl", "ui", "--port", str(port), "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
        family = server.children(recursive=True)
        sockets = [end for process in family for end in process.net_connections()]
        assert {end.laddr.ip for end in sockets if end.status == "LISTEN"} == {"127.0.0.1"}
        with sync_playwright() as playwright:
            flags = ["--disable-background-networking", "--disable-quic", "--disable-gpu"]
            page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
            page.route(re.compile(r"https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
            page.set_default_timeout(120_000)
            page.goto(url)
            page.get_by_role("link", name="my first run").first.click()
            page.get_by_role("tab", name="Model metrics").click()
            page.locator(".scatterlayer .js-line").first.wait_for(state="attached")
            config = f"http://127.0.0.1:{port}/get-artifact?path=config.yaml&run_uuid="
            assert page.request.get(config + logger.run_id).text() == "seed: 0\n"
    finally:
        server.send_signal(signal.SIGTERM)
        output = server.communicate(timeout=60)[0]
    assert json.loads(output)["url"] == url
    assert not survivors(family)


def test_a_port_in_use_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        args = argparse.Namespace(uri=f"sqlite:///{tmp_path}/x.db", port=taken.getsockname()[1])
        with pytest.raises(InputError, match="not free"):
            ui.run(args)
