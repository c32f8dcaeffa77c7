"""Publish each sample as soon as it is ready, while the others are still being worked on.

python pipeline.py s3://work/run1 s3://results/run1
"""

import sys
from concurrent.futures import Future, ThreadPoolExecutor, as_completed

import boto3

import outhaul

SAMPLES = ["s1", "s2", "s3"]
work, results = (url.rstrip("/") for url in sys.argv[1:])
s3 = boto3.client("s3")


def align(sample: str) -> str:
    """Stands for real work that leaves a folder of files in the work bucket."""
    folder = f"{work}/{sample}/"
    bucket, _, prefix = folder.removeprefix("s3://").partition("/")
    for name in "reads.bam", "reads.bam.bai", "scratch.tmp":
        s3.put_object(Bucket=bucket, Key=prefix + name, Body=f"{name} of {sample}")
    return folder


with outhaul.Publisher(exclude="*.tmp") as publisher, ThreadPoolExecutor() as pool:

    def process(sample: str) -> Future[outhaul.RequestResult]:
        return publisher.submit(align(sample), f"{results}/{sample}/", tags={"sample": sample})

    samples = dict(zip(pool.map(process, SAMPLES), SAMPLES, strict=True))
    for future in as_completed(samples):
        print(f"{samples[future]}: {future.result().copied} files published")
