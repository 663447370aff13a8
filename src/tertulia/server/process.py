"""A service as this process's web server."""

import gc
import socket
from contextlib import suppress

import uvicorn

from tertulia.errors import ConfigError
from tertulia.runtime.service import GRACE, Service
from tertulia.server.access import Authenticate
from tertulia.server.app import app_for
from tertulia.server.keys import Keys

_LEAST_ALLOCATIONS = 20_000  # between two collections
_OBJECTS_IN_A_TURN = 1_000  # that the collector tracks, for a small team
_PEAK_DECAY = 0.998  # at each of uvicorn's ticks, which halves it in about 35 seconds


class Server(uvicorn.Server):
    def __init__(
        self, service: Service, sign_in: Authenticate | Keys, host: str, port: int, show_costs: bool = True
    ) -> None:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self.socket = socket.create_server((host, port), family=family, backlog=4096)
        except OSError as error:
            raise ConfigError(f"Cannot listen on {host}:{port} ({error}). Give another --port or --host.") from None
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://{f'[{shown}]' if ':' in shown else shown}:{self.socket.getsockname()[1]}"
        self._service, service.stream_grace = service, GRACE + 10
        self._new_key = sign_in.generated if isinstance(sign_in, Keys) else None
        self._peak_turns = 0.0
        config = uvicorn.Config(
            app_for(service, sign_in, show_costs),
            log_level="warning",
            backlog=4096,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._service.open()  # uvicorn would turn a refusal into a traceback
        await super().startup([self.socket])
        if self.started:
            calm_the_collector()
            key = f"#key={self._new_key}" if self._new_key else ""
            print(f"Serving {self._service.name} at {self.url}/{key}", flush=True)

    async def on_tick(self, counter: int) -> bool:
        self._peak_turns = max(self._service.engine.running_turns, self._peak_turns * _PEAK_DECAY)
        _pace_the_collector(self._peak_turns)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Uvicorn would wait for the open streams, which end only once the service has drained.
        await self._service.drain()
        await super().shutdown([self.socket])


def calm_the_collector() -> None:
    """With a thousand teams alive, its usual pace takes a large share of each turn."""
    gc.freeze()
    _pace_the_collector(0)


def _pace_the_collector(turns: float) -> None:
    """Collect less often when many turns are running, since each collection visits all their objects for nothing."""
    gc.set_threshold(max(_LEAST_ALLOCATIONS, int(2 * _OBJECTS_IN_A_TURN * turns)), 10, 10)


def allow_many_connections() -> None:
    """A turn holds two sockets, and the usual soft limit is 1,024 files or fewer."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536) if hard > 0 else 10_240), hard))
