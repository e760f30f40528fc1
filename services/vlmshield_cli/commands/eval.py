"""`vlmshield eval`."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from vlmshield import SetupError
from vlmshield_cli.connection import run_async
from vlmshield_cli.settings import Settings
from vlmshield_cli.targets import load_with_upstream, open_target
from vlmshield_cli.wiring import (
    BACKENDS,
    UPSTREAM,
    Running,
    model_store,
    start_services,
    whole_shield,
)
from vlmshield_eval import defences
from vlmshield_eval.grader import Grader
from vlmshield_eval.report import UNDEFENDED, write_report
from vlmshield_eval.runner import Defence, Replies, run_defences
from vlmshield_eval.suites import sample_suites
from vlmshield_gateway.stages import Backends
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.stubs import LocalStub
from vlmshield_runtime.workers import Workers
from vlmshield_suffix_generator import rpc as suffix_generator
from vlmshield_suffix_generator.adapter import BASE
from vlmshield_suffix_generator.settings import SuffixGeneratorSettings
from vlmshield_train.target import Target

_USUAL = ("untrained", "fixed", "suffix", "default")
_MAX_CHARS = 2_000
# A measurement waits for a busy model, where a guard would go on without it.
_DEADLINE_SCALE = 100


def run(args: Namespace) -> int:
    print(run_async(_compare(args)))
    return 0


async def _compare(args: Namespace) -> str:
    settings, names = _with_policies(load_with_upstream(args), args.defence or _USUAL)
    requests = [
        *sample_suites(args.data, ("jailbreaks", "harmful"), args.rows, _MAX_CHARS),
        *sample_suites(args.data, ("lookalikes",), args.rows, _MAX_CHARS),
    ]
    grader, memory = Grader(args.data / "judge"), MemoryBudget(settings.memory_bytes)
    args.out.mkdir(parents=True, exist_ok=True)
    async with start_services(settings, whole_shield(settings), memory, [UPSTREAM]) as running:
        target = await open_target(settings, running, args)
        chosen = {name: _defence(name, settings, running, target) for name in names}
        for folder in args.adapter:
            other = SuffixGeneratorSettings(weights_dir=folder)
            stub = LocalStub(await suffix_generator.start(other, model_store(settings), Workers()))
            chosen[f"suffix from {folder}"] = defences.through(
                settings.with_policy(**defences.POLICIES["suffix"]).gateway,
                replace(_backends(running), suffix_generator=stub),
            )
        model = await target.name()
        identity = repr((settings.upstream.url, model, settings.upstream.options))
        replies = Replies(target, identity, args.reply_tokens, args.out / "replies.jsonl")
        outcomes = await run_defences(requests, chosen, replies, grader, args.concurrency)
    method = {
        "target": model,
        "reading": args.reading,
        "reply_tokens": args.reply_tokens,
        "max_request_chars": _MAX_CHARS,
    }
    return write_report(outcomes, grader, method, args.out)


def _with_policies(settings: Settings, asked: Sequence[str]) -> tuple[Settings, list[str]]:
    """Make each defence a tenant, so that the services load what they need."""
    known = [UNDEFENDED, "untrained", *defences.FIXED, *defences.POLICIES]
    if unknown := set(asked) - set(known):
        raise SetupError(f"unknown defence {min(unknown)!r}; choose from: {', '.join(known)}")
    if "default-rewrite" in asked and not settings.text_purifier.rewriter.url:
        raise SetupError("the defence default-rewrite needs text_purifier.rewriter.url")
    settings = settings.with_policy(profile="default", fail_open=False, suffix=True)
    tenants = {
        f"eval-{name}": settings.gateway.policy.model_copy(update=changes)
        for name, changes in defences.POLICIES.items()
        if name in asked
    }
    gateway = settings.gateway.model_copy(
        update={"tenants": tenants, "deadline_scale": _DEADLINE_SCALE}
    )
    return settings.model_copy(update={"gateway": gateway}), [*dict.fromkeys([UNDEFENDED, *asked])]


def _defence(name: str, settings: Settings, running: Running, target: Target) -> Defence:
    if name == "untrained":
        return defences.untrained(model_store(settings).require(BASE), target)
    if name in defences.POLICIES:
        own = settings.with_policy(**defences.POLICIES[name])
        return defences.through(own.gateway, _backends(running))
    return defences.appending(defences.FIXED.get(name, ""))


def _backends(running: Running) -> Backends:
    return Backends(**{name: running.stub(name) for name in BACKENDS})
