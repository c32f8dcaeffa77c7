"""Where settings come from: the caller first, then the environment, then outhaul.toml."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from outhaul.settings import Settings
from outhaul_core.errors import RequestError
from outhaul_core.validation import bare_spelling, explain, nearest, unknown_key

DEFAULT_FILE = "outhaul.toml"
# Fields whose flag is not their name.
FLAGS = {"tags": "tag", "labels": "label", "as_json": "json"}
_NAMES = [FLAGS[field] if field == "as_json" else field for field in Settings.model_fields]
_FIELDS = {
    bare_spelling(name): field for field in Settings.model_fields for name in (field, FLAGS.get(field, field))
}
_NEXTFLOW = {
    "NXF_RETRY_POLICY_MAX_ATTEMPTS": "max_attempts",
    "NXF_RETRY_POLICY_DELAY": "retry_delay",
    "NXF_RETRY_POLICY_MAX_DELAY": "retry_max_delay",
    "NXF_RETRY_POLICY_JITTER": "retry_jitter",
}
_COMMA_LISTS = ("labels", "shared_path", "allow")  # not globs, which hold commas of their own
_TIMES = ("batch_wait", "retry_delay", "retry_max_delay", "stall_timeout", "request_timeout", "idle_exit")

Layer = dict[str, tuple[Any, str]]  # each field's value, and where it was set


def load_settings(
    given: Mapping[str, Any], warn: Callable[[str], None], stored: Mapping[str, Any] | None = None
) -> Settings:
    """`given` may name a `config` file. `stored` are a run's own settings, which yield only to `given`."""
    given = {key: value for key, value in given.items() if value is not None}
    named = given.pop("config", None)
    from_file = _from_file(named or os.environ.get("OUTHAUL_CONFIG"), warn)
    from_environment = _from_environment(os.environ, warn)
    for layer in from_environment, *([] if named else [from_file]):
        _drop_what_deletes(layer, warn)
    kept = {
        field: (value, "the run") for field, value in (stored or {}).items() if field in Settings.model_fields
    }
    layers = from_file | from_environment | kept | _by_field(given, "", "option")
    try:
        return Settings.model_validate({field: value for field, (value, _) in layers.items()})
    except ValidationError as error:
        field = next(iter(error.errors()[0]["loc"]), "")
        raise explain(error, _NAMES, layers.get(str(field), (None, ""))[1]) from None


def _by_field(values: Mapping[str, Any], where: str, noun: str) -> Layer:
    layer: Layer = {}
    for key, value in values.items():
        if (field := _FIELDS.get(bare_spelling(key))) is None:
            raise unknown_key(key, _NAMES, where, noun)
        if field in layer:
            raise RequestError(f"{where or 'the call'} sets {field} twice", "keep one spelling")
        layer[field] = value, where
    return layer


def _from_file(named: str | os.PathLike[str] | None, warn: Callable[[str], None]) -> Layer:
    if not named and not os.path.isfile(DEFAULT_FILE):
        return {}
    from outhaul_core.text import read_toml

    path = os.fspath(named or DEFAULT_FILE)
    layer = _by_field(read_toml(path, warn), path, "key")
    for field in _TIMES:
        # Nextflow would read a bare number as milliseconds, and Python's callers mean seconds.
        if isinstance(value := layer.get(field, ("",))[0], int | float):
            layer[field] = str(value), path
    return layer


def _from_environment(environ: Mapping[str, str], warn: Callable[[str], None]) -> Layer:
    layer: Layer = {field: (environ[name], name) for name, field in _NEXTFLOW.items() if environ.get(name)}
    for name, text in environ.items():
        if not name.startswith("OUTHAUL_") or not text:
            continue
        key = name.removeprefix("OUTHAUL_").lower()
        if field := _FIELDS.get(bare_spelling(key)):
            layer[field] = [each.strip() for each in text.split(",")] if field in _COMMA_LISTS else text, name
        elif near := nearest(key, _NAMES, cutoff=0.8):
            warn(f"{name} is not a setting, and is ignored; did you mean OUTHAUL_{near.upper()}?")
    return layer


def _drop_what_deletes(layer: Layer, warn: Callable[[str], None]) -> None:
    """A forgotten variable or a stray file must never cost anyone a file."""
    for field, harmless in (
        ("mode", lambda text: text != "move"),
        ("prune", lambda text: text in ("false", "0", "no", "off")),
    ):
        if field in layer and not harmless(str(layer[field][0]).strip().lower()):
            value, where = layer.pop(field)
            warn(
                f"{where}: {field} = {value} is ignored, since it deletes; give it as a flag, or name the file with --config"
            )
