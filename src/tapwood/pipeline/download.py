"""Fetch a file over HTTP, trying again until it is whole."""

import http.client
import logging
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path

from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)

PAUSES = (1, 5, 20, 60)
"""Seconds before each further try."""
_TIMEOUT, _CHUNK = 60, 1 << 20
_PASSING_REFUSALS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class _TransferError(Exception):
    """A failure that another try may not meet."""


def download(url: str, path: Path, is_whole: Callable[[Path], bool]) -> None:
    for pause in (*PAUSES, None):
        try:
            with path.open("wb") as file:
                file.writelines(_chunks(url))
            if is_whole(path):
                return
            problem = "the file is cut short or damaged"
        except _TransferError as error:
            problem = str(error)
        if pause is not None:
            log.warning("%s: %s; trying again in %d s", url, problem, pause)
            time.sleep(pause)
    raise TapwoodError(
        f"{url}: {problem}, in each of {len(PAUSES) + 1} tries; set giab_url to a mirror, or give truth and confident "
        "files in the sample sheet"
    )


def _chunks(url: str) -> Iterator[bytes]:
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT) as response:
            size = 0
            while chunk := response.read(_CHUNK):
                size += len(chunk)
                yield chunk
            if size != int(promised := response.headers.get("Content-Length", size)):
                raise _TransferError(f"{size} of {promised} bytes arrived")
    except urllib.error.HTTPError as error:
        error.close()
        if error.code < HTTPStatus.INTERNAL_SERVER_ERROR and error.code not in _PASSING_REFUSALS:
            raise TapwoodError(f"{url}: {error}; check giab_url, or give truth and confident files") from error
        raise _TransferError(error) from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise _TransferError(getattr(error, "reason", error)) from error
