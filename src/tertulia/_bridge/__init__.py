"""The one place that knows sync from async.

Logic is written once, as coroutines that await only each other and this package. A sync entry steps them on the
caller's thread, where they never really suspend; an async entry awaits them.

Every loop and pool of threads is here too: `threads` runs users' code of the other style, `background` holds the SDKs
that are async only, and `per_loop` keeps connections on the program's own loop.
"""

from tertulia._bridge.callbacks import callback, core_of
from tertulia._bridge.calls import as_async, call, gather, inline, nonblocking, sleep, until, within
from tertulia._bridge.methods import Methods, method, overridden, through
from tertulia._bridge.mode import a_run, bound, cancelled, check_cancelled, is_async, run
from tertulia._bridge.streams import iterate, stream
from tertulia._bridge.threads import after_fork

__all__ = [
    "Methods",
    "a_run",
    "after_fork",
    "as_async",
    "bound",
    "call",
    "callback",
    "cancelled",
    "check_cancelled",
    "core_of",
    "gather",
    "inline",
    "is_async",
    "iterate",
    "method",
    "nonblocking",
    "overridden",
    "run",
    "sleep",
    "stream",
    "through",
    "until",
    "within",
]
