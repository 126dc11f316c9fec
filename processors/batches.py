"""The ordered topic's format: a JSON header, then named Arrow streams."""

import json
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from inorder.schemas import InorderError

FORMAT = 2
"""A batch of format 1 differs only in having no `skipped`."""
EVENTS, REJECTS = "_events", "_rejects"

_MAGIC = b"inorder"
_PREFIX = struct.Struct(f">{len(_MAGIC)}sBI")  # magic, format, length of the header


@dataclass(frozen=True)
class Header:
    fingerprint: str
    """The declaration under which the records were read."""
    topic_id: str
    partition: int
    since: int
    """The position that the previous batch gave. A sink that is not there has missed something."""
    position: int
    """Every record of the source partition below this offset is in this batch or an earlier one."""
    watermark: int | None = None
    """Epoch microseconds before which only late events can follow."""
    repeats: int = 0
    skipped: int = 0
    lateness: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Batch:
    header: Header
    frames: Mapping[str, pl.DataFrame]
    """Any of `EVENTS`, `REJECTS` and, by table name, the events' partial aggregates."""


def encode_frames(frames: Mapping[str, pl.DataFrame]) -> dict[str, bytes]:
    oldest = pl.CompatLevel.oldest()  # plain Arrow strings, which carry no unused buffer along
    return {
        name: frame.write_ipc_stream(None, compression="lz4", compat_level=oldest).getvalue()
        for name, frame in frames.items()
    }


def encode(header: Header, frames: Mapping[str, bytes]) -> bytes:
    lengths = {name: len(frame) for name, frame in frames.items()}
    text = json.dumps({**vars(header), "frames": lengths}).encode()
    return b"".join([_PREFIX.pack(_MAGIC, FORMAT, len(text)), text, *frames.values()])


def decode(value: bytes | None) -> Batch | None:
    """None for a record that no processor wrote."""
    if not value or not value.startswith(_MAGIC) or len(value) < _PREFIX.size:
        return None
    _, version, length = _PREFIX.unpack_from(value)
    if version > FORMAT:
        raise InorderError(
            f"A processor writes batches of format {version} and this sink reads {FORMAT}; "
            "upgrade the sinks first."
        )
    at = _PREFIX.size + length
    header = json.loads(value[_PREFIX.size : at])
    frames = {}
    for name, length in header.pop("frames").items():
        frames[name] = pl.read_ipc_stream(value[at : at + length])
        at += length
    return Batch(Header(**header), frames)
