"""What a history is made of: chores, which a user does by hand, and commands. Each prints as shell."""

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.support.histories.world import on_s3, place, real

LONG_AGO = 1_600_000_000
THRESHOLD = 5 << 20  # S3's smallest part


def quote(word):
    return shlex.quote(word).replace("\n", r"'$'\n''")


def shell(words):
    return " ".join(map(quote, words))


def given(options):
    return [word for option in options if option[1] for word in option]


class Chore:
    """`do(world)` may raise OSError where earlier steps have made it impossible. It is then passed over."""


@dataclass(frozen=True)
class Write(Chore):
    path: str
    text: str
    is_old: bool = False
    size: int = 0  # dots make it up
    label: str | None = None  # on S3, for its tags, headers and metadata

    def do(self, world):
        text, label = self.text.ljust(self.size, "."), self.label
        if on_s3(self.path):
            dress = {"Tagging": f"t={label}", "ContentType": f"x/{label}", "CacheControl": label}
            dress = dress | {"Metadata": {"m": label}} if label else {}
            world.client.put_object(**world.object(self.path), Body=text.encode(), **dress)
            return
        path = Path(self.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(text)
        if self.is_old:
            os.utime(path, (LONG_AGO, LONG_AGO))

    def __str__(self):
        path, text = quote(self.path), quote(self.text)
        if self.size:
            text = f"%-{self.size}s {text} | tr ' ' ."
        if on_s3(self.path):
            labelled = f"  # with tags and headers of {self.label}" if self.label else ""
            return f"printf {text} | aws s3 cp - {path}{labelled}"
        dated = f"; touch -d @{LONG_AGO} {path}" if self.is_old else ""
        return f"printf {text} | install -D /dev/stdin {path}{dated}"


@dataclass(frozen=True)
class Disguise(Chore):
    """Other bytes in the same local file, with its size and date, as `cp -p` can leave."""

    path: str
    text: str

    def do(self, world):
        path = Path(self.path)
        if not path.is_file():
            raise FileNotFoundError(path)
        was = path.stat()
        path.write_text(self.text.ljust(was.st_size, "."))
        os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))

    def __str__(self):
        path = quote(self.path)
        return f"printf {self.text} > t; truncate -r {path} t; touch -r {path} t; cp -p t {path}; rm t"


@dataclass(frozen=True)
class Flip(Chore):
    """Another last byte. On a disk the file keeps its date."""

    path: str
    letter: str

    def do(self, world):
        if not (file := world.look().files.get(real(self.path))) or not file.size:
            raise FileNotFoundError(self.path)
        text = world.read(self.path)[:-1].decode() + self.letter
        (Write if on_s3(self.path) else Disguise)(self.path, text).do(world)

    def __str__(self):
        return f"# the last byte of {quote(self.path)} becomes {self.letter}, with the same date on a disk"


@dataclass(frozen=True)
class Remove(Chore):
    path: str

    def do(self, world):
        if on_s3(self.path):
            for url in world.look().files:
                if f"{url}/".startswith(f"{self.path}/"):
                    world.client.delete_object(**world.object(url))
        elif os.path.isdir(self.path) and not os.path.islink(self.path):
            shutil.rmtree(self.path)
        else:
            Path(self.path).unlink(missing_ok=True)

    def __str__(self):
        path = quote(self.path)
        return f"aws s3 rm {path}; aws s3 rm --recursive {path}/" if on_s3(self.path) else f"rm -rf {path}"


@dataclass(frozen=True)
class Link(Chore):
    path: str
    to: str

    def do(self, world):
        if place(self.path) != self.path:
            raise OSError("a link behind a link could make a tree endless")
        Remove(self.path).do(world)
        Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        os.symlink(self._text, self.path)

    @property
    def _text(self):
        return os.path.relpath(self.to, os.path.dirname(self.path))

    def __str__(self):
        return f"{Remove(self.path)}; {shell(['ln', '-s', '--', self._text, self.path])}"


@dataclass(frozen=True)
class Rename(Chore):
    path: str
    to: str

    def do(self, world):
        os.rename(self.path, self.to)

    def __str__(self):
        return shell(["mv", "-T", self.path, self.to])


@dataclass(frozen=True)
class Folder(Chore):
    path: str

    def do(self, world):
        os.makedirs(self.path)

    def __str__(self):
        return shell(["mkdir", "-p", self.path])


@dataclass(frozen=True)
class Pipe(Chore):
    path: str

    def do(self, world):
        os.mkfifo(self.path)

    def __str__(self):
        return shell(["mkfifo", self.path])


@dataclass(frozen=True)
class Deny(Chore):
    """From now on, writes are denied to these keys and no others."""

    urls: tuple[str, ...] = ()

    def do(self, world):
        world.denied.clear()
        world.denied.update(self.urls)

    def __str__(self):
        return f"# the store now denies writes to {list(self.urls) or 'nothing'}"


class KeepVersions(Chore):
    def do(self, world):
        world.client.put_bucket_versioning(Bucket=world.bucket, VersioningConfiguration={"Status": "Enabled"})
        world.is_versioned = True

    def __str__(self):
        return "# the bucket now keeps versions"


@dataclass(frozen=True)
class Kill:
    kind: str  # "write" or "delete"
    count: int
    within: str = ""  # only paths that hold this are counted

    def __str__(self):
        return f"SIGKILL at {self.kind} {self.count}" + f" of *{self.within}*" * bool(self.within)


@dataclass(frozen=True, kw_only=True)
class Command:
    folder: str  # where it runs, and so whose ledger it uses
    run: str | None = None
    kill: Kill | None = None
    state_url: str | None = None

    def __str__(self):
        return f"(cd {self.folder}; outhaul {shell(self.arguments)})" + f"  # {self.kill}" * bool(self.kill)


@dataclass(frozen=True, kw_only=True)
class Publish(Command):
    """The source is a folder's contents (`qc/`), a folder into a folder (`qc`), or a file to its own name."""

    source: str
    target: str
    is_file: bool = False
    is_typed: bool = False
    is_move: bool = False
    prunes: bool = False
    overwrite: str | None = None
    patterns: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    receipt: str | None = None
    sums: str | None = None
    marker: str | None = None
    tag: str | None = None
    is_in_parts: bool = False

    @property
    def arguments(self):
        words = ["publish", self._typed(self.source), self._typed(self.target)]
        words += ["--mode", "move"] * self.is_move + ["--prune"] * self.prunes
        words += ["--source-type", "directory"] * self.is_typed
        options = [("--pattern", glob) for glob in self.patterns]
        options += [("--exclude", glob) for glob in self.excludes]
        options += [("--overwrite", self.overwrite), ("--receipt", self.receipt), ("--run-name", self.run)]
        options += [("--sums", self.sums), ("--marker", self.marker), ("--state-url", self.state_url)]
        options += [("--tag", self.tag), ("--multipart-threshold", self.is_in_parts and str(THRESHOLD))]
        return [*words, *given(options), "--json"]

    def _typed(self, path):
        if on_s3(path):
            return path
        relative = os.path.relpath(path, self.folder)
        return ("" if relative.startswith(".") else "./") + relative + "/" * path.endswith("/")


class Resume(Command):
    @property
    def arguments(self):
        return ["resume", *filter(None, [self.run]), *given([("--state-url", self.state_url)]), "--json"]


class Verify(Command):
    @property
    def arguments(self):
        return ["verify", self.run]


@dataclass(frozen=True, kw_only=True)
class VerifyFrom(Command):
    sums: str
    is_deep: bool

    @property
    def arguments(self):
        return ["verify", "--from", self.sums, *["--deep"] * self.is_deep]


@dataclass(frozen=True, kw_only=True)
class Undo(Command):
    is_dry: bool = False

    @property
    def arguments(self):
        return ["undo", self.run, "--dry-run" if self.is_dry else "--yes"]


@dataclass(frozen=True, kw_only=True)
class ResumeUndo(Command):
    """Taken only if the undo of `run` has just been killed. The player then fills in that undo's id."""

    undo: str | None = None

    @property
    def arguments(self):
        return ["resume", self.undo]


class Clean(Command):
    arguments = ("clean", "--before", "0s")
