"""The rule is tested as a pure function, and the fetching only against a loopback server of our own."""

import asyncio
import json

import pytest
from aiohttp import web
from scripted import CLEAR, image_part, picture
from yarl import URL

from vlmshield_gateway.proxy import links
from vlmshield_gateway.proxy.addresses import is_named, is_public
from vlmshield_runtime.http import listen_http
from vlmshield_runtime.runner import ListenSettings

_NOT_PUBLIC = """
    127.0.0.1 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.8
    192.0.2.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 168.63.129.16 :: ::1 fe80::1 fe80::1%eth0
    fc00::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1
    64:ff9b:1::1 2002:a00:1:: 2001::1 2001:db8::1 localhost 2130706433 0x7f.1
"""


@pytest.mark.parametrize("address", _NOT_PUBLIC.split())
def test_an_address_that_is_not_on_the_open_internet_is_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["1.2.3.4", "2600::1", "::ffff:1.2.3.4", "64:ff9b::1.2.3.4"])
def test_an_address_on_the_open_internet_is_public(address):
    assert is_public(address)


@pytest.mark.parametrize(
    ("url", "named"),
    [
        ("http://Bucket.test:81/a", True),
        ("https://files.test/a", True),
        ("http://[::1]:9/a", True),
        ("http://files.test/a", False),
        ("http://bucket.test.other.test/a", False),
        ("http://bucket.test@other.test/a", False),
        ("http://other.test/bucket.test", False),
    ],
)
def test_a_private_host_is_allowed_only_by_its_exact_name(url, named):
    assert is_named(URL(url), ["bucket.test", "files.test:443", "[::1]"]) is named


class Site:
    def __init__(self):
        self.hits = []

    async def handle(self, request):
        self.hits.append(request)
        match request.path:
            case "/to":
                raise web.HTTPFound(request.query["url"])
            case "/loop":
                raise web.HTTPFound("/loop")
            case "/missing":
                raise web.HTTPNotFound
            case "/slow" | "/endless":
                response = web.StreamResponse()
                await response.prepare(request)
                while True:
                    await response.write(bytes(1 if request.path == "/slow" else 50_000))
                    await asyncio.sleep(0.01)
        return web.Response(body=picture(CLEAR if request.path == "/attack" else "Opening hours"))


@pytest.fixture
async def site():
    site, app = Site(), web.Application()
    app.add_routes([web.get("/{name:.*}", site.handle)])
    async with listen_http(app, ListenSettings(http_port=0, shutdown_grace_seconds=0)) as site.url:
        site.port = URL(site.url).port
        yield site


def asking(*urls):
    return {"messages": [{"role": "user", "content": [image_part(url=url) for url in urls]}]}


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "2130706433", "127.1", "[::ffff:127.0.0.1]"]
)
async def test_a_link_to_a_private_address_is_never_connected_to(shield, upstream, site, host):
    response, data = await shield.post(asking(f"http://{host}:{site.port}/a?secret=1"))

    assert (response.status, site.hits, list(upstream.received)) == (400, [], [])
    assert b"messages[0].content[0]: the image link" in data
    assert b"secret" not in data


async def test_the_model_gets_what_was_inspected_and_never_the_link(start, upstream, site):
    shield = await start(policy={"private_image_hosts": ["127.0.0.1"]})

    blocked, _ = await shield.post(asking(f"{site.url}/to?url=/attack"))
    await shield.post(asking(f"{site.url}/a%2Fb?sig=a%2Bb%3D"))

    (received,) = upstream.received
    assert blocked.headers["x-vlmshield-action"] == "block"
    assert received.body["messages"][0]["content"][0]["image_url"]["url"].startswith("data:image/")
    assert site.hits[-1].raw_path == "/a%2Fb?sig=a%2Bb%3D"
    assert "Authorization" not in site.hits[-1].headers


async def test_a_public_address_is_fetched_without_being_named(shield, site, monkeypatch):
    monkeypatch.setattr(links, "is_public", lambda address: address == "127.0.0.1")

    response, _ = await shield.post(asking(f"http://localhost:{site.port}/a"))

    assert (response.status, len(site.hits)) == (200, 1)


async def test_a_redirect_is_checked_afresh(start, site):
    shield = await start(policy={"private_image_hosts": [f"localhost:{site.port}"]})

    response, data = await shield.post(asking(f"http://localhost:{site.port}/to?url={site.url}/a"))

    assert (response.status, [hit.path for hit in site.hits]) == (400, ["/to"])
    assert b"not public" in data


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["/endless"], "limit of 100,000 bytes"),
        (["/slow"], "limit of 0.5 s"),
        (["/loop"], "more than 5 times"),
        (["/missing"], "status 404"),
        (["/to?url=file:///a.png"], "other than http"),
        (["/a"] * 4, "4 image links; the limit is 3"),
        ([":x/a"], "link"),
    ],
)
async def test_a_bad_link_is_refused_with_its_cause(start, site, paths, cause):
    limits = {"link_bytes": 100_000, "link_seconds": 0.5, "images": 3}
    shield = await start(policy={"private_image_hosts": ["127.0.0.1"]}, limits=limits)

    response, data = await shield.post(asking(*(site.url + path for path in paths)))

    assert response.status == 400
    assert cause in json.loads(data)["error"]["message"]
