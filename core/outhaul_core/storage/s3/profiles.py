"""A plain AWS profile, read with botocore's parser alone: importing its session takes 0.1 s or more.

Each function gives None for whatever is not plain, faults included, which leaves it to a session.
"""

import os
from typing import Any

from outhaul_core.storage.s3.keys import Keys, SignIn, is_key

# The ways to sign in that come before saved keys in botocore's chain.
_EARLIER_SETTINGS = ("role_arn", "web_identity_", "sso_")
_EARLIER_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE")


def files() -> tuple[str, str]:
    return (
        os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"),
        os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
    )


def is_file(path: str) -> bool:
    return os.path.isfile(os.path.expanduser(os.path.expandvars(path)))


def settings(name: str | None) -> dict[str, Any] | None:
    if (sections := _sections(name)) is None:
        return None
    merged = sections[0] | sections[1]
    return None if "services" in merged else merged


def saved_keys(sign_in: SignIn) -> Keys | None:
    """Those in the credentials file, if botocore's chain would take them."""
    if sign_in.role_arn or not is_file(files()[1]) or any(name in os.environ for name in _EARLIER_VARIABLES):
        return None
    configured, saved = _sections(sign_in.profile) or ({}, {})
    if any(name.startswith(_EARLIER_SETTINGS) for name in configured | saved):
        return None
    access_key, secret_key = saved.get("aws_access_key_id"), saved.get("aws_secret_access_key")
    token = saved.get("aws_security_token", saved.get("aws_session_token")) or None
    parts = (access_key, secret_key, token) if token else (access_key, secret_key)
    if all(isinstance(part, str) and is_key(part) for part in parts):
        return Keys(str(access_key), str(secret_key), token)
    return None


def _sections(name: str | None) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The profile's, in the settings file and in the credentials file."""
    from botocore import configloader
    from botocore.exceptions import BotoCoreError

    if name is None:
        name = os.environ.get("AWS_DEFAULT_PROFILE", os.environ.get("AWS_PROFILE"))
    config, credentials = files()
    try:
        configured = configloader.load_config(config)["profiles"] if is_file(config) else {}
        saved = configloader.raw_config_parse(credentials) if is_file(credentials) else {}
    except BotoCoreError:
        return None
    if name is not None and name not in configured and name not in saved:
        return None
    return configured.get(name or "default", {}), saved.get(name or "default", {})
