"""A real Chromium, and a real JupyterLab on loopback."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser")
TIMEOUT_MS = 60_000

# Assertions have a time limit of their own, whose default of 5 s is too short on a busy machine.
expect.set_options(timeout=TIMEOUT_MS)


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no Chromium on PATH")
    with sync_playwright() as playwright:  # It turns background networking off.
        browser = playwright.chromium.launch(
            executable_path=program, chromium_sandbox=os.geteuid() != 0
        )
        yield browser
        browser.close()


@contextmanager
def jupyterlab(folder):
    """Gives the address of a notebook in `folder`, by its name."""
    home, token = folder / ".jupyter", secrets.token_hex()
    kinds = ("CONFIG_DIR", "DATA_DIR", "RUNTIME_DIR")
    environment = os.environ | {f"JUPYTER_{kind}": str(home / kind) for kind in kinds}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"]
    command += ["--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
    command += [
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    server = subprocess.Popen(command, cwd=folder, env=environment | {"JUPYTER_TOKEN": token})
    try:
        record = home / "RUNTIME_DIR" / f"jpserver-{server.pid}.json"
        while not (record.exists() and record.stat().st_size):
            assert server.poll() is None, "JupyterLab did not start"
            time.sleep(0.1)
        port = json.loads(record.read_text())["port"]
        yield lambda name: f"http://127.0.0.1:{port}/lab/tree/{name}?token={token}"
    finally:
        server.terminate()
        server.wait()
