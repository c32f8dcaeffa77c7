"""Checks of this machine: its credentials, its ledger and its open-file limit."""

import os
import shutil
from pathlib import Path

from outhaul.doctor.check import Check
from outhaul_core.errors import OuthaulError, warnings_to
from outhaul_core.storage.s3.config import Credentials
from outhaul_core.storage.s3.errors import NoReply
from outhaul_core.storage.s3.http import MAX_CONNECTIONS, connection_limit
from outhaul_core.storage.store import Connection
from outhaul_core.storage.stores import endpoint_url
from outhaul_core.units import format_size
from outhaul_publisher.ledger.database import FILE_NAME, state_folder
from outhaul_publisher.ledger.ledger import Ledger

LITTLE_ROOM_BYTES = 1 << 30


async def check_credentials(connection: Connection, name: str = "credentials") -> Check:
    """Only that there are some. Whether the store takes them shows at the buckets."""
    credentials = Credentials(connection.profile)
    try:
        keys = await credentials.replace(None)
    except NoReply as error:
        return Check(name, "failed", f"{error}; set AWS_ACCESS_KEY_ID and its secret, or give --profile")
    finally:
        credentials.close()
    kind = "temporary keys" if keys.token else "keys"
    whose = f" in the profile {connection.profile}" if connection.profile else ""
    return Check(name, "ok", f"found {kind}{whose}, to use with {endpoint_url(connection) or 'AWS'}")


def check_ledger(state_dir: str | None) -> Check:
    warnings: list[str] = []
    try:
        with warnings_to(warnings.append):
            folder = state_folder(state_dir)
        holder = nearest_existing(folder)
        if not (holder.is_dir() and os.access(holder, os.W_OK | os.X_OK)):
            return Check("ledger", "failed", f"cannot write to {holder}; name a folder with --state-dir")
        if (folder / FILE_NAME).exists():
            with Ledger(folder) as ledger:
                ledger.runs()
        free = shutil.disk_usage(holder).free
    except (OuthaulError, OSError) as error:
        return Check("ledger", "failed", str(error))
    if free < LITTLE_ROOM_BYTES:
        warnings.append(f"only {format_size(free)} is free for {folder}; make room, or use --state-dir")
    if warnings:
        return Check("ledger", "warning", "; ".join(warnings))
    return Check("ledger", "ok", f"runs are kept in {folder}, with {format_size(free)} free")


def check_open_files() -> Check:
    connections = connection_limit()
    allows = f"the limit allows {connections:,} connections"
    if connections < MAX_CONNECTIONS:
        slower = f"{allows} of {MAX_CONNECTIONS:,}, which may be slower"
        return Check("open files", "warning", f"{slower}; raise `ulimit -Hn` to {2 * MAX_CONNECTIONS}")
    return Check("open files", "ok", allows)


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))
