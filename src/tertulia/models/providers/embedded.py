"""The model that runs on this machine, with no server to set up."""

from tertulia import _bridge
from tertulia.messages import Json
from tertulia.models import local
from tertulia.models.providers import OnChunk


class Embedded:
    """The provider for `api_type` `local`."""

    endpoint = "this machine"

    async def complete(self, request: Json) -> Json:
        response: Json = await _bridge.call(local.complete, request)
        return response

    async def stream(self, request: Json, on_chunk: OnChunk) -> None:
        await _bridge.call(local.stream, request, on_chunk)


def connect(settings: Json) -> Embedded:
    """Return the provider. It needs none of an entry's `settings`: each request names its model."""
    return Embedded()
