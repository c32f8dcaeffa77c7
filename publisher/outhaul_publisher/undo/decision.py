"""What an undo does with one key, from what the ledger has of it and the versions that the bucket has. Pure.

| The run                 | The key now has          | Beneath that lies        | The undo       |
|-------------------------|--------------------------|--------------------------|----------------|
| wrote it, or may have   | the run's own versions   | the file that it found   | restores that  |
|                         |                          | nothing, as it found     | removes it     |
|                         |                          | not what it found        | fails          |
| deleted it, or may have | delete markers           | the file that it found   | restores that  |
|                         |                          | a later file             | leaves it      |
|                         |                          | not what it found        | fails          |
| may have done either    | what was there before    |                          | passes over it |
| any                     | anything else            |                          | leaves it      |

A version is the run's own if the ledger says so, or if it has the run's bytes and a date within the run.
What another undo has taken back is looked through, so that runs can be undone one after another.
"""

from collections.abc import Container, Sequence
from itertools import dropwhile, takewhile

from outhaul_core.storage.s3.versions import NULL, Version
from outhaul_core.storage.store import ABSENT, ANYTHING
from outhaul_publisher.ledger.changes import Change, OtherRuns
from outhaul_publisher.ledger.rows import Status
from outhaul_publisher.ledger.undoing import Step

WRITTEN_SINCE, DELETED_SINCE = "it has been written since", "it has been deleted since"
GONE = "the bucket no longer keeps what the run found there"
HIDDEN = "the store lists no version of it, as MinIO does beneath the name of a file"
UNVERSIONED = "it was written while the bucket kept no versions, and may have replaced another file"


class Key:
    def __init__(
        self, change: Change, history: Sequence[Version], others: OtherRuns, began_s: float, skew_s: float
    ) -> None:
        """`history` has the newest first. The run began at `began_s`, and the store's clock is ahead."""
        self.change, self._others = change, others
        self._began_s, self._until_s = began_s + skew_s, change.until_s + skew_s
        self._nothing = Version(change.url, "", ABSENT)
        self._now = history[0] if history else self._nothing
        self.is_unlisted = change.is_heard and not history
        self._past = _rewound(history, others)
        self._recorded = set(change.versions.split()) or self._written_without_an_id()

    @property
    def written(self) -> Version | None:
        """The latest that the ledger knows to be the run's."""
        return next((each for each in self._past if each.id in self._recorded), None)

    def suspects(self) -> list[Version]:
        """Those that are the run's own if they have its bytes, which no ETag shows."""
        unrecorded = (each for each in self._on_top() if each.id not in self._recorded)
        return [] if self.change.own else [each for each in unrecorded if each.etag != self.change.etag]

    def decide(self, alike: Container[Version] = ()) -> Step | None:
        """`alike` are the `suspects` that have the run's bytes."""
        if self.change.is_deletion:
            step = self._after_deletion()
        else:
            strangers = [each for each in self.suspects() if each not in alike]
            step = self._after_writing([*takewhile(lambda each: each not in strangers, self._on_top())])
        if step and self.change.own == "marker" and step.status != Status.PENDING:
            # A marker is no file to be named: it goes if any file changes, and may simply stay away.
            return self._go_back_to(self._nothing) if step.refused and self._now.etag else None
        return step

    def fail(self, why: str) -> Step:
        return self._step(Status.FAILED)._replace(note=why, refused=1)

    def _after_writing(self, own: Sequence[Version]) -> Step | None:
        before, beneath = self.change.before, (*self._past, self._nothing)[len(own)]
        if not own:
            is_as_it_was = self._is_from_before(beneath) if beneath.etag else not before
            if is_as_it_was and not self.change.is_heard:
                return None
            return self._leave(WRITTEN_SINCE if beneath.etag else DELETED_SINCE)
        if own[-1].id == NULL and before not in (ABSENT, beneath.etag):
            return self.fail(GONE if before else UNVERSIONED)
        # A store that ignores conditions lets a write replace what came after the plan.
        if beneath.id and not self._is_from_before(beneath):
            return self._go_back_to(beneath)
        if before == ABSENT:
            return self._go_back_to(self._nothing if beneath.etag else beneath)
        # A plan that was made again may have seen the run's own first try.
        if before is None or before in (each.etag for each in own[1:]):
            is_lost = not beneath.id and any(self._others.wrote.values())
        else:
            is_lost = not beneath.etag or before not in (ANYTHING, beneath.etag)
        return self.fail(GONE) if is_lost else self._go_back_to(beneath)

    def _after_deletion(self) -> Step | None:
        markers = [*takewhile(lambda each: not each.etag, self._past)]
        file = (*self._past, self._nothing)[len(markers)]
        if file.etag and not self._is_from_before(file):
            return self._leave(WRITTEN_SINCE)
        if file.etag and not markers:
            return None
        if markers and not self.change.is_heard and markers[-1].modified_s > self._until_s:
            return self._leave(DELETED_SINCE)
        return self._go_back_to(file) if file.etag == self.change.before else self.fail(GONE)

    def _on_top(self) -> list[Version]:
        """The newest versions, for as long as each may be the run's own."""
        is_covered = self.change.is_heard and not (self._past and self._past[0].id in self._recorded)
        return [] if is_covered or self.change.is_deletion else [*takewhile(self._may_be_own, self._past)]

    def _may_be_own(self, version: Version) -> bool:
        change = self.change
        if version.id in self._recorded:
            return True
        if version.id in self._others.wrote or version.modified_s > self._until_s:
            return False
        fits = version.etag and change.size in (-1, version.size)
        # Most stores give dates only to the second, but what the plan did not see there has come since.
        is_new = change.before not in (None, ANYTHING, version.etag) or version.modified_s > self._began_s
        return bool(fits or change.own == "marker") and is_new

    def _written_without_an_id(self) -> set[str]:
        """s5cmd and Fusion tell none."""
        alike = (each for each in self._past if each.etag == self.change.etag and self.change.is_heard)
        mine = (e.id for e in alike if e.modified_s <= self._until_s and e.id not in self._others.wrote)
        return {next(mine, "")}

    def _is_from_before(self, version: Version) -> bool:
        return self._others.wrote.get(version.id) is not False and version.modified_s <= self._began_s

    def _go_back_to(self, earlier: Version) -> Step | None:
        if not (earlier.etag or self._now.etag):
            return None
        size = earlier.size if earlier.etag else self._now.size
        return self._step(Status.PENDING)._replace(
            size=size, source_version=earlier.id, source_etag=earlier.etag
        )

    def _leave(self, why: str) -> Step:
        return self._step(Status.SKIPPED)._replace(note=why)

    def _step(self, status: Status) -> Step:
        return Step(self.change.url, status, self._now.size, self._now.etag, self._now.id)


def _rewound(history: Sequence[Version], others: OtherRuns) -> Sequence[Version]:
    """The history without what undos have added to its top, and without what they have taken back."""
    while file := next((each for each in history if each.etag), None):
        back_to = (others.restored if file is history[0] else others.removed).get(file.id)
        earlier = [*dropwhile(lambda each: each.id != back_to, history[history.index(file) + 1 :])]  # noqa: B023
        if not earlier and back_to != "":
            break
        history = earlier
    return history
