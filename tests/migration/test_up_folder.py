"""Today's `inorder up` opens the folder that the released one left."""

import signal

import psutil
import psycopg
from dotenv import dotenv_values

from tests.support.pipeline import eventually
from tests.support.up import inorder, is_alive, reserve, running_up


def test_up_opens_the_folder_in_which_the_released_version_was_killed(tmp_path, released_path):
    env_file = tmp_path / ".inorder" / "env"
    with running_up(tmp_path, PYTHONPATH=str(released_path)) as up:
        settings = dotenv_values(env_file)

        def stored():
            with psycopg.connect(settings["INORDER_DATABASE"]) as connection:
                return connection.execute(
                    "SELECT status, (SELECT count(*) FROM inorder.reservations_history)"
                    " FROM inorder.reservations"
                ).fetchall()

        reserve(settings, "register", "2024-01-01T00:01:00Z")
        eventually(lambda: stored() == [("registered", 1)])
        reserve(settings, "cancel", "2024-01-01T00:03:00Z")
        descendants = psutil.Process(up.pid).children(recursive=True)
        up.send_signal(signal.SIGKILL)
        eventually(lambda: not any(map(is_alive, descendants)))

    with running_up(tmp_path) as up:
        assert dotenv_values(env_file).items() >= settings.items()
        reserve(settings, "register", "2024-01-01T00:02:00Z")
        inorder(tmp_path, "wait", "--timeout", "90").run()
        assert stored() == [("cancelled", 3)]
        descendants = psutil.Process(up.pid).children(recursive=True)
        up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0
        assert not any(map(is_alive, descendants))
        assert not env_file.exists()
