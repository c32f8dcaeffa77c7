import pytest

from outhaul_core.errors import RequestError
from outhaul_core.request import FileOptions
from outhaul_publisher.inputs.pipeline.rules import read_rules
from outhaul_publisher.inputs.pipeline.templates import task_values

TASK = task_values("RNA:QC:SAMTOOLS_SORT", "RNA:QC:SAMTOOLS_SORT (s1)", "s1", "ab" * 16)
PATH = 'path = "s3://r/o"\n'


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, defaults=None, header="[[publish]]\n"):
        (tmp_path / "publish.toml").write_text(header + text)
        return read_rules("publish.toml", defaults or FileOptions())

    return read


@pytest.mark.parametrize(
    ("process", "selected"),
    [
        ("[]", ["ALIGN", "RNA:ALIGN", "RNA:ALIGN_2", "QC"]),
        ('"ALIGN"', ["ALIGN", "RNA:ALIGN"]),
        ('"RNA:ALIGN"', ["RNA:ALIGN"]),
        ('"RNA:.*|QC"', ["RNA:ALIGN", "RNA:ALIGN_2", "QC"]),
        ('"!ALIGN"', ["RNA:ALIGN_2", "QC"]),
        ('["ALIGN.*", "QC", "!.*_2"]', ["ALIGN", "RNA:ALIGN", "QC"]),
    ],
)
def test_a_selector_matches_the_whole_of_either_name(read, process, selected):
    [rule] = read(f"{PATH}process = {process}")
    assert list(filter(rule.selects, ["ALIGN", "RNA:ALIGN", "RNA:ALIGN_2", "QC"])) == selected


@pytest.mark.parametrize(
    ("text", "target"),
    [
        (PATH, "s3://r/o/qc/a.vcf.gz"),
        ('path = "s3://r"', "s3://r/qc/a.vcf.gz"),
        ('path = "s3://r/./{process|first|lower}//{tag}/"', "s3://r/samtools/s1/qc/a.vcf.gz"),
        (PATH + 'saveAs = "{dir}/{stem}.{tag|upper}{suffix}"', "s3://r/o/qc/a.vcf.S1.gz"),
        (PATH + 'save_as = "{workflow}/{simple_name}{{1}}"', "s3://r/o/RNA/QC/a{1}"),
        (PATH + 'save_as = "{hash}/"', f"s3://r/o/{'ab' * 16}/a.vcf.gz"),
    ],
)
def test_a_target_is_the_path_and_then_the_name(read, text, target):
    assert read(text)[0].target(TASK, "qc/a.vcf.gz") == target


def test_a_tag_is_only_ever_text_below_the_rules_folder(read, tmp_path):
    [rule] = read('path = "{tag}"')
    assert rule.target(TASK | {"tag": "/etc/{hash}"}, "a") == f"{tmp_path}/etc/{{hash}}/a"
    with pytest.raises(RequestError, match=r"holds '\.\.'"):
        rule.target(TASK | {"tag": "../x"}, "a")
    assert read('path = "../o"')[0].target(TASK, "a") == f"{tmp_path.parent}/o/a"


def test_options_override_the_defaults_and_globs_stay_with_the_rule(read):
    defaults = FileOptions(tags="a=1", exclude="*.tmp", base="s3://w/")
    [rule] = read(PATH + 'mode = "move"\nstorageClass = "glacier"\npattern = "*"\ntags.b = 2', defaults)
    assert rule.options == FileOptions(mode="move", storage_class="GLACIER", tags="a=1&b=2")
    assert list(filter(rule.takes, ["a.bam", "a.tmp", "qc/a"])) == ["a.bam"]


def test_a_file_with_every_rule_off_says_so(read, warnings):
    assert read(PATH + "enabled = false") == []
    assert warnings == ["no rule in publish.toml is enabled, so there is nothing to publish"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('process = "A"', "path is missing"),
        (PATH + 'patern = "*"', "unknown key 'patern'; did you mean pattern"),
        (PATH + 'pattern = "{a"', "pattern: the glob"),
        (PATH + 'pattern = ""', "pattern is empty"),
        (PATH + 'process = "*_QC"', r"process '\*_QC' is not a regular expression"),
        (PATH + 'enabled = "ture"', "enabled cannot be 'ture'"),
        (PATH + "failOnError = false", "failOnError .*--no-fail-on-error"),
        (PATH + 'save_as = "a"\nsaveAs = "b"', "save_as is given twice"),
        (PATH + 'save_as = "../{name}"', "save_as .* leads out of path"),
        (PATH + 'save_as = "{name.__class__}"', "unknown field"),
        (PATH + 'save_as = "{name|lowr}"', "unknown filter 'lowr'; did you mean lower"),
        (PATH + 'save_as = "{name"', ".*lone brace"),
        ('path = "${params.outdir}/bam"', ".*is Groovy"),
        ('path = "s3://{tag}/o"', ".*does not name a bucket"),
        ('path = "s3:/r/o"', ".*is not a URL"),
    ],
)
def test_a_bad_rule_is_named_by_its_number(read, text, message):
    with pytest.raises(RequestError, match=f"^publish.toml, rule 2: {message}"):
        read(f"{PATH}[[publish]]\n{text}")


@pytest.mark.parametrize("text", ["", PATH, "publish = 3", "[[publishDir]]\n" + PATH])
def test_a_file_without_rules_is_shown_how_one_begins(read, text):
    with pytest.raises(RequestError, match=r"\[\[publish\]\]"):
        read(text, header="")
