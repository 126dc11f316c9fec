"""Gives each stream the decoder for its format."""

from typing import Any

from inorder.processors.decode import Decoder
from inorder.schemas import InorderError, Settings, Stream


def decoder_for(stream: Stream[Any], settings: Settings) -> Decoder:
    if stream.encoding is None:
        return Decoder(stream)
    if not settings.schema_registry:
        raise InorderError(f"{stream.name} needs a Schema Registry; set INORDER_SCHEMA_REGISTRY.")
    try:
        from inorder.processors.registry import RegistryUnframer
    except ImportError as error:
        raise InorderError(
            f"{stream.name} needs the `registry` extra ({error}); install inorder[registry]."
        ) from None
    return Decoder(stream, RegistryUnframer(stream, settings))
