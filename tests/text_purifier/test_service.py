import shutil

import pytest

from vlmshield.errors import DeadlineError, SetupError
from vlmshield.v1.text_purifier_pb2 import FindGibberishRequest, NormalizeRequest
from vlmshield_runtime.workers import Workers
from vlmshield_text_purifier import english, rpc, spans
from vlmshield_text_purifier.normalize import find_edits
from vlmshield_text_purifier.purifier import TextPurifier
from vlmshield_text_purifier.settings import TextPurifierSettings

LONG = "It is a fine day for fresh br\u200bead. " * 2000


class CountingWorkers(Workers):
    trips = 0

    async def run(self, work, *, job_ms):
        self.trips += 1
        return await super().run(work, job_ms=job_ms)


@pytest.fixture
async def service():
    return await rpc.start(TextPurifierSettings(), Workers(1), None)


@pytest.mark.parametrize("texts", [[], ["Hello.", "", "fr3sh bread"], ["fr3sh", LONG, "", "Hi."]])
async def test_each_text_gets_its_own_edits_in_order(service, texts):
    response = await service.invoke("Normalize", "acme", NormalizeRequest(texts=texts), None)

    assert [list(found.edits) for found in response.texts] == [find_edits(text) for text in texts]


async def test_gibberish_is_found_through_the_service(service):
    request = FindGibberishRequest(texts=["Hello.", "Hello" + " !" * 20])

    response = await service.invoke("FindGibberish", "acme", request, None)

    assert [len(found.edits) for found in response.texts] == [0, 1]


@pytest.mark.parametrize(
    ("texts", "trips"),
    [
        (["Hello."], 0),
        ([f"Hello.{number}" for number in range(100)], 1),
        ([LONG], len(list(spans.slices(LONG)))),
    ],
)
async def test_short_requests_run_inline_and_long_ones_in_slices(texts, trips):
    workers = CountingWorkers(1)

    await TextPurifier(workers).normalize("acme", NormalizeRequest(texts=texts))

    assert workers.trips == trips


async def test_a_long_text_stops_at_its_deadline(service):
    with pytest.raises(DeadlineError):
        await service.invoke("Normalize", "acme", NormalizeRequest(texts=[LONG]), 0)


async def test_a_damaged_word_list_stops_the_start(monkeypatch, tmp_path):
    shutil.copytree(english.FITTED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "words.txt").write_text("the")
    monkeypatch.setattr(english, "FITTED", tmp_path)

    with pytest.raises(SetupError, match=r"words\.txt"):
        await rpc.start(TextPurifierSettings(), Workers(1), None)
