"""Binds the text purifier to its proto service."""

from vlmshield.v1 import text_purifier_pb2
from vlmshield_runtime.endpoint import Endpoint
from vlmshield_runtime.llm import Connect
from vlmshield_runtime.models import Model, ModelStore, fitted_model
from vlmshield_runtime.settings import LlmSettings
from vlmshield_runtime.workers import Workers
from vlmshield_text_purifier import english, gibberish, normalize
from vlmshield_text_purifier.purifier import TextPurifier
from vlmshield_text_purifier.rewriter import Rewriter
from vlmshield_text_purifier.settings import TextPurifierSettings

SERVICE = text_purifier_pb2.DESCRIPTOR.services_by_name["TextPurifierService"]

# Reaches every table that is built on first use.
_WARM_UP = "ｗａｒｍ uр thе tаbles: qeaw siht sdrow esrever ]( {{ now"


def models() -> list[Model]:
    return [fitted_model("text-purifier", english.FITTED)]


async def start(
    settings: TextPurifierSettings,
    workers: Workers,
    connect: Connect,
    *,
    must_rewrite: bool = False,
) -> Endpoint:
    """Load the tables, so that no request waits for them, and return the service."""
    await workers.run(_warm_up, job_ms=0)
    purifier = TextPurifier(workers)
    llm = settings.rewriter
    if must_rewrite and not llm.url:
        llm = LlmSettings(url=settings.local_rewriter)
    rewriter = Rewriter(
        await connect(llm, "the rewriter") if llm.url else None,
        settings.max_rewrite_chars,
        only_if_required=not settings.rewriter.url,
    )
    return Endpoint(
        SERVICE,
        Normalize=purifier.normalize,
        FindGibberish=purifier.find_gibberish,
        Rewrite=rewriter.rewrite,
    )


def _warm_up() -> None:
    ModelStore(english.FITTED).require(*models())
    normalize.find_edits(_WARM_UP)
    gibberish.find_gibberish(_WARM_UP)
