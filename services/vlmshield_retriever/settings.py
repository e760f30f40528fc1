"""The retriever's settings."""

from typing import Annotated

from pydantic import Field, SecretStr

from vlmshield_runtime.settings import Section


class RetrieverSettings(Section):
    qdrant_url: str | None = None
    """A Qdrant server. Without one, the pool lives in the data folder."""

    qdrant_api_key: SecretStr | None = None
    collection: Annotated[str, Field(pattern=r"^[\w-]+$")] = "vlmshield_pool"
    min_similarity: Annotated[float, Field(gt=0, le=1)] = 0.7
    """AdaShield's β. An entry's own threshold may be higher."""
