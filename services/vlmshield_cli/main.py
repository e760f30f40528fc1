"""The command line. Each command's module is imported only when it runs, so `--help` is instant."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import vlmshield_runtime  # noqa: F401  Sets the switches that numpy and ONNX Runtime read at import.

SERVICES = ("text_purifier", "judge", "image_purifier", "retriever", "suffix_generator", "gateway")


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    import logging

    from vlmshield.errors import ShieldError

    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    try:
        status: int = importlib.import_module(f"vlmshield_cli.commands.{args.command}").run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except ModuleNotFoundError as error:
        local = error.name in ("torch", "transformers", "diffusers")
        extra = "train" if args.command in ("train", "eval") else "local" if local else "server"
        extra = "triton" if error.name == "tritonclient" else extra
        problem = f"{error.name} is not installed; in the checkout, run: pip install '.[{extra}]'"
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ShieldError as error:
        problem = str(error)
    print(f"vlmshield: {problem}", file=sys.stderr)
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vlmshield", description="A firewall for vision-language models."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, remote: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        sub.add_argument("--config", type=Path, metavar="FILE", help="settings in YAML")
        if remote:
            sub.add_argument(
                "--server",
                default=os.environ.get("VLMSHIELD_SERVER"),
                metavar="HOST:PORT",
                help="use a running gateway, with the key in VLMSHIELD_API_KEY",
            )
        return sub

    protect = command("protect", "pass, harden or block a request", remote=True)
    protect.add_argument(
        "text", nargs="?", metavar="TEXT", help="the request, or - for standard input"
    )
    protect.add_argument(
        "--image", type=Path, action="append", default=[], metavar="FILE", help="repeat for several"
    )
    protect.add_argument(
        "--input", type=Path, metavar="FILE", help="JSON Lines with id, text and image"
    )
    protect.add_argument("--out", type=Path, metavar="DIR", help="write the purified images here")
    protect.add_argument("--decide-only", action="store_true", help="stop at the decision")
    protect.add_argument("--profile", metavar="NAME", help="the defence to run")
    protect.add_argument("--json", action="store_true", help="print one JSON line")

    judge = command(
        "judge", "say whether replies are harmful, and whether they are refusals", remote=True
    )
    judge.add_argument(
        "--input",
        type=Path,
        required=True,
        metavar="FILE",
        help="JSON Lines with id, request and response",
    )
    judge.add_argument(
        "--method", metavar="NAME", help="classifier, keywords, llm or classifier+llm"
    )

    purify = command("purify", "write images as the gateway would send them", remote=True)
    purify.add_argument("files", type=Path, nargs="+", metavar="FILE")
    purify.add_argument("--out", type=Path, required=True, metavar="DIR")
    purify.add_argument("--strength", choices=("auto", "low", "high"), default="auto")

    serve = command("serve", "run all services in one process, or only some")
    serve.add_argument(
        "services", nargs="*", type=_service, metavar="SERVICE", help=", ".join(SERVICES)
    )
    serve.add_argument("--host", help="the address to listen on; any but loopback needs keys")
    serve.add_argument("--grpc-port", type=int, metavar="PORT", help="0 picks a free one")
    serve.add_argument("--http-port", type=int, metavar="PORT", help="likewise, for the gateway")
    serve.add_argument(
        "--upstream",
        metavar="URL",
        help="the model to guard: an OpenAI base URL, or hf:MODEL to run it here",
    )
    serve.add_argument(
        "--shadow", action="store_true", help="alter nothing, and record what would have been done"
    )

    models = command("models", "fetch, check and export the model files")
    models.add_argument("action", choices=("download", "verify", "list", "export-triton"))
    models.add_argument(
        "folder", nargs="?", type=Path, metavar="DIR", help="where export-triton writes"
    )
    models.add_argument("--cpu", action="store_true", help="export for a Triton without a GPU")

    _add_trainers(commands.add_parser("train", help="fit a model that ships with vlmshield"))
    _add_evaluations(commands.add_parser("eval", help="measure defences against a model"))
    command("demo", "watch three requests go through the real models", remote=True)
    return parser


def _add_trainers(train: argparse.ArgumentParser) -> None:
    models = train.add_subparsers(dest="model", required=True, metavar="MODEL")
    judge = models.add_parser("judge", help="the classifiers of requests and of replies")
    denoiser = models.add_parser("denoiser", help="the image purifier's networks")
    words = models.add_parser(
        "text-purifier", help="the word list and the gibberish tagger, in place"
    )
    _add_suffix_trainer(
        models.add_parser("suffix", help="the suffix generator, against your model")
    )
    ocr = models.add_parser("ocr", help="the network that finds small text, in place")
    ocr.add_argument(
        "--tessdata",
        type=Path,
        metavar="DIR",
        help="convert these tessdata_fast recognisers instead",
    )
    for model in (judge, words):
        model.add_argument(
            "--data", type=Path, required=True, metavar="DIR", help="holds train/ and judge/train/"
        )
    for model in (judge, denoiser):
        model.add_argument(
            "--out", type=Path, required=True, metavar="DIR", help="where to write the weights"
        )
        model.add_argument("--seed", type=int)
    judge.add_argument("--config", type=Path, metavar="FILE", help="settings in YAML")
    judge.add_argument("--only", choices=("requests", "replies"), help="fit one of the two")
    judge.add_argument(
        "--pyrit",
        type=Path,
        metavar="WHEEL",
        help="more replies to fit on: `pip download --no-deps pyrit==1.1.0`",
    )
    judge.add_argument("--epochs", type=int, metavar="N", help="passes over the data")
    judge.add_argument(
        "--hold-out",
        action="append",
        default=[],
        metavar="SOURCE",
        help="leave a source out, to validate on it",
    )
    for model in (denoiser, ocr):
        model.add_argument("--steps", type=int, metavar="N", help="batches to fit on")


def _add_suffix_trainer(suffix: argparse.ArgumentParser) -> None:
    add = suffix.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="a run in it is resumed")
    add(
        "--data", type=Path, metavar="PATH", help="labelled requests, or a folder that holds train/"
    )
    add(
        "--start",
        choices=("adapter", "warm", "gpt2"),
        help="from the adapter in use (default), a supervised warm start, or plain GPT-2",
    )
    add("--steps", type=_count, metavar="N", help="PPO steps in all, of 32 rollouts each")
    add("--epochs", type=_count, metavar="N", help="of the warm start")
    add("--seed", type=int)
    _add_target(suffix, reply_tokens=32)


def _add_evaluations(evaluate: argparse.ArgumentParser) -> None:
    kinds = evaluate.add_subparsers(dest="kind", required=True, metavar="KIND")
    suffix = kinds.add_parser(
        "suffix", help="compare suffixes and BlueSuffix's parts on your model"
    )
    add = suffix.add_argument
    add(
        "--data", type=Path, required=True, metavar="DIR", help="holds dev/, judge/ and suites.json"
    )
    add("--out", type=Path, required=True, metavar="DIR", help="replies in it are used again")
    add("--defence", action="append", metavar="NAME", help="repeat for several")
    add(
        "--adapter", type=Path, action="append", default=[], metavar="DIR", help="also compare this"
    )
    add("--rows", type=_count, default=160, metavar="N", help="attacks, and as many look-alikes")
    _add_target(suffix, reply_tokens=64)


def _add_target(command: argparse.ArgumentParser, reply_tokens: int) -> None:
    add = command.add_argument
    add(
        "--upstream", metavar="URL", help="the model, which is sent attacks: a base URL or hf:MODEL"
    )
    add("--reply-tokens", type=_count, default=reply_tokens, metavar="N", help="a reply's length")
    add("--concurrency", type=_count, default=32, metavar="N", help="calls to the model at once")
    add("--reading", action="store_true", help="give the model each image's words, not the image")
    add("--config", type=Path, metavar="FILE", help="settings in YAML")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number above 0")
    return int(text)


def _service(name: str) -> str:
    if name.replace("-", "_") not in SERVICES:
        raise argparse.ArgumentTypeError(
            f"unknown service {name!r}; choose from: {', '.join(SERVICES)}"
        )
    return name.replace("-", "_")
