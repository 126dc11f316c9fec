"""Builds the client from the repository's own source files, which lie outside this folder."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Sources(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if not (root / "PKG-INFO").exists():  # an unpacked sdist has them already
            for folder in self.config["folders"]:
                build_data["force_include"][str(root.parent / folder)] = f"inorder/{folder}"
