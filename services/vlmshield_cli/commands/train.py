"""`vlmshield train`."""

import sys
from argparse import Namespace
from typing import Any

from vlmshield_cli.settings import load_settings
from vlmshield_cli.wiring import model_store
from vlmshield_judge.settings import REPLIES_FOLDER


def run(args: Namespace) -> int:
    match args.model:
        case "judge":
            _train_judges(args)
        case "denoiser":
            from vlmshield_train.denoiser import fit as denoiser

            denoiser.train(args.out, **_given(args, "steps", "seed"))
            print(f"To use it: VLMSHIELD_IMAGE_PURIFIER__WEIGHTS_DIR={args.out}", file=sys.stderr)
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


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    """Each model states its own defaults."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}
