"""`autogen.coding.jupyter`. Its executors run the sandbox's own IPython, so no server is started and no port opened."""

import os
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, runtime_checkable
from weakref import WeakSet

from tertulia.sandbox.cell_executor import IPythonCodeExecutor

__all__ = [
    "DockerJupyterServer",
    "EmbeddedIPythonCodeExecutor",
    "JupyterCodeExecutor",
    "JupyterConnectable",
    "JupyterConnectionInfo",
    "LocalJupyterServer",
]

EmbeddedIPythonCodeExecutor = IPythonCodeExecutor
"""Classic's name for the executor that needs no server."""


@dataclass
class JupyterConnectionInfo:
    """The address of a Jupyter server. Only that of a `LocalJupyterServer` can be given to an executor.

    Args:
        host: Its name or address.
        use_https: Whether it speaks TLS.
        port: Its port.
        token: Its password.
    """

    host: str
    use_https: bool
    port: int | None = None
    token: str | None = field(default=None, repr=False)


@runtime_checkable
class JupyterConnectable(Protocol):
    """Anything that stands for a Jupyter server."""

    @property
    def connection_info(self) -> JupyterConnectionInfo:
        """Its address."""


class LocalJupyterServer:
    """Stands for a server on this machine. Stopping it ends the kernels of its executors.

    Args:
        *settings: Classic's address, token and log settings. They are accepted, and nothing needs them.
        **named_settings: The same, by name.
    """

    class GenerateToken:
        """Classic's default for `token`."""

    def __init__(self, *settings: Any, **named_settings: Any) -> None:
        self.connection_info = _LocalAddress("127.0.0.1", use_https=False)

    def stop(self) -> None:
        """End the kernels of the executors that were given this server."""
        for executor in self.connection_info.executors:
            executor.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class DockerJupyterServer(LocalJupyterServer):
    """The sandbox stands in for classic's default image.

    Args:
        custom_image_name: Not supported: cells run with this program's packages.
        **settings: Classic's container settings. They are accepted, and nothing needs them.
    """

    def __init__(self, *, custom_image_name: str | None = None, **settings: Any) -> None:
        if custom_image_name:
            raise ValueError(
                f"Variables cannot be kept in the image {custom_image_name!r}. Install its packages here and name no "
                "image, or use DockerCommandLineCodeExecutor."
            )
        super().__init__()


class JupyterCodeExecutor(IPythonCodeExecutor):
    """Runs each block as a cell of one lasting IPython, in the sandbox.

    Args:
        jupyter_server: A `LocalJupyterServer` or `DockerJupyterServer`.
        kernel_name: Only "python3", which is this program's Python.
        timeout: Seconds for each cell.
        output_dir: An existing folder for the pictures and pages that cells display.
        **settings: `work_dir` and `sandbox`, as for `EmbeddedIPythonCodeExecutor`.
    """

    def __init__(
        self,
        jupyter_server: JupyterConnectable | JupyterConnectionInfo,
        kernel_name: str = "python3",
        timeout: float = 60,
        output_dir: str | os.PathLike[str] = ".",
        **settings: Any,
    ) -> None:
        address = getattr(jupyter_server, "connection_info", jupyter_server)
        if not isinstance(address, _LocalAddress):
            raise ValueError("Tertulia cannot run cells on another Jupyter server. Give LocalJupyterServer() instead.")
        super().__init__(timeout=timeout, kernel_name=kernel_name, output_dir=output_dir, **settings)
        address.executors.add(self)


@dataclass
class _LocalAddress(JupyterConnectionInfo):
    executors: WeakSet[IPythonCodeExecutor] = field(default_factory=WeakSet, repr=False)
