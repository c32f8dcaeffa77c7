"""Seeded histories of the real command, on MinIO and a real disk, judged by readers that are not outhaul's.

`generator` turns a seed into `steps`, and `player` takes them. Around each command `world` reads every file,
`survey` works out what was asked for, and `judge` holds the difference to the promises, with the help of
`deliveries` and `undoing`.
"""
