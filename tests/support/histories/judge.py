"""The promises, held against what each command found and what it left."""

import json
import os
import time
from collections import defaultdict
from dataclasses import dataclass, field

from tests.support.histories import deliveries, steps, undoing
from tests.support.histories.survey import Survey
from tests.support.histories.world import KILLED, Turn, on_s3, real

PROMISES = {
    "whole": "after exit 0, every selected file is at its target",
    "kept": "bytes never vanish, unless the user asked for just that",
    "bounded": "nothing is written or deleted that was not asked for",
    "refusal": "exit 2 has written nothing",
    "finished": "the resume of a finished run does nothing",
    "willing": "with no obstacle, the command exits 0",
    "tidy": "after exit 0, a move's sources and a copy's stale files are gone",
    "faithful": "between local paths, dates and empty folders arrive too",
    "receipt": "after exit 0, the receipt lists every selected file",
    "verify": "verify fails while a file is missing, and passes after a clean run",
    "civil": "the command ends, with a documented code and no traceback",
    "marker": "the marker is gone while its run writes and after it fails, and comes last, with the summary",
    "sums": "after exit 0, the sums file has the true digest of every selected file",
    "recipient": "verify --from fails just when a listed file is missing or differs, and names it",
    "thrifty": "a repeat writes no file again, with the ledger or without",
    "replaced": "the receipt and the summary are never wrong about what was replaced",
    "undone": "undo brings back the bytes, tags and headers of each key that only its run has touched",
    "gentle": "undo changes nothing else, removes no version, and loses no moved file",
    "vouched": "undo leaves a marker only with the files that it vouches for",
}
CLOCK_SLACK_S = 2  # S3 dates to the second


@dataclass
class Ledger:
    """What one folder's ledger can know. The sets hold a target's place with its digest."""

    runs: list = field(default_factory=list)
    copied: set = field(default_factory=set)
    moved: set = field(default_factory=set)


class Run:
    def __init__(self, survey):
        self.request = survey.request
        self.surveys = [survey]  # one before each of its commands
        self.owed = {each.target: each for each in survey.files}
        self.versions = defaultdict(set)  # by target, the digests that its source has had meanwhile
        self.kept = set()  # targets that --overwrite may have left alone
        self.disturbed = set()  # targets that others have touched since it began
        self.left = {}  # by target, both sides as its last command left them
        self.has_unmet_change = False  # its files changed, and every resume since was killed
        self.receipt = None  # the digest of the last that it wrote
        self.began_by = None
        self.found = {}  # by each place that it changed, the last top there that was not its own
        self.made = {}  # by place, the top that its last change left
        self.unheard = []  # the files that it wrote in commands that were killed
        self.is_versioned = True  # all its changes were made with versions kept
        self.is_undone = False  # an undo has begun on it
        self.is_recorded = self.has_succeeded = self.is_finished = False

    def sides(self, view):
        return {
            target: [(real(path), view.digest(real(path))) for path in (each.source, target)]
            for target, each in self.owed.items()
        }

    def missing(self, view):
        return [
            target
            for target in self.owed
            if (digest := view.digest(real(target))) not in self.versions[target]
            and not (digest and target in self.kept | self.disturbed)
        ]


class Judge:
    """Call `before` and `after` around each command. Chores need no word, but for `interrupt`."""

    def __init__(self, world):
        self._world = world
        self._ledgers = defaultdict(Ledger)
        self._runs = {}
        self._just_succeeded = None
        self._delivered = {}  # by target, what the last run to succeed there was asked, and left
        self._undoing = undoing.UndoJudge(world)

    def interrupt(self):
        self._just_succeeded = None

    def before(self, command):
        self._was = self._world.look()
        self._started = time.time()
        for folder in list(self._ledgers):
            if not os.path.exists(f"{folder}/.outhaul/ledger.sqlite"):
                del self._ledgers[folder]
        self._ledger = self._ledgers[command.folder]
        if isinstance(command, steps.Resume) and command.state_url:
            self._adopt(self._runs.get(command.run))
        # Which run a bare resume takes is known only afterwards.
        requests = [command] if isinstance(command, steps.Publish) else []
        if isinstance(command, steps.Resume):
            requests = [run.request for run in self._ledger.runs]
        self._surveys = {each.run: Survey(each, self._was, self._world.denied) for each in requests}
        self._sides = {run: run.sides(self._was) for run in self._ledger.runs}

    def _adopt(self, run):
        if run and run not in self._ledger.runs:
            self._ledger.runs.append(run)
            run.is_recorded = False  # it may have been killed before its first checkpoint

    def after(self, command, ran):
        """The promises that it broke, each with how."""
        self._now = self._world.look()
        self._changes = self._was.differences(self._now)
        self._turn = Turn(self._was, self._now, self._world.take_log(), ran)
        just_succeeded, self._just_succeeded = self._just_succeeded, None
        broken = []
        if ran.code not in (0, 1, 2, 3) and not (ran.code == KILLED and command.kill):
            broken.append(("civil", f"exit {ran.code}"))
        if "Traceback" in ran.err or "own fault" in ran.err:
            broken.append(("civil", "it reports a fault of its own"))
        if ran.code == 2:
            broken += [("refusal", f"{path} changed") for path in self._changes]
        match command:
            case steps.Publish():
                broken += self._publish(command, ran)
            case steps.Resume():
                broken += self._resume(command, ran)
            case steps.Verify():
                broken += self._verify(self._runs.get(command.run), ran, just_succeeded)
            case steps.VerifyFrom():
                broken += self._idle("bounded")
                broken += deliveries.recipient(self._world, command, self._turn)
            case steps.Undo(is_dry=True):
                broken += self._idle("gentle")
            case steps.Undo() | steps.ResumeUndo():
                broken += self._undo(self._runs.get(command.run))
            case steps.Clean():
                del self._ledgers[command.folder]
                broken += self._idle("bounded")
                broken += [("willing", f"exit {ran.code}")] if ran.code and self._ledger.runs else []
        return broken

    def _idle(self, promise):
        return [(promise, f"{path} changed") for path in self._changes]

    def _undo(self, run):
        if run not in self._ledger.runs:
            yield from self._idle("gentle")
            return
        yield from self._undoing.judge(run, self._ledger, self._turn)
        run.is_undone = True
        # A resume may not pass over what the undo took, as it may what a stranger did.
        for target, (_, there) in run.sides(self._now).items():
            if there[0] in self._changes:
                run.left[target][1] = there

    def _publish(self, command, ran):
        survey = self._surveys[command.run]
        run = self._runs[command.run] = Run(survey)
        run.began_by = time.time()
        self._ledger.runs.append(run)
        if ran.code not in (0, KILLED) and not survey.obstacles:
            yield "willing", f"exit {ran.code}"
        if ran.code == 0:
            yield from (("whole", f"{source} could not be read") for source in survey.unseen)
            yield from self._tidy(survey)
            yield from self._faithful(survey)
        yield from self._thrifty(survey)
        yield from self._work(run, ran)

    def _resume(self, command, ran):
        runs = self._ledger.runs
        unfinished = [run for run in runs if not run.has_succeeded]
        name = command.run or (json.loads(ran.out)["name"] if ran.out else None)
        if not name and len(unfinished) == 1:
            name = unfinished[0].request.run
        run = next((run for run in runs if run.request.run == name), None)
        if not run:
            yield from self._idle("bounded")
            return
        if run.is_finished:
            yield from self._idle("finished")
            if ran.code and command.run and not run.is_undone:
                yield "finished", f"exit {ran.code}"
            return
        survey = self._surveys[name]
        run.surveys.append(survey)
        is_as_left = self._sides[run] == run.left and not (run.disturbed or run.has_unmet_change)
        run.has_unmet_change = ran.code == KILLED and not is_as_left
        for target, (source, there) in self._sides[run].items():
            if there != run.left[target][1]:
                run.disturbed.add(target)
            if source != run.left[target][0] and not source[1]:
                del run.owed[target]
        # A move may have emptied its own source, but a source that was never readable stays a failure.
        obstacles = [each for each in survey.obstacles if each != "the source holds no file"]
        is_clear = run.owed and not obstacles and not any(each.unseen for each in run.surveys)
        is_clear = is_clear and len(run.owed) == len(run.surveys[0].files) and not run.is_undone
        if ran.code not in (0, KILLED) and run.is_recorded and is_as_left and is_clear:
            yield "willing", f"exit {ran.code}"
        if ran.code == 0:
            unseen = set(survey.unseen) & set(run.surveys[0].unseen)
            yield from (("whole", f"{source} could not be read") for source in sorted(unseen))
        yield from self._work(run, ran)

    def _work(self, run, ran):
        """Judge a command that drove the run, and note what it leaves."""
        survey = run.surveys[-1]
        for each in survey.files:
            run.versions[each.target].add(each.file.digest)
            if survey.leaves_alone(each):
                run.kept.add(each.target)
        self._record(run)
        yield from deliveries.marker(self._world, run, self._turn)
        yield from self._losses(run, ran)
        yield from self._additions(run)
        if survey.receipt in self._changes:
            run.receipt = self._now.digest(survey.receipt)
        run.left = run.sides(self._now)
        run.is_recorded |= bool(self._changes or ran.out) and ran.code != 2
        yield from deliveries.replaced(self._world, run, self._turn)
        is_marked = survey.marker in self._changes and survey.marker in self._now.files
        if is_marked:
            self._undoing.vouch(run, self._now)
        if ran.code == 0 or is_marked:
            for target in run.missing(self._now):
                if target not in run.disturbed:
                    yield (
                        "whole",
                        f"{target} {'differs' if real(target) in self._now.files else 'is missing'}",
                    )
            yield from self._receipt(run)
            yield from deliveries.sums(self._world, run, self._turn)
        if ran.code == 0:
            for each in survey.files:
                # A resume does not look again at a file that has been copied.
                is_fresh = each.target in run.owed and run.owed[each.target].file == each.file
                is_dressed = run.request.overwrite != "deep"  # which skips a file whatever its tags
                if is_fresh and is_dressed and each.target not in run.kept | run.disturbed:
                    self._delivered[each.target] = run.request, each.file, self._now.files.get(each.place)
            sources_remain = any(source[1] for source, _ in run.left.values())
            run.has_succeeded, run.is_finished = True, not (run.request.is_move and sources_remain)
            self._just_succeeded = None if run.disturbed else run

    def _record(self, run):
        for path in filter(self._turn.changed, {*self._was.files, *self._now.files}):
            if path not in run.made or self._was.top(path) != run.made[path]:
                run.found[path] = self._was.top(path)
            run.made[path] = self._now.top(path)
            run.is_versioned &= self._world.is_versioned
        if self._turn.ran.code == KILLED:
            run.unheard += [each for each in run.surveys[-1].files if self._turn.changed(each.place)]
        for each in (each for survey in run.surveys for each in survey.files):
            if self._now.digest(real(each.target)) == each.file.digest:
                record = real(each.target), each.file.digest
                self._ledger.copied.add(record)
                if run.request.is_move and each.origin in self._was.files.keys() - self._now.files.keys():
                    self._ledger.moved.add(record)

    def _losses(self, run, ran):
        was, now = self._was, self._now
        remaining = {file.digest for file in now.files.values()}
        for path, file in was.files.items():
            if now.digest(path) == file.digest:
                continue
            is_lost = file.digest not in remaining
            if path in now.files:
                verb, is_asked = "replaced", self._may_replace(run, path)
            else:
                verb = "deleted"
                is_asked = self._may_move(run, path) or self._may_prune(run, ran, path, is_lost)
                is_asked |= path == run.surveys[-1].marker and path not in run.surveys[-1].origins
            if not is_asked and is_lost:
                yield "kept", f"{path} was {verb}, and its bytes are now nowhere"
            elif not is_asked:
                yield "bounded", f"{path} was {verb}"
        goes = set()
        for survey in run.surveys:
            goes |= survey.stale | {each.place for each in survey.files} | survey.own
            goes |= survey.links | survey.folders.keys() if run.request.is_move else set()
        parents = {os.path.dirname(path) for path in [*was.files, *was.links, *was.folders]}
        gone = {link for link in was.links if now.links.get(link) != was.links[link]}
        gone |= was.folders - parents - now.folders
        # A killed run may have emptied a folder, and left its removal to the resume.
        yield from (
            ("bounded", f"{path} was removed")
            for path in sorted(gone - goes)
            if not any(each.startswith(f"{path}/") for each in filter(None, goes | run.surveys[0].origins))
        )

    def _may_replace(self, run, path):
        survey = run.surveys[-1]
        if path in survey.origins:
            return path == survey.receipt and self._was.digest(path) == run.receipt
        return path in survey.own or any(
            each.place == path and self._now.digest(path) == each.file.digest and survey.may_replace(each)
            for each in survey.files
        )

    def _may_move(self, run, path):
        """A source that is not behind a link may go once each of its targets has held its bytes."""
        copies = [each for each in run.surveys[-1].files if each.origin == path]
        return (
            run.request.is_move
            and any(not each.is_linked for each in copies)
            and all(
                self._now.digest(real(each.target)) == each.file.digest
                for each in copies
                if not each.is_linked
            )
        )

    def _may_prune(self, run, ran, path, is_lost):
        survey, file = run.surveys[-1], self._was.files[path]
        # Its own files are written after the prune, and may fail then.
        has_failed = ran.code not in (0, KILLED) and (
            not survey.own & self._world.denied or ran.json["failed"]
        )
        if has_failed or survey.unseen or path in survey.origins:
            return False
        if survey.is_absent and not run.request.is_move and len(run.surveys) == 1:
            return False
        if not any(path in each.stale for each in run.surveys) or file.date > run.began_by + CLOCK_SLACK_S:
            return False
        if is_lost and (path, file.digest) in self._ledger.moved:
            return False
        return not run.request.is_move or (path, file.digest) in self._ledger.copied

    def _additions(self, run):
        if any(survey.feeds_itself for survey in run.surveys):
            return  # its listing may then meet its own writes
        asked = {each.place for survey in run.surveys for each in survey.files}
        for path in sorted(self._now.files.keys() - self._was.files.keys() - asked):
            if path not in run.surveys[-1].own:
                yield "bounded", f"{path} was written"

    def _tidy(self, survey):
        if survey.obstacles:
            return
        if survey.request.is_move:
            kept = {each.origin for each in survey.files if survey.leaves_alone(each)}
            for each in survey.files:
                if not each.is_linked and each.origin in self._now.files and each.origin not in kept:
                    yield "tidy", f"{each.source} was not moved"
        elif not self._was.links:
            url = survey.request.state_url
            known = (
                *self._ledger.runs,
                *(run for run in self._runs.values() if url and run.request.state_url == url),
            )
            moves = [run for run in known if run.request.is_move]
            spared = {each.place for run in moves for earlier in run.surveys for each in earlier.files}
            for path in sorted(survey.stale & self._now.files.keys() - spared):
                if self._now.files[path].arrived < self._started - CLOCK_SLACK_S:
                    yield "tidy", f"{path} was not pruned"

    def _thrifty(self, survey):
        request = survey.request
        if request.overwrite not in (None, "standard") or self._was.links:
            return
        for each in survey.files:
            earlier, *files = self._delivered.get(each.target, [None])
            if (
                files != [each.file, each.found]
                or earlier.tag != request.tag
                or each.place not in self._changes
            ):
                continue
            # MinIO stores no checksum that would prove a copy in parts.
            is_in_parts = on_s3(each.source) and on_s3(each.target) and each.file.size > steps.THRESHOLD
            if not is_in_parts or (request.state_url and request.state_url == earlier.state_url):
                yield "thrifty", f"{each.target} was written again"

    def _faithful(self, survey):
        request = survey.request
        if on_s3(request.source) or on_s3(request.target):
            return
        for each in survey.files:
            copy = self._now.files.get(each.place)
            if copy and not each.found and abs(copy.date - each.file.date) > 0.001:
                yield "faithful", f"{each.target} does not have its source's date"
        if not request.patterns:
            for target in survey.folders.values():
                if not os.path.isdir(target):
                    yield "faithful", f"the folder {target} is missing"

    def _receipt(self, run):
        path = run.surveys[-1].receipt  # where it led before the command, which may move a link on the way
        if not path:
            return
        try:
            lines = self._world.read(path).splitlines() if real(path) in self._now.files else []
            listed = {real(json.loads(line)["target"]) for line in lines}
        except ValueError:
            listed = set()
        yield from (("receipt", f"{each} is not in it") for each in run.owed if real(each) not in listed)

    def _verify(self, run, ran, just_succeeded):
        yield from self._idle("bounded")
        if run and ran.code == 0:
            yield from (("verify", f"it passed without {target}") for target in run.missing(self._now))
        elif run and run is just_succeeded and not run.missing(self._now):
            yield "verify", f"exit {ran.code}, straight after exit 0"
