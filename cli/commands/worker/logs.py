"""A worker's log."""

import logging
import time

_QUIET_SECONDS = 10
_TELLING_CHARACTERS = 60


class _Repeats(logging.Filter):
    """During an outage, clients repeat one warning many times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING or record.exc_info:
            return True
        words, now = record.getMessage()[:_TELLING_CHARACTERS], time.monotonic()
        if now - self._shown.get(words, -_QUIET_SECONDS) < _QUIET_SECONDS:
            return False
        self._shown[words] = now
        return True


def log_to_stderr() -> None:
    formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    handler.addFilter(_Repeats())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("tidemem").setLevel(logging.INFO)
