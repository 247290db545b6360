"""Reading files from web servers, which differ in their answers, without ever showing a token.

It imports fsspec and aiohttp, so it is itself imported only where it is needed.
"""

import hashlib
import re
import string
from collections.abc import Awaitable
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import yarl
from fsspec.asyn import sync_wrapper
from fsspec.implementations.http import HTTPFileSystem

from volmorph.storage.files.retry import is_transient

T = TypeVar("T")

_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|!--|html|head|body|meta|title)", re.I
)


class AnswerError(OSError):
    """A server's answer that is not the file."""

    status: int
    page: str | None = None
    """A digest of the HTML page that came in place of the file, under the status 200."""


class WebFileSystem(HTTPFileSystem):  # type: ignore[misc]
    """An HTTP file system that adds the credentials to each request, so no path, log or error holds them."""

    def __init__(self, user: str = "", query: str = "", **options: Any) -> None:
        super().__init__(**options)
        self._user, self._query = user, quote(query, safe=string.punctuation)

    def encode_url(self, url: str) -> yarl.URL:
        address = yarl.URL(
            url.replace("://", f"://{self._user}@", 1) if self._user else url, encoded=self.encoded
        )
        # A signature holds for the query as it was given, and yarl would escape it in its own way.
        return yarl.URL(f"{address}?{self._query}", encoded=True) if self._query else address

    async def _cat_file(self, url: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        return await self._discreetly(self._fetch(url, start, end))

    async def _ls_real(self, url: str, detail: bool = True, **options: Any) -> Any:
        return await self._discreetly(super()._ls_real(url, detail, **options))

    async def _exists(self, path: str, **_: Any) -> bool:
        try:
            await self._cat_file(path)
        except FileNotFoundError:
            return False
        return True

    cat_file, exists = sync_wrapper(_cat_file), sync_wrapper(_exists)

    async def _fetch(self, url: str, start: int | None, end: int | None) -> bytes:
        """Ask with GET alone, as not every server knows HEAD. A negative `start` counts from the end."""
        headers = dict(self.kwargs.get("headers") or {})
        if start is not None:
            last = "" if end is None else end - 1
            headers["Range"] = f"bytes={start}" if start < 0 else f"bytes={start}-{last}"
        session = await self.set_session()
        async with session.get(self.encode_url(url), **{**self.kwargs, "headers": headers}) as response:
            body: bytes = await response.read()
        self._raise_not_found_for_status(response, url)
        if _PAGE.match(body):
            error = AnswerError("the server sent a web page in place of the file")
            # A page may repeat the path that was asked for.
            path = urlsplit(url).path.encode()
            error.status, error.page = response.status, hashlib.sha256(body.replace(path, b"")).hexdigest()
            raise error
        # A server is free to ignore a range, and to send the whole file.
        return body if response.status == HTTPStatus.PARTIAL_CONTENT else body[start:end]

    def _raise_not_found_for_status(self, response: Any, url: str) -> None:
        if response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            raise FileNotFoundError(url)
        if response.status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            error = AnswerError(f"the server answered {response.status} {response.reason or ''}".strip())
            error.status = response.status
            raise error

    async def _discreetly(self, request: Awaitable[T]) -> T:
        try:
            return await request
        except (FileNotFoundError, AnswerError, MemoryError):
            raise
        except Exception as error:  # aiohttp's errors hold the whole URL, and that of any redirection
            text = re.sub(r"(?<=://)[^/\s]*@|\?\S+", "", str(error))
            kind = ConnectionError if is_transient(error) else OSError
            fault = kind(f"{type(error).__name__}: {text}".removesuffix(": "))
        raise fault  # outside the handler, so that it keeps no link to aiohttp's error
