"""What a local Kafka broker and a local PostgreSQL have in common."""

from abc import ABC, abstractmethod

from inorder.stack.process import Process


class Server(ABC):
    """A server that keeps its address and its data through stops and crashes."""

    process: Process

    @abstractmethod
    def is_ready(self) -> bool:
        """Whether it answers clients now."""

    def start(self) -> None:
        """Start it unless it is running, and return once it answers clients."""
        self.process.start()
        self.process.wait_until(self.is_ready)

    def stop(self) -> None:
        """Shut it down cleanly."""
        self.process.stop()

    def kill(self) -> None:
        """Crash it, so that the next start has to recover."""
        self.process.kill()
