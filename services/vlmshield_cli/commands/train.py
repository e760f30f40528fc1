"""`vlmshield train`."""

import sys
from argparse import Namespace
from typing import Any

from vlmshield_cli.settings import load_settings
from vlmshield_cli.wiring import model_store


def run(args: Namespace) -> int:
    match args.model:
        case "judge":
            from vlmshield_train.judge import fit as judge

            store = model_store(load_settings(args.config))
            judge.train(args.data, args.out, store, **_given(args, "epochs", "seed", "hold_out"))
            print(f"To use it: VLMSHIELD_JUDGE__WEIGHTS_DIR={args.out}", file=sys.stderr)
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


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    """Each model states its own defaults."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}
