"""Tokens for Kafka from a function of the user's, as Amazon MSK's IAM needs."""

import gc
import logging
import pkgutil
import sys
import threading
import time
from pathlib import Path
from typing import Any

from inorder.schemas.errors import InorderError

RETRY_S = 5

_ONE_AT_A_TIME = threading.Lock()

log = logging.getLogger("inorder.kafka")


class Tokens:
    """One client's `oauth_cb`. After one that raises, confluent-kafka would never ask again."""

    def __init__(self, name: str) -> None:
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)  # a console script does not look there by itself
        try:
            self._name, self._callback = name, pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise InorderError(
                f"INORDER_OAUTH_CALLBACK={name} cannot be imported ({error}); "
                "write it as module:function."
            ) from None
        self._token: str | None = None
        self.failure = ""
        """Why there has not been any token."""

    @property
    def properties(self) -> dict[str, Any]:
        return {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER", "oauth_cb": self}

    def __call__(self, config: str | None) -> tuple[Any, ...]:
        """Runs on a thread of librdkafka's, which aborts if a client is collected there."""
        with _ONE_AT_A_TIME:
            was_collecting = gc.isenabled()
            gc.disable()
            try:
                return self._fetch(config)
            finally:
                if was_collecting:
                    gc.enable()

    def _fetch(self, config: str | None) -> tuple[Any, ...]:
        try:
            token, expires_at, *rest = self._callback(config)
            expires_at, self._token = float(expires_at), str(token)
        except Exception as error:
            failure = (
                f"The OAuth callback {self._name} must return a token and its expiry in epoch "
                f"seconds, but gave {error!r}."
            )
            if self._token:
                log.warning("%s", failure)
            else:
                self.failure = failure
            return self._token or "none", time.time() + RETRY_S
        return self._token, expires_at, *rest
