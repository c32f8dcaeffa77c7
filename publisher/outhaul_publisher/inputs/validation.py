"""Taking requests in: what can be refused from paths and options alone, and finite input as one commit."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from outhaul_core import urls
from outhaul_core.errors import RequestError, Shortfall, warn
from outhaul_core.request import FileOptions, Request, SaveAs
from outhaul_core.storage.stores import refuse_unsupported
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.plan import REQUEST_COLUMNS, OptionTable, Plan
from outhaul_publisher.naming import names_of, reach_of


class Validator:
    def __init__(self) -> None:
        self._last: tuple[FileOptions, str, bool, FileOptions] | None = None

    def validate(self, request: Request) -> tuple[Request, str]:
        """The request as it will be run, and where it lands. Raises `RequestError` for one that cannot be."""
        source, target, options, _, save_as = request
        reach = reach_of(source, target, options.base)
        if urls.key_is_too_long(reach) and not save_as:
            raise RequestError(
                f"the key of {reach[:80]}… would be over {urls.MAX_KEY_BYTES:,} bytes",
                "choose a shorter target",
            )
        if options.mode == "move" and urls.is_within(reach.rstrip("/"), source.rstrip("/")) and not save_as:
            how = "onto" if reach.rstrip("/") == source.rstrip("/") else "into"
            raise RequestError(
                f"{source} would be moved {how} itself, at {reach}", "choose a target outside it"
            )
        if options.mode == "move" or options.prune:
            _vet_access_points(source, reach, options)
        if options.prune:
            _vet_pruning(source, reach, save_as)
        suited = self._suited(options, urls.scheme(target), urls.is_local(source), target)
        return (request if suited is options else request._replace(options=suited)), reach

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


def _vet_access_points(source: str, reach: str, options: FileOptions) -> None:
    """An access point does not say which bucket it stands for, so it may be the other side's."""
    if not urls.scheme(source) == urls.scheme(reach) == "s3":
        return
    (source_bucket, read), (bucket, written) = (urls.split(urls.as_folder(url)) for url in (source, reach))
    would_delete_source = read == written or (options.prune and read.startswith(written))
    if (
        would_delete_source
        and bucket != source_bucket
        and any(map(_hides_its_bucket, (bucket, source_bucket)))
    ):
        raise RequestError(
            f"{reach} may hold {source} itself, through an access point",
            "choose another key for the target, or copy without move and prune",
        )


def _hides_its_bucket(bucket: str) -> bool:
    return bucket.startswith("arn:") or bucket.endswith("-s3alias")


def _vet_pruning(source: str, reach: str, save_as: SaveAs | None) -> None:
    if save_as:
        raise RequestError(
            "prune cannot tell what is stale once save_as has renamed files", "use one or the other"
        )
    if reach == urls.root(reach):
        raise RequestError(f"prune would reach all of {reach}", "publish to a folder inside it")
    for pruned, read in itertools.product(names_of(reach), names_of(source)):
        if urls.is_within(read, pruned.rstrip("/")) or urls.is_within(pruned, read.rstrip("/")):
            raise would_prune_source(reach, source)


def would_prune_source(folder: str, source: str) -> RequestError:
    return RequestError(
        f"pruning {folder} would reach the source {source}", "choose another target, or drop prune"
    )


def take_whole(
    ledger: Ledger,
    requests: Iterable[Request],
    validator: Validator,
    options: OptionTable,
    begin: tuple[str, str | None, Mapping[str, Any]],
    proofs: Ledger | None = None,
) -> Plan:
    """Begin a run with all of its requests, or not at all. `begin` is its id, name and settings."""
    db, renamers = ledger.db, dict[int, SaveAs]()

    def row(number: int, request: Request) -> tuple[object, ...]:
        request, reach = validator.validate(request)
        if request.save_as:
            renamers[number] = request.save_as
        return options.request_row(number, request, reach)

    # Staged first, so that reading a long manifest holds no other head up.
    db.run(f"CREATE TEMP TABLE intake ({REQUEST_COLUMNS})")
    with db.scratch():
        db.run_many("INSERT INTO intake VALUES (?, ?, ?, ?, ?, ?, ?)", map(row, itertools.count(1), requests))
    if pruning := ", ".join(str(number) for number, each in options.by_id.items() if each.prune):
        db.run("CREATE INDEX temp.intake_sources ON intake (source)")
        for folder, source in db.all(
            "SELECT pruned.reach, other.source FROM intake pruned CROSS JOIN intake other"
            " ON other.source >= rtrim(pruned.reach, '/') || '/'"
            " AND other.source < rtrim(pruned.reach, '/') || '0'"
            f" WHERE pruned.options IN ({pruning}) LIMIT 1"
        ):
            raise would_prune_source(folder, source)
    with db.transaction():
        run = ledger.begin(begin[0], begin[1], "publish", begin[2])
        options.save(db, run)
        db.run(f"INSERT INTO requests (run, {REQUEST_COLUMNS}) SELECT ?, * FROM intake", run.id)
    db.run("DROP TABLE intake")
    plan = Plan(ledger, run, options, proofs)
    plan.renamers = renamers
    return plan
