"""macOS's Seatbelt, through sandbox-exec."""

import os

from tertulia.errors import SandboxError
from tertulia.sandbox.process import Child, Job, launch

_PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork file-read-metadata ipc-posix-sem)
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.proc"))
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/" "/dev/random" "/dev/urandom" "/dev/zero"))
(allow file-read* (subpath "/private/var/db/timezone" "/System/Volumes/Preboot/Cryptexes"))
(allow file-read* file-write-data (literal "/dev/null") (subpath "/dev/fd"))
"""
_RULES = {
    "read": "(allow file-read* file-map-executable {0}) (deny file-write* {0})",
    "write": "(allow file-read* file-map-executable file-write* {0})",
    "hide": "(deny file-read* file-write* {0}) (allow file-read-metadata {0})",
}


def start(job: Job) -> Child:
    if not os.path.exists(_PROGRAM):
        raise SandboxError("it is part of macOS.")
    job.env |= {"HOME": job.temp, "TMPDIR": job.temp}
    job.view.rules[job.temp] = "write"
    profile, parameters = _BASE, []
    # A later rule wins. Paths travel as parameters, so that no file name can add to the profile.
    for number, (path, access) in enumerate(job.view.pinned_layers()):
        parameters += ["-D", f"P{number}={path}"]
        profile += _RULES[access].format(f'(subpath (param "P{number}"))')
        profile += f' (deny file-write-unlink (literal (param "P{number}")))\n'
    if job.proxy:
        profile += f'(allow network-outbound (remote tcp "localhost:{job.listen_on_host()}"))'
        profile += '(allow mach-lookup (global-name "com.apple.trustd.agent"))'  # pip checks certificates through it.
    job.command = [_PROGRAM, "-p", profile, *parameters, *job.command]
    return launch(job)
