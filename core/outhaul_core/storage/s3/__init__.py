"""S3 behind the `Store` protocol.

`store` words each operation as HTTP and reads its reply, `client` repairs what can be repaired, and a
transport carries it: `native` on connections of its own, or `sdk` through boto3. So the two engines differ
only in how a request is addressed, signed and sent.
"""
