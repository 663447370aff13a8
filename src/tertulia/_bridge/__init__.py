"""The one place that knows sync from async.

Logic is written once, as coroutines that await only each other and this package. A sync entry steps them on the
caller's thread, where they never really suspend; an async entry awaits them.

Every loop and pool of threads is here too: `threads` runs users' code of the other style, `background` holds the SDKs
that are async only, and `per_loop` keeps connections on the program's own loop.
"""

from tertulia._bridge.calls import call, gather, inline, nonblocking, route, sleep, until, within
from tertulia._bridge.mode import a_run, bound, cancelled, check_cancelled, is_async, run
from tertulia._bridge.threads import after_fork
from tertulia._bridge.twins import core_of, overridden, twins

__all__ = [
    "a_run",
    "after_fork",
    "bound",
    "call",
    "cancelled",
    "check_cancelled",
    "core_of",
    "gather",
    "inline",
    "is_async",
    "nonblocking",
    "overridden",
    "route",
    "run",
    "sleep",
    "twins",
    "until",
    "within",
]
