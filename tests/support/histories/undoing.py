"""The promises of `undo`, held against the versions that each run found and made."""

from tests.support.histories.world import KILLED, File, on_s3, real


class UndoJudge:
    def __init__(self, world):
        self._world = world
        self._vouchers = {}  # by a marker's digest, its run and the digest of each of that run's targets
        self._originals = {}  # by a place and a top that an undo made there, the top that it brought back

    def vouch(self, run, view):
        """The run has just written its marker."""
        files = {real(target): view.digest(real(target)) for target in run.owed}
        self._vouchers[view.digest(run.surveys[-1].marker)] = run, files

    def judge(self, run, ledger, turn):
        changed = sorted(filter(turn.changed, {*turn.was.files, *turn.now.files}))
        yield from self._gentle(run, ledger, turn, changed)
        yield from self._undone(run, ledger, turn)
        yield from self._vouched(run, ledger, turn, changed)
        for path in changed:
            if self._is_as_found(run, path, turn.now):
                self._originals[path, turn.now.top(path)] = self._original(path, run.found[path])

    def _original(self, path, top):
        return self._originals.get((path, top), top)

    def _is_as_left(self, run, path, view):
        """Untouched since, or brought back to that by the undo of a later run."""
        return on_s3(path) and path in run.made and self._original(path, view.top(path)) == run.made[path]

    def _is_as_found(self, run, path, view):
        found, describe = run.found.get(path), self._world.describe
        is_gone = isinstance(found, File) and (path, found.version) not in view.versions
        return path in run.found and not is_gone and describe(path, view.top(path)) == describe(path, found)

    def _gentle(self, run, ledger, turn, changed):
        was, now = turn.was, turn.now
        for url, _ in sorted(was.versions - now.versions):
            yield "gentle", f"a version of {url} is gone"
        markers = {each.surveys[-1].marker for each in ledger.runs}
        remaining = {file.digest for file in now.files.values()}
        for path in changed:
            if path in markers and path not in now.files:
                continue  # to take a marker away is always safe
            if (path, was.digest(path)) in ledger.moved and was.digest(path) not in remaining:
                yield "gentle", f"{path} was moved there, and is now nowhere"
            if path not in markers and not self._is_as_left(run, path, was):
                yield "gentle", f"{path} was changed, though it was not as the run left it"
            elif not self._is_as_found(run, path, now):
                yield "undone", f"{path} was changed, but not to what the run found"

    def _undone(self, run, ledger, turn):
        code, survey, denied = turn.ran.code, run.surveys[-1], self._world.denied
        if code == KILLED or not on_s3(run.request.target):
            return
        has_moves = any(each.request.is_move for each in ledger.runs)
        if code and run.is_recorded and run.made and run.is_versioned and not (denied or has_moves):
            yield "willing", f"exit {code}"
        if code == 2 or (code and (denied or not run.is_versioned)):
            return
        due = {path for path in run.made if self._is_as_left(run, path, turn.was)}
        due -= {each.origin for survey in run.surveys for each in survey.files}
        # Only its source shows whose the write of a killed head is.
        due -= {each.place for each in run.unheard if turn.was.digest(real(each.source)) != each.file.digest}
        if code or not self._is_last_word(run, ledger, turn):
            due.discard(survey.marker)
        for path in sorted(due):
            if not self._is_as_found(run, path, turn.now):
                yield "undone", f"{path} is as the run left it"

    def _is_last_word(self, run, ledger, turn):
        """Whether nothing speaks against the marker that the run found."""
        first = run.surveys[0]
        author, _ = self._vouchers.get(first.view.digest(first.marker), (run, {}))
        places = {*run.made, *first.stale, *(each.place for each in first.files)} - first.origins
        return (
            run is ledger.runs[-1]
            and not author.is_undone
            and all(turn.now.digest(path) == first.view.digest(path) for path in places - {first.marker})
            and all(
                self._original(path, turn.was.top(path)) == run.made.get(path, first.view.top(path))
                for path in places
            )
        )

    def _vouched(self, run, ledger, turn, changed):
        marker, later = run.surveys[-1].marker, ledger.runs[ledger.runs.index(run) :]
        for path, file in turn.now.files.items():
            author, files = self._vouchers.get(file.digest, (None, {}))
            is_back = path in changed
            if not (is_back or author in later or path == marker):
                continue  # nothing tells the undo of this marker
            for target, digest in files.items():
                # It is not to blame for what was already wrong when the run began.
                earlier = run.surveys[0].view if is_back else turn.was
                is_its_business = target in run.made or target in changed
                if is_its_business and earlier.digest(target) == digest != turn.now.digest(target):
                    yield "vouched", f"{path} of {author.request.run} is there, but its {target} is not"
        if marker:
            yield from (("vouched", f"{path} changed beside {marker}") for path in turn.beside(marker))
