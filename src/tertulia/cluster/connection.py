"""A process's way into the cluster: the shared store, and Temporal."""

import asyncio
import os
import re

import sqlalchemy as sa
from temporalio.client import Client
from temporalio.envconfig import ClientConfigProfile
from temporalio.service import RPCError

from tertulia import secrets
from tertulia.errors import ConfigError
from tertulia.store.database import Database
from tertulia.store.drivers import is_shared
from tertulia.store.schema import identity


def check(store: str, temporal: str) -> None:
    if not is_shared(store):
        raise ConfigError("A cluster shares one store. Give --store postgresql://USER@HOST/DATABASE.")
    if not re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:.]+\]):[0-9]+", temporal):  # not quoted, in case it holds a key
        raise ConfigError("--temporal takes HOST:PORT, such as localhost:7233. A key goes in TEMPORAL_API_KEY.")


def task_queue(database: Database) -> str:
    """Named for the store, so that deployments which share a namespace never take each other's turns."""
    return f"tertulia-{database.read_now(lambda db: db.scalar(sa.select(identity.c.id)))}"


async def connect(address: str) -> Client:
    """The namespace, TLS and API key come from Temporal's own variables or profile, so no command line shows them."""
    for name in ("TEMPORAL_TLS_CLIENT_KEY_PATH", "TEMPORAL_CONFIG_FILE"):
        if path := os.environ.get(name):
            secrets.hide(path)
    key = ""
    try:
        settings = ClientConfigProfile.load().to_client_connect_config()
        key, settings["target_host"] = settings.get("api_key") or "", address
        async with asyncio.timeout(30):
            client = await Client.connect(**settings)
            await client.count_workflows("WorkflowId = 'none'")  # a wrong namespace or key shows only on use
    except (RuntimeError, RPCError, OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot use Temporal at {address}. Check that it is running, and the TEMPORAL_NAMESPACE, "
            f"TEMPORAL_API_KEY and TEMPORAL_TLS settings. ({secrets.scrub(str(error), [key]) or 'No answer.'})"
        ) from None
    return client
