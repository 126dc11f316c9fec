"""`inorder demo`."""

import os
import re
import signal
import subprocess
import sys

from tests.support.pipeline import eventually

INORDER = [sys.executable, "-P", "-m", "inorder.cli"]


def test_the_demo_checks_itself_and_status_finds_its_stack(tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("INORDER_")}
    options, log = {"cwd": tmp_path, "env": env, "text": True}, tmp_path / "log"
    with log.open("w") as output:
        command = [*INORDER, "demo", "--events", "5000", "--keep"]
        demo = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        eventually(lambda: demo.poll() is not None or "The dashboard is at" in log.read_text(), 200)
        said = log.read_text()
        assert "Every row is right" in said, said
        assert "In arrival order, 0 would" not in said
        assert re.search(r"held +expired .*\n.* expired +paid .* a repair", said)
        status = subprocess.run([*INORDER, "status"], capture_output=True, **options)
        assert "seats: running" in status.stdout, status
    finally:
        demo.send_signal(signal.SIGTERM)
        demo.wait(60)
    assert not (tmp_path / ".inorder" / "env").exists()


def test_the_demo_fails_on_a_wrong_row(pipeline):
    pipeline.query("INSERT INTO friend_call_counts_summary VALUES ('friend-1', 1, 1)")
    with pipeline.running():
        demo = pipeline.cli("demo", "--external", "--events", 500)
    assert demo.returncode == 1
    assert "1 rows are wrong" in demo.stderr
