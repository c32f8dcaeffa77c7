"""Taking requests in: what can be refused from paths and options alone, and finite input as one commit."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from outhaul_core import urls
from outhaul_core.errors import RequestError, Shortfall, warn
from outhaul_core.request import FileOptions, Request, SaveAs
from outhaul_core.storage.stores import refuse_unsupported
from outhaul_core.validation import explain
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.plan import OptionTable, Plan, StagedRequests
from outhaul_publisher.naming import landing_of, names_of

OPTION_SETS_REMEMBERED = 256


class OptionSets:
    """Requests that override the same options share one `FileOptions`, which is validated once."""

    def __init__(self, defaults: FileOptions, where: str) -> None:
        self.defaults, self._where = defaults, where
        self._known: dict[str, FileOptions] = {}

    def overridden(self, values: Mapping[str, Any]) -> FileOptions:
        if (options := self._known.get(key := repr(values))) is None:
            if len(self._known) >= OPTION_SETS_REMEMBERED:
                self._known.clear()
            try:
                options = self._known[key] = self.defaults.overridden(values)
            except ValidationError as error:
                raise explain(error, FileOptions.model_fields, self._where) from None
        return options


class Validator:
    def __init__(self) -> None:
        self._last: tuple[FileOptions, str, bool, FileOptions] | None = None

    def validate(self, request: Request) -> tuple[Request, str]:
        """The request as it will be run, and where it lands. Raises `RequestError` for one that cannot be."""
        source, target, options, _, save_as = request
        landing = landing_of(source, target, options.base)
        if urls.key_is_too_long(landing) and not save_as:
            raise RequestError(
                f"the key of {landing[:80]}… would be over {urls.MAX_KEY_BYTES:,} bytes",
                "choose a shorter target",
            )
        if options.mode == "move" and urls.is_within(landing.rstrip("/"), source.rstrip("/")) and not save_as:
            how = "onto" if landing.rstrip("/") == source.rstrip("/") else "into"
            raise RequestError(
                f"{source} would be moved {how} itself, at {landing}", "choose a target outside it"
            )
        if options.mode == "move" or options.prune:
            _check_access_points(source, landing, options)
        if options.prune:
            _check_pruning(source, landing, save_as)
        suited = self._suited(options, urls.scheme(target), urls.is_local(source), target)
        return (request if suited is options else request._replace(options=suited)), landing

    def _suited(self, options: FileOptions, scheme: str, from_local: bool, target: str) -> FileOptions:
        if (last := self._last) and last[0] is options and last[1:3] == (scheme, from_local):
            return last[3]
        refuse_unsupported(options, target)
        suited = options
        if options.mode not in ("copy", "move") and not (scheme == "file" and from_local):
            why = f"mode {options.mode} works only between local paths, so files on object stores are copied"
            warn(Shortfall(why))
            suited = FileOptions.model_validate(options.model_dump() | {"mode": "copy"})
        self._last = options, scheme, from_local, suited
        return suited


def _check_access_points(source: str, landing: str, options: FileOptions) -> None:
    """An access point does not say which bucket it stands for, so it may be the other side's."""
    if not urls.scheme(source) == urls.scheme(landing) == "s3":
        return
    (source_bucket, read), (bucket, written) = (urls.split(urls.as_folder(url)) for url in (source, landing))
    would_delete_source = read == written or (options.prune and read.startswith(written))
    if (
        would_delete_source
        and bucket != source_bucket
        and any(map(_hides_its_bucket, (bucket, source_bucket)))
    ):
        raise RequestError(
            f"{landing} may hold {source} itself, through an access point",
            "choose another key for the target, or copy without move and prune",
        )


def _hides_its_bucket(bucket: str) -> bool:
    return bucket.startswith("arn:") or bucket.endswith("-s3alias")


def _check_pruning(source: str, landing: str, save_as: SaveAs | None) -> None:
    if save_as:
        raise RequestError(
            "prune cannot tell what is stale once save_as has renamed files", "use one or the other"
        )
    if landing == urls.root(landing):
        raise RequestError(f"prune would reach all of {landing}", "publish to a folder inside it")
    for pruned, read in itertools.product(names_of(landing), names_of(source)):
        if urls.is_within(read, pruned.rstrip("/")) or urls.is_within(pruned, read.rstrip("/")):
            raise would_prune_source(landing, source)


def would_prune_source(folder: str, source: str) -> RequestError:
    return RequestError(
        f"pruning {folder} would reach the source {source}", "choose another target, or drop prune"
    )


def take_whole(
    ledger: Ledger,
    requests: Iterable[tuple[Request, str]],
    options: OptionTable,
    begin: tuple[str, str | None, Mapping[str, Any]],
    proofs: Ledger | None = None,
) -> Plan:
    """Begin a run with all of its validated requests, or not at all. `begin` is its id, name and settings."""
    staged = StagedRequests(ledger, options, requests)
    if found := staged.source_in_pruned_folder():
        folder, source = found
        raise would_prune_source(folder, source)
    run_id, name, settings = begin
    return staged.begin(run_id, name, settings, proofs)
