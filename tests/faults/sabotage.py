"""`inorder` with one safeguard broken, to show that the runner notices: sabotage.py NAME sink."""

import os
import sys
from dataclasses import replace


def duplicate_gate():
    """Every event counts as new, whatever the history says."""
    from inorder.sinks import history

    admit = history.admit

    def admit_all(db, stream, gate, events, **options):
        return replace(admit(db, stream, gate, events, **options), new=events)

    history.admit = admit_all


def commit_order():
    """Offsets are committed before the rows that they stand for."""
    from inorder.sinks import progress

    set_positions = progress.set_positions

    def set_and_commit(db, stream, moved):
        set_positions(db, stream, moved)
        db.execute(f'COMMIT; BEGIN; SET LOCAL search_path = "{db.namespace}"')

    progress.set_positions = set_and_commit


def repair():
    """A key that gets a late event is not folded again from its history."""
    from inorder.sinks.engines.fold import FoldEngine

    FoldEngine._overtaken = lambda engine, firsts, before: firsts.clear()


SABOTAGES = {sabotage.__name__: sabotage for sabotage in (duplicate_gate, commit_order, repair)}

if __name__ == "__main__":
    from inorder.cli.main import main

    os.environ["POLARS_MAX_THREADS"] = "1"
    SABOTAGES[sys.argv.pop(1)]()
    main()
