"""The tests' own nf-amazon gives Nextflow enough of S3 to be the reference for outhaul's results."""

import os
import subprocess

from tests.support.nextflow.runs import s3_config

PIPELINE = """
process MADE {
    publishDir "s3://${params.results}/made", mode: 'copy'
    output:
    path 'a b+c.txt'
    path 'tree'
    script:
    '''
    echo a > 'a b+c.txt'
    mkdir -p tree/deep tree/empty
    echo b > tree/deep/b.txt
    '''
}

process STORED {
    storeDir "s3://${params.work}/store"
    publishDir "s3://${params.results}/stored", mode: 'copy', overwrite: true
    publishDir "s3://${params.results}/kept", mode: 'copy', pattern: '*.bam'
    publishDir 'local', mode: 'copy'
    output:
    path '*.bam'
    path 'tree'
    script:
    'exit 1'
}

workflow {
    MADE()
    STORED()
}
"""
STORED = {"x y+z.bam": b"x", "tree/c.txt": b"c", "tree/deep/d.txt": b"d"}


def test_nextflow_publishes_files_and_directories_to_and_from_s3(release, minio, tmp_path):
    work, results = minio.bucket(), minio.bucket()
    for key, body in STORED.items():
        minio.client.put_object(Bucket=work, Key=f"store/{key}", Body=body)
    for key in "made/a b+c.txt", "made/tree/stale", "stored/x y+z.bam", "stored/tree/stale", "kept/x y+z.bam":
        minio.client.put_object(Bucket=results, Key=key, Body=b"old")
    (tmp_path / "main.nf").write_text(PIPELINE)
    (tmp_path / "nextflow.config").write_text(s3_config(minio))

    command = ["nextflow", "run", "main.nf", "--work", work, "--results", results]
    ran = subprocess.run(command, cwd=tmp_path, env=os.environ | release.env, capture_output=True, text=True)

    assert ran.returncode == 0, ran.stdout + ran.stderr
    keys = [each["Key"] for each in minio.client.list_objects_v2(Bucket=results)["Contents"]]
    files = [key for key in keys if not key.endswith("/")]
    assert {key: minio.client.get_object(Bucket=results, Key=key)["Body"].read() for key in files} == {
        "made/a b+c.txt": b"a\n",
        "made/tree/deep/b.txt": b"b\n",
        "kept/x y+z.bam": b"old",
        "stored/tree/stale": b"old",  # from S3 to S3, Nextflow merges a directory with the one that is there
        **{f"stored/{key}": body for key, body in STORED.items()},
    }
    assert {key: (tmp_path / "local" / key).read_bytes() for key in STORED} == STORED
