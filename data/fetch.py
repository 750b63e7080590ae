"""Resolves a URL to a local file: from a data directory, the cache or the network."""

import hashlib
import logging
import os
import re
import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

lazy import pooch
lazy import requests
lazy from urllib3.exceptions import InvalidHeader
lazy from urllib3.util import Retry

from fitbrief.data.errors import FitbriefError, InputError, MachineError

RETRY_PAUSE = 0.5  # seconds; it doubles each time
TRANSIENT_STATUSES = {408, 425, 429}  # retried, as are all from 500 up
MAX_RETRY_DELAY = 60  # seconds, whatever a server's Retry-After asks for
MIN_BYTES_PER_SECOND = 1000  # averaged over each timeout interval
THREAD_NAME = "fitbrief-download"


class _TransientError(MachineError):
    """A failure that may be retried after `retry_delay` seconds."""

    def __init__(self, message: str, retry_delay: float = 0) -> None:
        super().__init__(message)
        self.retry_delay = min(retry_delay, MAX_RETRY_DELAY)


def redact_url(url: str) -> str:
    """Return `url` without its user, password, query and fragment, any of which may be a secret."""
    scheme, slashes, rest = url.partition("://") if "://" in url else ("", "", url)
    # An unescaped password may hold / ? or #, so a colon that starts no port also marks credentials.
    if re.match(r"[^/?#]*@", rest) or re.match(r"[^/?#\[]*:(?!\d*(?:/[^@]*(?:\?|$)|$))", rest):
        credentials = re.match(r"[^/?#]*@(?![^/?#]*@)|.*@", rest, re.DOTALL)
        rest = rest[credentials.end() :] if credentials else rest
    return scheme + slashes + re.split(r"[?#]", rest)[0]


def compute_checksum(path: Path) -> str:
    """Return the file's SHA-256 in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch_url(
    url: str, *, sha256: str | None = None, name: str | None = None, timeout: float = 30, retries: int = 3
) -> Path:
    """Return the path of a local copy of `url`.

    Parameters
    ----------
    url : str
        An http or https URL.
    sha256 : str, optional
        The expected checksum. With it the file is downloaded once; without it, on every call.
    name : str, optional
        The file's name in the cache and in `FITBRIEF_DATA`. By default, the last segment of the URL.
    timeout : float
        The seconds over which the transfer must average `MIN_BYTES_PER_SECOND`.
    retries : int
        The number of retries after a transient failure, with exponential backoff.
    """
    redacted_url = redact_url(url)
    if sha256 is not None:
        sha256 = sha256.lower().removeprefix("sha256:")
        if not re.fullmatch(r"[0-9a-f]{64}", sha256):
            raise InputError(f"The checksum of {redacted_url} must be a SHA-256: 64 hexadecimal digits.")
    if name is not None and Path(name).name != name:
        raise InputError(f'The name "{name}" must be a file name, without a folder.')
    # An address's own file name, such as data.csv, is too common to identify a local copy alone.
    allows_local_copy = bool(name or sha256)
    directory = os.environ.get("FITBRIEF_DATA") if allows_local_copy else None
    name = (
        name
        or re.sub(r"[^\w. -]", "_", unquote(redacted_url.rpartition("/")[2]))[-100:].strip(". ")
        or "data"
    )
    if directory and (local_path := Path(directory) / name).is_file():
        if sha256 and (actual := compute_checksum(local_path)) != sha256:
            raise InputError(
                f"{name} in FITBRIEF_DATA is not the expected file: its SHA-256 is {actual}, not {sha256}. "
                f"Replace it with {redacted_url}."
            )
        return local_path
    if not url.lower().startswith(("http://", "https://")):
        raise InputError(f"{redacted_url} is not an http or https address.")
    result = _download_to_cache(url, sha256, name, timeout)
    for attempt in range(retries):
        if isinstance(result, _TransientError):
            time.sleep(max(RETRY_PAUSE * 2**attempt, result.retry_delay))
            result = _download_to_cache(url, sha256, name, timeout)
    if isinstance(result, Path):
        return result
    if isinstance(result, MachineError) and allows_local_copy:
        raise MachineError(
            f"{result} Or save it as {name} in a folder, and set FITBRIEF_DATA to that folder."
        )
    raise result


def _download_to_cache(url: str, sha256: str | None, name: str, timeout: float) -> Path | FitbriefError:
    """Return the cached path, or an error. Raising it here would chain an exception that holds the full URL."""
    redacted_url = redact_url(url)
    cache = Path(os.environ.get("FITBRIEF_CACHE") or pooch.os_cache("fitbrief"))
    # Addresses that differ only in their query are different data.
    directory = (
        cache / (sha256 or hashlib.sha256((redacted_url + url.partition("?")[2]).encode()).hexdigest())[:16]
    )
    arrived = False

    def download_file(_: str, file: str, owner: object = None) -> None:
        nonlocal arrived
        _transfer_file(url, Path(file), timeout)
        arrived = True

    logger = pooch.get_logger()  # it would announce each download
    was_disabled, logger.disabled = logger.disabled, True
    try:
        urlsplit(url).port  # noqa: B018 (raises on a malformed address)
        if sha256 is None:
            directory.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=directory) as temporary_directory:
                download_file(redacted_url, str(Path(temporary_directory, name)))
                return Path(temporary_directory, name).replace(directory / name)
        return Path(pooch.retrieve(redacted_url, sha256, name, directory, downloader=download_file))
    except requests.HTTPError as error:
        assert error.response is not None
        status = error.response.status_code
        if status >= 500 or status in TRANSIENT_STATUSES:
            retry_delay = _parse_retry_after(error.response.headers.get("Retry-After", "0"))
            return _TransientError(
                f"The server of {redacted_url} failed with status {status}. Try later.", retry_delay
            )
        return InputError(
            f"The server refused {redacted_url} with status {status}. Check the address and access."
        )
    except ValueError:
        if not arrived:
            return InputError(f"{redacted_url} is not a valid address.")
        return InputError(
            f"The file at {redacted_url} does not have the SHA-256 {sha256}. "
            "If it was changed on purpose, update the checksum in the study."
        )
    except TimeoutError:
        return _TransientError(
            f"{redacted_url} sent little or nothing for {timeout:g} seconds. Try later, or raise the timeout."
        )
    except requests.RequestException as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return MachineError(
                f"The certificate of {redacted_url} could not be verified: it may have expired, or be for "
                "another name. If your organisation signs its own, set REQUESTS_CA_BUNDLE to its certificate file."
            )
        return _TransientError(
            f"{redacted_url} could not be downloaded: there is no network, or no answer. Try later."
        )
    except OSError as error:
        return MachineError(
            f"{name} could not be saved in the cache ({error.strerror or 'no access'}). "
            "Set FITBRIEF_CACHE to a folder with room."
        )
    finally:
        logger.disabled = was_disabled


def _transfer_file(url: str, path: Path, timeout: float) -> None:
    """Download in a thread while monitoring its rate, since a socket's timeout restarts with each byte."""
    for name in ("urllib3.connectionpool", "urllib3.connection"):
        logging.getLogger(name).addFilter(_is_from_other_thread)
    completion: Future[None] = Future()

    def download_file() -> None:
        try:
            completion.set_result(pooch.HTTPDownloader(timeout=2 * timeout)(url, file, None))
        except Exception as error:
            completion.set_exception(error)

    with path.open("wb") as file:  # closing it ends an abandoned thread, at its next write
        threading.Thread(target=download_file, name=THREAD_NAME, daemon=True).start()
        size = 0
        while not wait([completion], timeout).done:
            if file.tell() - size < MIN_BYTES_PER_SECOND * timeout:
                raise TimeoutError
            size = file.tell()
    completion.result()


def _is_from_other_thread(record: logging.LogRecord) -> bool:
    """Filter out the download thread's urllib3 records, which contain unredacted URLs."""
    return threading.current_thread().name != THREAD_NAME


def _parse_retry_after(retry_after: str) -> float:
    """Return the delay in seconds that a Retry-After header gives, or 0 if it is invalid."""
    try:
        return Retry().parse_retry_after(retry_after)
    except InvalidHeader, ValueError, OverflowError:
        return 0
