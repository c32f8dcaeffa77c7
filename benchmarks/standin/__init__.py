"""A model of S3 that is cheap enough to measure against, and that fails on request.

Objects have sizes and identities but no bytes, so 100 GiB costs nothing and a misassembled copy is still
caught. It enforces S3's limits and conditions, but checks no signature. Start with `client.py`.
"""
