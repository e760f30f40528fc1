"""`vlmshield models`."""

from argparse import Namespace

from vlmshield_cli.settings import load_settings
from vlmshield_cli.wiring import model_store
from vlmshield_image_purifier import rpc as image_purifier
from vlmshield_judge import rpc as judge
from vlmshield_text_purifier import rpc as text_purifier


def run(args: Namespace) -> int:
    settings = load_settings(args.config)
    store = model_store(settings)
    models = [
        *text_purifier.models(),
        *judge.models(settings.judge),
        *image_purifier.models(settings.image_purifier),
    ]
    if args.action == "download":
        for model in models:
            store.repair(model)
        # Built now and afresh, so that the folder can be read-only from here on.
        judge.prepare(settings.judge, store)

    whole = True
    print(f"{'MODEL':<18}{'VERSION':<14}{'MB':>7}  {'STATE':<10}FOLDER")
    for model in models:
        faults = store.faults(model, checksums=args.action == "verify")
        megabytes = sum(file.size_bytes for file in model.files.values()) / 1e6
        state = "NOT WHOLE" if faults else "verified" if args.action == "verify" else "present"
        print(
            f"{model.name:<18}{model.version:<14}{megabytes:>7.1f}  {state:<10}{store.folder(model)}"
        )
        for name, fault in faults.items():
            print(f"  {name} {fault}")
        whole = whole and not faults
    if not whole:
        print("Run `vlmshield models download` to fetch what is missing or damaged.")
    return int(not whole and args.action == "verify")
