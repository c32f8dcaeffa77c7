"""Run outhaul beside its peers, check every result, and judge each figure against its target.

Exits 1 if a figure misses what it must reach, or if a run that it needs was incomplete.
"""

import argparse
import sys

from botocore.exceptions import BotoCoreError, ClientError

from benchmarks import deliveries, proportion, real_bytes, real_stores, report, rows
from benchmarks.race import Options
from benchmarks.tools import CHECKOUT
from outhaul_core.errors import OuthaulError

ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (
        *(rows.small, rows.tls, rows.celery, rows.mixed, rows.huge, rows.tail, rows.tail_huge),
        *(rows.again, rows.one_file, rows.throttled, rows.scale_out, rows.listing, rows.memory),
        *(rows.head_cpu, real_stores.minio, real_bytes.upload, real_bytes.download, real_bytes.local_copy),
        *(real_bytes.upload_large, real_bytes.download_large, deliveries.upload_again, deliveries.sums),
        proportion.proportion,
    )
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} (default: all)")
    add("--scale", type=float, default=1.0, help="multiply every workload, for a quick trial")
    add("--repeats", type=int, default=3, help="runs of a command that takes under 10 s; the median counts")
    add("--peers-only", action="store_true", help="leave outhaul out")
    add(
        "--write",
        action="store_true",
        help="update the performance page and its chart (at full scale only)",
    )
    add("--source", metavar="URL", help="copy this prefix of your own instead; S3 charges for the requests")
    add("--target", metavar="URL", help="write beneath new prefixes here, each emptied after its run")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row is called {', '.join(sorted(unknown))}: choose from {', '.join(ROWS)}")
    if bool(arguments.source) != bool(arguments.target) or (arguments.source and arguments.rows):
        parser.error("--source and --target go together, and without rows")
    if not 0 < arguments.scale <= 100 or arguments.repeats < 1:
        parser.error("--scale must be above 0 and at most 100, and --repeats at least 1")
    return arguments


def main() -> int:
    arguments = _arguments()
    options = Options(arguments.scale, arguments.repeats, arguments.peers_only)
    results = {}
    try:
        if arguments.source:
            results["own"] = real_stores.own_buckets(options, arguments.source, arguments.target)
        else:
            for name in arguments.rows or ROWS:
                print(name, file=sys.stderr)
                results[name] = ROWS[name](options)
    except (OuthaulError, BotoCoreError, ClientError) as error:
        print(f"error: {error}", file=sys.stderr)
        return getattr(error, "exit_code", 3)
    print(report.tables(results))
    if arguments.write and (options.scale != 1 or options.peers_only or arguments.source):
        print("the docs hold only the standard rows at full scale, so nothing was written", file=sys.stderr)
    elif arguments.write:
        report.write(results, list(ROWS), CHECKOUT / "docs/reference/performance.md")
    verdicts = {check.verdict for result in results.values() for check in result.checks}
    return int(not options.peers_only and bool(verdicts & {"missed", "no result"}))


if __name__ == "__main__":
    sys.exit(main())
