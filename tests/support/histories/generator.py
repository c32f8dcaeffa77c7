"""A seed's history. It is fixed before any step is taken, so every release is put through the same one."""

import itertools
import random
from dataclasses import replace

from tests.support.histories import steps
from tests.support.histories.world import on_s3

# `-` and `.` sort before `/`, and digits after it, so a folder and its siblings interleave in a listing.
FAMILIES = [
    ["qc", "qc-raw", "qc.old", "qc2"],
    ["bams", "bams-1", "bams/deep"],
    ["v2", "latest", "v2 copy"],
    ["a+b", "a+b%20", "日本"],
]
PLAIN = [f"s{number}.{kind}" for number in range(1, 7) for kind in ("bam", "bam.bai", "txt")]
ODD = ["a b.txt", "a+b.bam", "100%25.txt", "#1?.bam", "*[x].txt", "é.bam", "-n", "it's", "<&>", "x\ny", ".x "]
PATTERNS = ["**.bam", "**.{bam,bai}", "**.txt", "*.txt", "qc*", "bams", "*/s1*"]
EXCLUDES = ["qc-raw", "qc", "**.bai", "v2", "latest", "bams/deep", "*.txt"]
FIRST_DELIVERY = 1_000_000  # from this seed on, histories are of deliveries


def generate(seed, root, bucket):
    """The size of a listing's page, and the steps."""
    author = (Author if seed < FIRST_DELIVERY else Courier)(seed, root, bucket)
    return author.dice.choice([3, 5, 8, 1000]), list(author.history())


class Author:
    # The disk is favoured, since it alone has links.
    DISK_ODDS = (0.6, 0.6)  # of the source, and of the target
    LINK_ODDS = 0.6

    def __init__(self, seed, root, bucket):
        self.dice = dice = random.Random(seed)
        self.root = root
        self.source, self.target = (
            f"{root if self.chance(odds) else f's3://{bucket}'}/{side}"
            for side, odds in zip(("src", "dst"), self.DISK_ODDS, strict=True)
        )
        self.local_sides = [side for side in (self.source, self.target) if not on_s3(side)]
        self.folders = [name for family in dice.sample(FAMILIES, 2) for name in family if self.chance(0.8)]
        self.folders = self.folders or ["qc"]
        self.tops = [name for name in self.folders if "/" not in name] or ["qc"]
        self.has_links = bool(self.local_sides) and self.chance(self.LINK_ODDS)
        self.names = []  # that the source has had
        self.serials = itertools.count(1)
        self.here = f"{root}/home"
        self.request = None
        self.runs = []
        self.cures = []

    def chance(self, odds):
        return self.dice.random() < odds

    def history(self):
        if self.has_links:
            for _ in range(self.dice.randint(1, 2)):
                yield from self.link()
        for folder in ["", *self.folders]:
            yield from self.fill(folder, self.dice.choice([1, 2, 3, 4, 12]))
        if self.chance(0.1):
            yield steps.Write(f"{self.source}/empty.txt", "")
        for turn in range(self.dice.randint(3, 5)):
            if self.cures and self.chance(0.6):
                yield self.cures.pop()
            for _ in range(self.dice.randint(1, 3) if turn else self.dice.randint(0, 1)):
                yield from self.change()
            if turn and self.chance(0.3):
                yield from self.lose_ledger()
            yield from self.commands()

    def text(self):
        return f"bytes-{next(self.serials):04}" + "." * self.dice.choice([0, 0, 0, 5, 20])

    def new_name(self, folder=None):
        folder = self.dice.choice(["", *self.folders]) if folder is None else folder
        return f"{folder}/{self.dice.choice(ODD if self.chance(0.25) else PLAIN)}".lstrip("/")

    def old_name(self):
        return self.dice.choice(self.names) if self.names else self.new_name()

    def fill(self, folder, count):
        for name in dict.fromkeys(self.new_name(folder) for _ in range(count)):
            self.names.append(name)
            yield steps.Write(f"{self.source}/{name}", self.text(), self.chance(0.5))

    def change(self):
        weights = {self.add: 4, self.rewrite: 3, self.remove: 3, self.intrude: 3, self.obstruct: 2}
        weights |= {self.damage: 1, self.link: 2 * self.has_links, self.unmount: 2 * self.has_links}
        weights[self.hollow] = len(self.local_sides) / 2
        return self.dice.choices(list(weights), list(weights.values()))[0]()

    def add(self):
        return self.fill(None, self.dice.randint(1, 4))

    def rewrite(self):
        for _ in range(self.dice.randint(1, 2)):
            path = f"{self.source}/{self.old_name()}"
            if not on_s3(path) and self.chance(0.5):
                yield steps.Disguise(path, self.text().rstrip("."))
            else:
                yield steps.Write(path, self.text())

    def remove(self):
        name = self.dice.choice(self.folders) if self.chance(0.3) else self.old_name()
        yield steps.Remove(f"{self.source}/{name}")

    def intrude(self):
        name = self.dice.choice([self.new_name(), self.old_name(), "notes.txt", "theirs/s1.bam"])
        # Some lie just outside the target, under its stem.
        folder = self.target + self.dice.choice(["", "", "", "", "-old", "2"])
        yield steps.Write(f"{folder}/{name}", self.text(), self.chance(0.7))

    def damage(self):
        yield steps.Remove(f"{self.target}/{self.old_name()}")

    def hollow(self):
        name = self.dice.choice(["locks", f"{self.dice.choice(self.folders)}/locks"])
        yield steps.Folder(f"{self.dice.choice(self.local_sides)}/{name}")

    def obstruct(self):
        """Make one file fail, until its cure."""
        name = self.old_name()
        if not on_s3(self.source) and self.chance(0.25):
            yield steps.Pipe(f"{self.source}/pipe.bam")
            self.cures.append(steps.Remove(f"{self.source}/pipe.bam"))
        elif on_s3(self.target):
            yield steps.Deny((f"{self.target}/{name}",))
            self.cures.append(steps.Deny())
        else:
            yield steps.Write(f"{self.target}/{name}/in-the-way", self.text())
            self.cures.append(steps.Remove(f"{self.target}/{name}"))

    def link(self):
        side, other = self.dice.choice(self.local_sides), self.dice.choice(self.local_sides)
        kind = self.dice.choice(["scratch", "scratch", "folder", "folder", "file"])
        if kind == "file":
            name = self.old_name()
            to = name if other != side and self.chance(0.6) else self.old_name()
            yield steps.Link(f"{side}/{name}", f"{other}/{to}")
        elif kind == "scratch":
            name, to = self.dice.choice(self.folders), f"{self.root}/scratch/{next(self.serials)}"
            yield steps.Write(f"{to}/{self.new_name('')}", self.text(), True)
            yield steps.Link(f"{side}/{name}", to)
        else:
            # At the top only, so that no link leads to a folder above itself.
            name, to = self.dice.choice(self.tops), self.dice.choice([*self.tops, "kept"])
            if (side, name) != (other, to):
                yield steps.Write(f"{other}/{to}/{self.new_name('')}", self.text(), True)
                yield steps.Link(f"{side}/{name}", f"{other}/{to}")

    def unmount(self):
        yield steps.Rename(f"{self.root}/scratch", f"{self.root}/unmounted")
        self.cures.append(steps.Rename(f"{self.root}/unmounted", f"{self.root}/scratch"))

    def lose_ledger(self):
        way = self.dice.choice(["clean", "remove", "leave", "leave"])
        if way == "clean":
            yield steps.Clean(folder=self.here)
        elif way == "remove":
            yield steps.Remove(f"{self.here}/.outhaul")
        else:
            folders = [f"{self.root}/home", f"{self.root}/away", f"{self.root}/dst"]
            self.here = self.dice.choice([folder for folder in folders if folder != self.here])

    def commands(self):
        last = self.runs[-1] if self.runs else None
        if last and last.folder == self.here and self.chance(0.2):
            yield from self.resume(last if self.chance(0.7) else self.dice.choice(self.runs))
            return
        if not self.request or self.chance(0.25):
            self.request = self.new_request()
        elif self.chance(0.4):
            self.request = replace(self.request, **self.new_manner(self.request.is_file))
        run = replace(self.request, folder=self.here, run=f"r{len(self.runs) + 1}", kill=self.kill(0.3))
        self.runs.append(run)
        yield run
        if self.chance(0.7 if run.kill else 0.5 if self.cures else 0):
            yield from self.mend_and_resume(run, 0.3)
        elif self.chance(0.3):
            if self.chance(0.3):
                yield from self.damage()
            yield steps.Verify(folder=run.folder, run=run.run)

    def mend_and_resume(self, run, change_odds):
        if self.cures:
            yield self.cures.pop()
        if self.chance(change_odds):
            yield from self.change()
        yield from self.resume(run)

    def resume(self, run):
        if kill := self.kill(0.15):
            yield steps.Resume(folder=run.folder, run=run.run, kill=kill)
        yield steps.Resume(folder=run.folder, run=run.run if self.chance(0.5) else None)
        if self.chance(0.3):
            yield steps.Verify(folder=run.folder, run=run.run)

    def kill(self, odds):
        if not self.chance(odds):
            return None
        deletes = self.chance(0.5 if self.request.is_move else 0.2 * self.request.prunes * bool(self.runs))
        # Only the first run is sure to have much to do.
        count = self.dice.choice([1, 1, 2]) if self.runs else self.dice.randint(1, 12)
        return steps.Kill("delete" if deletes else "write", count)

    def new_manner(self, is_file):
        return {
            "is_move": self.chance(0.4),
            "prunes": not is_file and self.chance(0.55),
            "overwrite": self.dice.choice([None] * 8 + ["true", "standard", "deep", "lenient", "false"]),
        }

    def new_request(self):
        top, name = self.dice.choice(self.tops), self.old_name()
        shapes = [
            {"source": f"{self.source}/", "target": self.target + self.dice.choice(["/", ""])},
            {"source": f"{self.source}/{top}", "target": f"{self.target}/", "is_typed": self.chance(0.4)},
            {"source": f"{self.source}/{top}/", "target": f"{self.target}/{top}/"},
            {"source": f"{self.source}/{name}", "target": f"{self.target}/{name}", "is_file": True},
        ]
        fields = self.dice.choices(shapes, [14, 3, 2, 1])[0]
        is_file = "is_file" in fields
        if not is_file and self.chance(0.25):
            fields["patterns"] = tuple(self.dice.sample(PATTERNS, self.dice.randint(1, 2)))
        if not is_file and self.chance(0.25):
            fields["excludes"] = (self.dice.choice(EXCLUDES),)
        if self.chance(0.2):
            receipts = [f"{self.target}/receipt.jsonl", f"{self.root}/receipt.jsonl", f"{self.source}/{name}"]
            fields["receipt"] = self.dice.choices(receipts, [5, 2, 1])[0]
        return steps.Publish(folder=self.here, **fields, **self.new_manner(is_file))


class Courier(Author):
    """Histories with sums, markers, fresh heads and undo."""

    DISK_ODDS = (0.4, 0.25)
    LINK_ODDS = 0.15

    def __init__(self, seed, root, bucket):
        super().__init__(seed, root, bucket)
        self.folders = self.folders[:3]
        self.state_url = self.dice.choice([None, f"s3://{bucket}/.outhaul-runs/"])
        self.large = self.new_name() if self.chance(0.2) else None

    def history(self):
        if self.has_links:
            yield from self.link()
        for folder in ["", *self.folders]:
            yield from self.fill(folder, self.dice.choice([1, 2, 4]))
        self.names += ["back\\slash.txt"] * self.chance(0.2) + [self.large] * 3 * bool(self.large)
        for name in dict.fromkeys(self.names[-4:]):
            yield self.write(f"{self.source}/{name}", steps.THRESHOLD + 9 if name == self.large else 0)
        # What was there before the bucket kept versions has the version "null".
        versioned_from = self.dice.choices([0, 1, None], [8, 2, 1])[0]
        for turn in range(self.dice.randint(3, 4)):
            for _ in range(self.dice.randint(0, 3)):
                yield from self.change()
            if turn == versioned_from:
                yield steps.KeepVersions()
            if self.cures and self.chance(0.5):
                yield self.cures.pop()
            if turn and self.chance(0.3):
                yield self.new_head()
                if self.chance(0.6):
                    yield self.flip(self.dice.choice([self.source, self.target]))
            yield from self.deliver()
            if self.chance((0.6 if turn else 0.2) if on_s3(self.target) else 0.05):
                yield from self.undo()

    def write(self, path, size=0):
        return steps.Write(
            path, self.text(), True, size, f"l{next(self.serials)}" if self.chance(0.6) else None
        )

    def new_head(self):
        return steps.Remove(f"{self.here}/.outhaul")

    def change(self):
        if self.chance(0.5):
            return super().change()
        side = self.dice.choice([self.source, self.source, self.target])
        return [self.flip(side) if self.chance(0.6) else self.write(f"{side}/{self.old_name()}")]

    def flip(self, side):
        return steps.Flip(f"{side}/{self.old_name()}", chr(ord("A") + next(self.serials) % 26))

    def deliver(self):
        if not self.request or self.chance(0.1):
            self.request = self.new_request()
        elif self.chance(0.4):
            self.request = replace(self.request, **self.new_manner(self.request.is_file))
        run = replace(self.request, run=f"r{len(self.runs) + 1}", kill=self.kill(0.3))
        if self.chance(0.08):
            # Each of these should be refused, or fail with nothing to write.
            mistakes = {"source": f"{self.source}/absent/", "sums": f"{self.source}/SHA256SUMS"}
            mistakes["marker"] = f"{self.dice.choice([self.source, self.target])}/{self.old_name()}"
            run = replace(run, **dict([self.dice.choice(list(mistakes.items()))]))
        elif on_s3(self.target) and self.chance(0.08):
            yield steps.Deny((self.dice.choice([run.sums, run.marker, run.receipt]),))
            self.cures.append(steps.Deny())
        self.runs.append(run)
        yield run
        if self.chance(0.6 if run.kill else 0.5 if self.cures else 0.05):
            yield from self.mend_and_resume(run, 0.2)
        if run.sums and self.chance(0.3):
            if self.chance(0.5):
                yield from [self.flip(self.target)] if self.chance(0.7) else self.damage()
            yield steps.VerifyFrom(folder=f"{self.root}/away", sums=run.sums, is_deep=self.chance(0.8))

    def resume(self, run):
        state_url = run.state_url if self.chance(0.6) else None
        if state_url:
            yield self.new_head()
        if kill := self.kill(0.15):
            yield steps.Resume(folder=self.here, run=run.run, state_url=state_url, kill=kill)
        yield steps.Resume(folder=self.here, run=run.run, state_url=state_url)

    def undo(self):
        run = self.runs[-1] if self.chance(0.8) else self.dice.choice(self.runs)
        if self.cures and self.chance(0.8):
            yield self.cures.pop()
        if self.chance(0.3):
            yield from self.dice.choice([self.intrude, self.damage, self.change])()
        undo = {"folder": self.here, "run": run.run}
        if self.chance(0.35):
            kind = self.dice.choice(["write", "delete"])
            yield steps.Undo(**undo, kill=steps.Kill(kind, self.dice.randint(1, 2), "/dst/"))
            if self.chance(0.3):
                yield self.write(f"{self.target}/{self.old_name()}")
            yield self.dice.choice([steps.ResumeUndo, steps.ResumeUndo, steps.Undo])(**undo)
        else:
            yield steps.Undo(**undo, is_dry=self.chance(0.1))
        if self.chance(0.15):
            yield steps.Resume(**undo)
        elif self.chance(0.2):
            yield steps.Undo(folder=self.here, run=self.dice.choice(self.runs[-2:]).run)

    def kill(self, odds):
        if not self.chance(odds):
            return None
        request = self.request
        kills = [steps.Kill("write", self.dice.randint(1, 2 if self.runs else 6), "/dst/")] * 3
        kills += [
            steps.Kill("write", 1, own) for own in (request.receipt, request.sums, request.marker) if own
        ]
        kills += [steps.Kill("delete", 1, "/src/")] * 2 * request.is_move
        kills += [steps.Kill("delete", self.dice.randint(1, 2), "/dst/")] * bool(self.runs)
        return self.dice.choice(kills)

    def new_manner(self, is_file):
        tag = self.dice.choice([None, None, "batch=1", "batch=2"]) if on_s3(self.target) else None
        return super().new_manner(is_file) | {"is_move": self.chance(0.2), "tag": tag}

    def new_request(self):
        def own(odds, *names):
            return f"{self.target}/{self.dice.choice(names)}" if self.chance(odds) else None

        return replace(
            super().new_request(),
            receipt=own(0.7, "receipt.jsonl"),
            sums=own(0.7, "SHA256SUMS", "MD5SUMS", "aside/all.sha256", "all.md5"),
            marker=own(0.75, "_SUCCESS") or self.dice.choice([None, f"{self.root}/done"]),
            state_url=self.state_url,
            is_in_parts=bool(self.large),
        )
