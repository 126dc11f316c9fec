"""Gives each stream the decoder for its format."""

from typing import Any

from inorder.processors.decode import Decoder
from inorder.processors.opening import Unframer
from inorder.schemas import InorderError, Settings, Stream


def decoder_for(stream: Stream[Any], settings: Settings) -> Decoder:
    return Decoder(stream, unframer_for(stream, settings))


def unframer_for(stream: Stream[Any], settings: Settings) -> Unframer | None:
    """None for a stream of plain JSON."""
    if stream.encoding is None:
        return None
    if not settings.schema_registry:
        raise InorderError(f"{stream.name} needs a Schema Registry; set INORDER_SCHEMA_REGISTRY.")
    try:
        from inorder.processors.registry import RegistryUnframer
    except ImportError as error:
        raise InorderError(
            f"{stream.name} needs the `registry` extra ({error}); install inorder[registry]."
        ) from None
    return RegistryUnframer(stream, settings)
