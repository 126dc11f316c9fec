"""Install conda-forge packages: `python -m inorder.stack.conda PREFIX DOWNLOADS SPEC...`.

This is a process of its own so that an install can be interrupted, and so that the solver's
threads and memory do not stay with a long-lived caller.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, downloads: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    sys.tracebacklimit = 0  # The user is shown the end of this output.
    os.umask(0o022)  # Under root, PostgreSQL's programs are run by another user.
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    os._exit(0)  # The installer's native threads may still call into an interpreter that is ending.
