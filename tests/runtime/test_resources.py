import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vlmshield import OverloadedError, SetupError
from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_runtime.cache import MessageCache
from vlmshield_runtime.edits import SpanTracer, apply_edits
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.models import HubSource, Model, ModelStore, describe_file
from vlmshield_runtime.workers import Workers


async def test_small_jobs_go_first_and_cancelled_ones_never_run():
    workers, gate, order = Workers(1), threading.Event(), []
    busy = asyncio.create_task(workers.run(gate.wait, job_ms=0))
    jobs = {
        ms: asyncio.create_task(workers.run(lambda ms=ms: order.append(ms), job_ms=ms))
        for ms in (900, 50, 1)
    }
    await asyncio.sleep(0)
    jobs.pop(50).cancel()
    busy.cancel()
    gate.set()

    await asyncio.gather(*jobs.values())

    assert order == [1, 900]


async def test_decoding_waits_for_memory_and_bodies_are_refused():
    budget, entered = MemoryBudget(100), asyncio.Event()

    async def decode():
        async with budget.reserve(500):
            entered.set()

    with budget.admit(40):
        async with budget.reserve(30):
            waiting = asyncio.create_task(decode())
            await asyncio.sleep(0)
            assert not entered.is_set()
            with pytest.raises(OverloadedError), budget.admit(20):
                pass
        await asyncio.wait_for(waiting, 5)


def test_the_cache_is_bounded_in_bytes():
    cache = MessageCache(Edit, 3_000)
    for key in (b"a", b"b", b"c"):
        cache.put(key, Edit(replacement="x" * 1_000))
    cache.put(b"huge", Edit(replacement="x" * 5_000))

    assert [key for key in (b"a", b"b", b"c", b"huge") if cache.get(key)] == [b"b", b"c"]


@settings(derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.text("ab", max_size=3),
            st.text("c", min_size=1, max_size=3),
            st.text("XY", max_size=4),
        ),
        max_size=5,
    ),
    st.data(),
)
def test_a_traced_span_covers_what_it_came_from(pieces, data):
    text, edits, origins = "", [], []
    for kept, cut, replacement in pieces:
        origins += [(index, index + 1) for index in range(len(text), len(text + kept))]
        edits.append(
            Edit(start=len(text + kept), end=len(text + kept + cut), replacement=replacement)
        )
        origins += [(edits[-1].start, edits[-1].end)] * len(replacement)
        text += kept + cut
    origins.append((len(text), len(text) + 1))
    start = data.draw(st.integers(0, len(origins) - 1))
    end = data.draw(st.integers(start + 1, len(origins)))

    assert len(apply_edits(text + ".", edits)) == len(origins)
    assert SpanTracer(edits).trace(start, end) == (origins[start][0], origins[end - 1][1])


@pytest.mark.parametrize(
    ("content", "fault"),
    [(None, "is missing"), (b"12", "has 2 of 4 bytes"), (b"4321", "fails its checksum")],
)
def test_a_damaged_model_file_is_named(tmp_path, content, fault):
    file = tmp_path / "maker/model/weights"
    file.parent.mkdir(parents=True)
    file.write_bytes(b"1234")
    model = Model("toy", HubSource("maker/model", "main"), {"weights": describe_file(file)})
    store = ModelStore(tmp_path, offline=True)
    assert store.require(model) == file.parent

    file.write_bytes(content) if content else file.unlink()

    assert store.faults(model, checksums=True) == {"weights": fault}
    with pytest.raises(SetupError, match=fault):
        store.require(Model("toy", file.parent, model.files))
