"""`vlmshield train`."""

import sys
from argparse import Namespace
from typing import Any

from vlmshield_cli.connection import run_async
from vlmshield_cli.settings import load_settings
from vlmshield_cli.wiring import UPSTREAM, model_store, start_services, whole_shield
from vlmshield_judge.settings import REPLIES_FOLDER
from vlmshield_runtime.auth import DEFAULT_TENANT
from vlmshield_runtime.memory import MemoryBudget


def run(args: Namespace) -> int:
    match args.model:
        case "judge":
            _train_judges(args)
        case "denoiser":
            from vlmshield_train.denoiser import fit as denoiser

            denoiser.train(args.out, **_given(args, "steps", "seed"))
            print(f"To use it: VLMSHIELD_IMAGE_PURIFIER__WEIGHTS_DIR={args.out}", file=sys.stderr)
        case "suffix":
            run_async(_train_suffix(args))
            print(f"To use it: VLMSHIELD_SUFFIX_GENERATOR__WEIGHTS_DIR={args.out}", file=sys.stderr)
        case "text-purifier":
            from vlmshield_train import text_purifier

            text_purifier.train(args.data)
        case "ocr":
            from vlmshield_train.ocr import fit as ocr

            ocr.train(args.tessdata, **_given(args, "steps"))
    return 0


def _train_judges(args: Namespace) -> None:
    from vlmshield_train.judge import fit as requests
    from vlmshield_train.judge.replies import fit as replies
    from vlmshield_train.judge.replies.graded import read_graded

    settings, options = load_settings(args.config), _given(args, "epochs", "seed", "hold_out")
    store, start_from = model_store(settings), settings.judge.weights_dir
    if args.pyrit:
        read_graded(args.pyrit)  # So that a wrong file fails now, and not after the first fit.
    if args.only != "replies":
        requests.train(args.data, args.out, store, **options)
        start_from = args.out
        print(f"To use it: VLMSHIELD_JUDGE__WEIGHTS_DIR={args.out}", file=sys.stderr)
    if args.only != "requests":
        out = args.out / REPLIES_FOLDER
        replies.train(args.data, out, store, start_from, pyrit=args.pyrit, **options)
        print(f"To use it: VLMSHIELD_JUDGE__REPLIES__WEIGHTS_DIR={out}", file=sys.stderr)


async def _train_suffix(args: Namespace) -> None:
    from vlmshield_cli.targets import load_with_upstream, open_target
    from vlmshield_train.suffix.examples import load_lessons
    from vlmshield_train.suffix.fit import Recipe, Trainer
    from vlmshield_train.suffix.rollouts import Rollouts

    settings = load_with_upstream(args)
    recipe, store = (
        Recipe(**_given(args, "start", "steps", "epochs", "seed")),
        model_store(settings),
    )
    lessons = load_lessons(args.data, warm_start=recipe.start == "warm")
    trainer = Trainer(lessons, args.out, store, settings.suffix_generator.weights_dir, recipe)
    # Every request goes through the purifiers that the user serves with, and nothing is blocked.
    policy = settings.gateway.policy_of(DEFAULT_TENANT)
    settings = settings.with_policy(
        profile="bluesuffix",
        suffix=False,
        fail_open=False,
        rewrite=policy.rewrite and (policy.published or bool(settings.text_purifier.rewriter.url)),
        image_method=policy.image_method or ("diffpure" if policy.published else "one_step"),
    )
    names, memory = whole_shield(settings, ["retriever"]), MemoryBudget(settings.memory_bytes)
    async with start_services(settings, names, memory, ["retriever", UPSTREAM]) as running:
        target = await open_target(settings, running, args)
        rollouts = Rollouts(
            running.stub("gateway"), running.stub("judge"), target, args.reply_tokens
        )
        await trainer.train(rollouts)


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    """Each model states its own defaults."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}
