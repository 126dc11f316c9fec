"""Publish events, from threads or from asyncio."""

from inorder.producers.aio import AsyncProducer, Receipt
from inorder.producers.blocking import Producer
from inorder.producers.connection import DeliveryError
from inorder.producers.records import Outgoing

__all__ = ["AsyncProducer", "DeliveryError", "Outgoing", "Producer", "Receipt"]
