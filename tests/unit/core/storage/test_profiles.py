"""The short way to a plain profile gives what a session of botocore's gives, or gives way to it."""

import os
import subprocess
import sys

import pytest
from botocore.session import Session

from outhaul_core.storage.s3 import profiles
from outhaul_core.storage.s3.keys import SignIn

CONFIG = """
[default]
region = eu-west-1
s3 =
    addressing_style = path
[profile lab]
region = us-west-2
[profile role]
role_arn = arn:aws:iam::123456789012:role/r
[profile sso]
sso_session = any
[profile served]
services = mine
"""
SAVED = "".join(
    f"[{name}]\naws_access_key_id = {name}-id\naws_secret_access_key = {name}-secret\n{more}\n"
    for name, more in {
        "default": "",
        "lab": "region = us-east-2\naws_session_token = t",
        "alone": "aws_security_token = older\naws_session_token = newer",
        "role": "",
        "sso": "",
    }.items()
)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for variable, text in ("AWS_CONFIG_FILE", CONFIG), ("AWS_SHARED_CREDENTIALS_FILE", SAVED):
        (tmp_path / variable).write_text(text)
        monkeypatch.setenv(variable, str(tmp_path / variable))


@pytest.mark.parametrize("name", [None, "lab", "alone"])
@pytest.mark.parametrize(
    "variables", [{}, {"AWS_PROFILE": "lab"}, {"AWS_PROFILE": "lab", "AWS_DEFAULT_PROFILE": "alone"}]
)
def test_a_plain_profile_is_read_as_botocore_reads_it(name, variables, monkeypatch):
    for variable in variables.items():
        monkeypatch.setenv(*variable)
    session = Session(profile=name)
    assert profiles.settings(name) == session.get_scoped_config()
    assert profiles.saved_keys(SignIn(name, 1)) == session.get_credentials().get_frozen_credentials()[:3]


def test_all_else_is_left_to_botocore(tmp_path, monkeypatch):
    assert [profiles.settings(name) for name in ("missing", "served")] == [None, None]
    others = [SignIn(name, 1) for name in ("missing", "served", "role", "sso")] + [SignIn("lab", 1, "arn:r")]
    assert [profiles.saved_keys(sign_in) for sign_in in others] == [None] * 5
    with monkeypatch.context() as patch:
        patch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "token")
        assert profiles.saved_keys(SignIn(None, 1)) is None
    (tmp_path / "AWS_CONFIG_FILE").write_text("no section")
    assert (profiles.settings(None), profiles.saved_keys(SignIn(None, 1))) == (None, None)


def test_saved_keys_need_no_session():
    script = """
import asyncio, sys
from outhaul_core.storage.store import Connection
from outhaul_core.storage.stores import Stores
keys = asyncio.run(Stores(Connection(profile="lab")).target_keys())
print(keys.access_key, "botocore.session" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "lab-id False\n"
