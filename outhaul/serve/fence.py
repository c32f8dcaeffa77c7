"""What a run that somebody else recorded may have `serve` do.

A run is checked whole before it starts, for a clear refusal. Each request, job and delete is then checked
again, for what only planning shows, such as where a link leads.
"""

from collections.abc import Mapping
from typing import Any

from outhaul.settings.fields import FILES_OF_A_RUN, SERVES_OWN, Settings, fields_under
from outhaul.settings.load import validated
from outhaul_core import urls
from outhaul_core.errors import Fault, RequestError, StoreError, UnreachableError
from outhaul_core.storage.paced import Verb
from outhaul_publisher.ledger.checkpoints import urls_named
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import RunRow
from outhaul_workers.execution.runner import WorkerConfig

_RUNS_FIELDS = {
    *("run_name", "labels", "sse", "sse_kms_key_id", "acl", *FILES_OF_A_RUN),
    *("max_rate", "batch_size", "batch_bytes", "batch_wait", "multipart_threshold", "part_size"),
    *fields_under("Failures"),
    *fields_under("Access"),
}
_ELSEWHERE = "resume it yourself if it is yours"


class Fences:
    def __init__(self, settings: Settings, may_delete: bool) -> None:
        if folder := next((each for each in settings.allow if each.startswith("/")), None):
            raise RequestError(f"serve never touches a disk, so it cannot allow {folder}", "leave that out")
        self._own = settings.model_dump(include=set(SERVES_OWN), exclude_unset=True)
        self._may_delete = may_delete
        self._config = WorkerConfig(
            settings.connection, settings.source_connection, settings.store_name, allow=settings.allow
        )

    def __call__(self, url: str, verb: Verb = "read") -> None:
        if not urls.is_in_a_bucket(url):
            raise _denied(f"it needs {url}, and serve never touches a disk", "resume it where that is")
        if not self._config.permits(url):
            raise _denied(f"serve may not touch {url}", f"add it to serve's --allow, or {_ELSEWHERE}")
        if verb == "delete" and not self._may_delete:
            raise _denied(f"serve may not delete {url}", f"start it with --allow-deletes, or {_ELSEWHERE}")

    def settings_for(self, ledger: Ledger, run: RunRow) -> Settings:
        """Raises `UnreachableError` for a run that it may not drive."""
        try:
            settings = self._settings(run.settings, str(ledger.folder))
            for url in filter(None, (getattr(settings, field) for field in FILES_OF_A_RUN)):
                self(url)
            for url in urls_named(ledger, run):
                self(url)
        except (RequestError, StoreError) as error:
            raise UnreachableError(error.message, error.hint) from error
        options = ledger.options(run).values()
        if not self._may_delete and any(each.mode == "move" or each.prune for each in options):
            raise UnreachableError(
                "it moves or prunes, and serve may not delete",
                f"start it with --allow-deletes, or {_ELSEWHERE}",
            )
        return settings

    def _settings(self, stored: Mapping[str, Any], folder: str) -> Settings:
        if (stores := stored.get("stores")) != list(self._config.identities):
            named = " and ".join(map(str, filter(None, stores))) if isinstance(stores, list) else "no store"
            raise RequestError(
                f"it was planned against {urls.without_credentials(named)}, and serve has another",
                "give both one --store-name, if they are one store",
            )
        if (role := stored.get("role_arn")) and role not in (self._config.allow or ()):
            raise RequestError(f"serve may not assume {role}", f"add it to serve's --allow, or {_ELSEWHERE}")
        values = {field: stored[field] for field in _RUNS_FIELDS if field in stored} | self._own
        return validated(
            {field: (value, "the run") for field, value in (values | {"state_dir": folder}).items()}, ()
        )


def _denied(message: str, hint: str) -> StoreError:
    return StoreError(Fault.DENIED, "NotAllowed", message, hint)
