"""Making and reading trees of files, with no code of outhaul's."""

import os
import subprocess
from pathlib import Path

EMPTY_FOLDER = None


def make(folder, files, age_s=0):
    for name, text in files.items():
        path = Path(folder, name)
        if text is EMPTY_FOLDER:
            path.mkdir(parents=True, exist_ok=True)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (path.stat().st_mtime - age_s,) * 2)
    return Path(folder)


def staged_sizes(task_folder):
    """The features that the links in a task's folder call for, by `find`."""

    def find(*words):
        return subprocess.check_output(["find", *words], text=True).split("\0")[:-1]

    links = find(task_folder, "-type", "l", "-not", "-lname", f"{task_folder}/*", "-print0")
    sizes = [sum(map(int, find("-L", link, "-type", "f", "-printf", r"%s\0"))) for link in links]
    return {"input_bytes": sum(sizes), "largest_input_bytes": max(sizes, default=0)}


def on_disk(folder):
    """Each file's text, each link's `-> target`, and each empty folder."""
    tree = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                tree[name] = f"-> {path.readlink()}"
            elif path.is_file():
                tree[name] = path.read_text()
            elif not any(path.iterdir()):
                tree[name] = EMPTY_FOLDER
    return tree


def in_bucket(server, bucket, prefix=""):
    """Each object's text. Folders' markers are left out."""
    pages = server.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    keys = [each["Key"] for page in pages for each in page.get("Contents", []) if each["Key"][-1] != "/"]
    return {
        key.removeprefix(prefix): server.client.get_object(Bucket=bucket, Key=key)["Body"].read().decode()
        for key in keys
    }
