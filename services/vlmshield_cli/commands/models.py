"""`vlmshield models`."""

from argparse import Namespace

from vlmshield import InvalidInputError
from vlmshield_cli.settings import Settings, load_settings
from vlmshield_cli.wiring import model_store
from vlmshield_image_purifier import rpc as image_purifier
from vlmshield_judge import rpc as judge
from vlmshield_runtime.hub import hub_folder
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.settings import LOCAL_MODEL_PREFIX
from vlmshield_suffix_generator import rpc as suffix_generator
from vlmshield_text_purifier import rpc as text_purifier


def run(args: Namespace) -> int:
    settings = load_settings(args.config)
    store = model_store(settings)
    if (args.action == "export-triton") != bool(args.folder) or (args.cpu and not args.folder):
        raise InvalidInputError("export-triton needs DIR, and no other action takes DIR or --cpu")
    if args.folder:
        from vlmshield_image_purifier.triton.export import export_repository

        export_repository(settings.image_purifier, store, args.folder, gpu=not args.cpu)
        print(f"To serve it: tritonserver --model-repository {args.folder}")
        return 0
    models = [
        *text_purifier.models(),
        *judge.models(settings.judge),
        *image_purifier.models(settings.image_purifier),
        *suffix_generator.models(settings.suffix_generator),
    ]
    if args.action == "download":
        for model in models:
            store.repair(model)
        # Built now and afresh, so that the folder can be read-only from here on.
        judge.prepare(settings.judge, store)
        suffix_generator.prepare(settings.suffix_generator, store)
        _download_for_profiles(settings, store)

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


def _download_for_profiles(settings: Settings, store: ModelStore) -> None:
    """These are the user's choice, so we have no checksums for them."""
    images, texts = settings.image_purifier, settings.text_purifier
    if settings.gateway.diffuses and not images.triton.address:
        hub_folder(images.diffpure.model, store)
    rewriter = texts.rewriter.url or (texts.local_rewriter if settings.gateway.must_rewrite else "")
    if rewriter.startswith(LOCAL_MODEL_PREFIX):
        hub_folder(rewriter.removeprefix(LOCAL_MODEL_PREFIX), store)
