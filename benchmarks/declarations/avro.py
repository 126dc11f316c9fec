"""The bundled streams, in Avro."""

from dataclasses import replace

from inorder.schemas import Avro, bundled

reservations = replace(bundled.reservations, format=Avro())
friend_calls = replace(bundled.friend_calls, format=Avro())
