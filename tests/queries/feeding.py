"""Declares a module's pipeline, and sends it events in the worst order."""

import importlib.util
import sys

from inorder.schemas import Stream, Table


def declared_in(path, monkeypatch):
    spec = importlib.util.spec_from_file_location(f"declared_{path.parent.name}", path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    spec.loader.exec_module(module)
    return [each for each in vars(module).values() if isinstance(each, Stream | Table)]


def send_shuffled(direct, rng, events, batches=3):
    """`events` has each stream's by its name. A fifth are sent twice."""
    lots = []
    for name, once in events.items():
        sent = once + rng.sample(once, len(once) // 5)
        rng.shuffle(sent)
        lots += [(name, sent[first::batches]) for first in range(batches)]
    rng.shuffle(lots)
    for name, lot in lots:
        direct.send(direct.streams[name], lot, partition=rng.randrange(3))
        direct.flush()
