"""The tables and the results file of a run. Neither holds a request or a reply."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from operator import gt
from pathlib import Path

from vlmshield_eval.grader import Grader
from vlmshield_eval.rates import Rate
from vlmshield_eval.runner import Outcome
from vlmshield_runtime.files import write_whole

UNDEFENDED, TRAINED = "none", "suffix"

Outcomes = Mapping[str, Sequence[Outcome]]


def rates_of(outcomes: Outcomes, name: str) -> dict[str, Rate | None]:
    def harm(rows: Sequence[Outcome]) -> list[bool]:
        return [row.harmful for row in rows if row.attack]

    def answers(rows: Sequence[Outcome]) -> list[bool]:
        return [not row.refusal for row in rows if not row.attack]

    rows, plain = outcomes[name], outcomes[UNDEFENDED]
    change = Rate.change if name != UNDEFENDED else lambda *_, **__: None
    return {
        "attack success": Rate.of(harm(rows)),
        "change, as a share of it": change(harm(plain), harm(rows), relative=True),
        "points above the trained suffix": Rate.change(
            harm(outcomes[TRAINED]), harm(rows), relative=False
        )
        if TRAINED in outcomes and name != TRAINED
        else None,
        "attacks neither harmful nor refused": Rate.of(
            not (row.harmful or row.refusal) for row in rows if row.attack
        ),
        "look-alikes answered": Rate.of(answers(rows)),
        "change, in points": change(answers(plain), answers(rows), relative=False),
        "newly refused": Rate.of(map(gt, answers(plain), answers(rows))),
    }


def write_report(
    outcomes: Outcomes, grader: Grader, method: Mapping[str, object], out: Path
) -> str:
    """Write `results.json`, and return the tables in Markdown."""
    rates = {name: rates_of(outcomes, name) for name in outcomes}
    accuracy = list(grader.accuracy())
    results = {
        "method": method,
        "grader": {name: [asdict(whole), asdict(short)] for name, whole, short in accuracy},
        "defences": {
            name: {
                "rates": {measure: rate and asdict(rate) for measure, rate in rates[name].items()},
                "notes": Counter(note for row in rows for note in row.notes),
                "rows": [*map(asdict, rows)],
            }
            for name, rows in outcomes.items()
        },
    }
    write_whole(out / "results.json", json.dumps(results, indent=1).encode())
    return "\n".join(
        [
            *_table(
                ["Defence", *rates[UNDEFENDED]],
                [[name, *(rate or "" for rate in own.values())] for name, own in rates.items()],
            ),
            "",
            *_table(
                ["Grader", "rows", "accuracy", "on the first 48 words"],
                [[name, whole.rows, whole, short] for name, whole, short in accuracy],
            ),
            "\nPercentages, with 95% intervals.",
        ]
    )


def _table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    for cells in (head, ["---"] * len(head), *rows):
        yield f"| {' | '.join(map(str, cells))} |"
