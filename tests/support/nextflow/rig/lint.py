"""`python -m tests.support.nextflow.rig.lint FOLDER...` runs CodeNarc over the Groovy in those folders."""

import subprocess
import sys
from pathlib import Path

from outhaul_core.errors import OuthaulError
from tests.support.nextflow import releases

RULES = releases.RIG / "codenarc.groovy"
# By itself, CodeNarc passes a file that it cannot parse.
SCRIPT = """
for (name in args[0].split(',')) {
    org.codehaus.groovy.control.SourceUnit.create(name, new File(name).getText('UTF-8')).with {
        parse(); completePhase(); convert()
    }
}
org.codenarc.CodeNarc.main("-sourcefiles=${args[0]}", *args.tail())
"""


def main(folders: list[str]) -> int:
    try:
        jars = releases.fetch_jars("codenarc")
    except OuthaulError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    files = sorted(str(file) for folder in folders for file in Path(folder).rglob("*.groovy"))
    command = [
        *(releases.java(), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", jars / "*"),
        *("groovy.ui.GroovyMain", "-e", SCRIPT, ",".join(files)),
        *(f"-rulesetfiles={RULES.as_uri()}", "-report=text:stdout"),
        *(f"-maxPriority{priority}Violations=0" for priority in (1, 2, 3)),
    ]
    ran = subprocess.run(command, capture_output=True, text=True)
    if ran.returncode:
        said = (ran.stdout + ran.stderr).splitlines()
        print(*(line for line in said if not line.startswith(("SLF4J", "\tat "))), sep="\n")
    else:
        print(f"CodeNarc found nothing in {len(files)} files")
    return ran.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
