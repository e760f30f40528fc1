"""Running a command over the rows of an `--input` file."""

import asyncio
import json
import sys
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vlmshield import InvalidInputError, ShieldError
from vlmshield_cli.connection import Shield
from vlmshield_runtime.rows import Row, read_rows

Line = dict[str, Any]
Answerer = Callable[[Shield, Row], Awaitable[Line]]

_ROWS_IN_FLIGHT = 3


async def answer_rows(
    path: Path,
    connection: AbstractAsyncContextManager[Shield],
    answer: Answerer,
    outcome: Callable[[Line], str],
) -> int:
    """Print a line for each row, in order, then a count of outcomes. Return the exit status."""
    counts: Counter[str] = Counter()
    with path.open("rb") as file:
        size = path.stat().st_size if file.seekable() else None  # noqa: ASYNC240
        async with connection as shield:
            with tqdm(total=size, unit="B", unit_scale=True, disable=None, leave=False) as progress:
                async for line in _in_order(shield, read_rows(file), answer):
                    counts["error" if "error" in line else outcome(line)] += 1
                    print(json.dumps(line), flush=True)
                    if size and not file.closed:
                        progress.update(file.tell() - progress.n)
    if not counts:
        raise InvalidInputError(f"{path} holds no rows")
    summary = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    print(f"{counts.total():,} rows: {summary}", file=sys.stderr)
    return 1 if counts["error"] else 0


async def _in_order(shield: Shield, rows: Iterable[Row], answer: Answerer) -> AsyncIterator[Line]:
    async def answer_or_explain(row: Row) -> Line:
        try:
            if row.error:
                raise InvalidInputError(row.error)
            return await answer(shield, row)
        except ShieldError as error:
            return {"id": row.id, "error": f"line {row.line}: {error}"}

    pending: deque[asyncio.Task[Line]] = deque()
    for row in rows:
        pending.append(asyncio.create_task(answer_or_explain(row)))
        if len(pending) == _ROWS_IN_FLIGHT:
            yield await pending.popleft()
    while pending:
        yield await pending.popleft()
