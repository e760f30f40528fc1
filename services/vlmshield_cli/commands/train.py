"""`vlmshield train`."""

import sys
from argparse import Namespace
from typing import Any

from vlmshield_cli.settings import load_settings
from vlmshield_cli.wiring import model_store


def run(args: Namespace) -> int:
    if args.model == "text-purifier":
        from vlmshield_train import text_purifier

        text_purifier.train(args.data)
        return 0
    if args.model == "judge":
        from vlmshield_train.judge import fit as judge

        store = model_store(load_settings(args.config))
        judge.train(args.data, args.out, store, hold_out=args.hold_out, **_given(args, "epochs"))
        setting = "JUDGE"
    else:
        from vlmshield_train.denoiser import fit as denoiser

        denoiser.train(args.out, **_given(args, "steps"))
        setting = "IMAGE_PURIFIER"
    print(f"To use these weights, set VLMSHIELD_{setting}__WEIGHTS_DIR={args.out}", file=sys.stderr)
    return 0


def _given(args: Namespace, length: str) -> dict[str, Any]:
    """Each model states its own default length."""
    return {name: value for name in ("seed", length) if (value := getattr(args, name)) is not None}
