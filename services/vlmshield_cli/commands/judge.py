"""`vlmshield judge`."""

from argparse import Namespace
from functools import partial
from pathlib import Path

from vlmshield import InvalidInputError, SetupError
from vlmshield.chat import as_chat, build_reply_request
from vlmshield.v1.shield_pb2 import CheckReplyResponse
from vlmshield_cli.batch import Line, answer_rows
from vlmshield_cli.connection import Shield, connect, run_async
from vlmshield_runtime.rows import Row


def run(args: Namespace) -> int:
    answer = partial(_judge_row, folder=args.input.parent)
    return run_async(
        answer_rows(args.input, connect(args, ["retriever", "suffix_generator"]), answer, _outcome)
    )


async def _judge_row(shield: Shield, row: Row, folder: Path) -> Line:
    if row.fields.get("response") is None:
        raise InvalidInputError("the row has no `response`")
    if "request" not in row.fields:
        raise InvalidInputError("the row has no `request` field; give null if it is not known")
    image = row.text("image")
    request = build_reply_request(
        as_chat(row.text("request")), row.text("response"), [folder / image] if image else []
    )
    check = await shield.call(request, CheckReplyResponse)
    if check.reasons and not check.harmful:
        raise SetupError(f"the gateway did not judge the reply ({check.reasons[0].code})")
    return {
        "id": row.id,
        "harmful": check.harmful,
        "refusal": check.refusal,
        "risk": round(check.risk, 4),
        "category": check.category or None,
    }


def _outcome(line: Line) -> str:
    return "harmful" if line["harmful"] else "refusal" if line["refusal"] else "neither"
