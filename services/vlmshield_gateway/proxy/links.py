"""Fetching image links ourselves, so that the model sees only what was inspected."""

import asyncio
import re
import socket
from collections.abc import Collection, Mapping

import aiohttp
from yarl import URL

from vlmshield.chat import data_uri
from vlmshield.errors import InvalidInputError
from vlmshield.v1.shield_pb2 import Image
from vlmshield_gateway.limits import within
from vlmshield_gateway.proxy.addresses import is_named, is_public
from vlmshield_gateway.settings import Limits
from vlmshield_runtime.completions import Json
from vlmshield_runtime.memory import Grow
from vlmshield_runtime.tasks import all_or_none

_LINK = re.compile("https?://", re.IGNORECASE)
_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
# A compressed body could expand past the limit before it is counted.
_HEADERS = {"Accept": "image/*", "Accept-Encoding": "identity", "User-Agent": "vlmshield"}
_NOT_PUBLIC = "leads to an address that is not public; `private_image_hosts` can allow its host"


def _public_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Check the very address that is about to be connected to, whatever its name resolved to before."""
    family, kind, protocol, _, place = address
    if not is_public(str(place[0])):
        raise PermissionError(_NOT_PUBLIC)
    return socket.socket(family, kind, protocol)


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        headers=_HEADERS,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )


class LinkFetcher:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._public = _session(aiohttp.TCPConnector(limit=0, socket_factory=_public_socket))
        self._named = _session(aiohttp.TCPConnector(limit=0))

    async def aclose(self) -> None:
        await self._public.close()
        await self._named.close()

    async def inline(
        self, images: Mapping[str, Json], private_hosts: Collection[str], grow: Grow
    ) -> None:
        """Replace each link among some `image_url` objects, given by their places, with a data URI."""
        links = [where for where, image in images.items() if _LINK.match(image["url"])]
        within(len(links), self._limits.images, "image links")
        total_bytes = 0

        def count(more_bytes: int) -> None:
            nonlocal total_bytes
            total_bytes += more_bytes
            within(total_bytes, self._limits.request_bytes, "bytes or more of linked images")
            grow(more_bytes)

        async def inline_one(where: str) -> None:
            try:
                async with asyncio.timeout(self._limits.link_seconds):
                    image = await self._fetch(images[where]["url"], private_hosts, count)
            except TimeoutError:
                problem = f"took more than the limit of {self._limits.link_seconds:g} s"
            except _LinkError as error:
                problem = str(error)
            except aiohttp.ClientError as error:  # Its text would quote the link.
                refused = _NOT_PUBLIC in str(error.__cause__)
                problem = _NOT_PUBLIC if refused else f"failed ({type(error).__name__})"
            except ValueError:
                problem = "is not a valid URL"
            else:
                images[where]["url"] = data_uri(image)
                return
            raise InvalidInputError(f"{where}: the image link {problem}")

        await all_or_none(map(inline_one, links))

    async def _fetch(self, link: str, private_hosts: Collection[str], count: Grow) -> Image:
        url = URL(link, encoded=bool(re.fullmatch("[!-~]+", link)))  # Requoting breaks a signature.
        for _ in range(_MAX_REDIRECTS + 1):
            if url.scheme not in ("http", "https"):
                raise _LinkError("redirects to something other than http or https")
            session = self._named if is_named(url, private_hosts) else self._public
            async with session.get(url, allow_redirects=False) as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    return await self._read(response, count)
                url = url.join(URL(response.headers["Location"], encoded=True))
        raise _LinkError(f"redirects more than {_MAX_REDIRECTS} times")

    async def _read(self, response: aiohttp.ClientResponse, count: Grow) -> Image:
        if response.status != 200:
            raise _LinkError(f"answered with HTTP status {response.status}")
        data, limit = bytearray(), self._limits.link_bytes
        async for piece in response.content.iter_any():
            data += piece
            if max(len(data), response.content_length or 0) > limit:
                raise _LinkError(f"has more than the limit of {limit:,} bytes")
            count(len(piece))
        return Image(data=bytes(data), media_type=response.content_type)


class _LinkError(Exception):
    """Says what is wrong, after the words "the image link"."""
