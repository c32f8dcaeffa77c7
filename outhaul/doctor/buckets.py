"""What the head node can see of the source and the target."""

from outhaul_core import urls
from outhaul_core.storage.paced import FIRST_CONTACT_S, PacedStores
from outhaul_core.storage.s3.config import Credentials, is_region, resolve
from outhaul_core.storage.s3.errors import Call, NoReply
from outhaul_core.storage.s3.sdk import SdkTransport
from outhaul_core.storage.store import Connection, Entry
from outhaul_publisher.lookup.objects import exactly, look_up


async def sample_of(reach: PacedStores, source: str) -> Entry | None:
    """One file that `source` names: the largest at hand, since S3 copies a range only of a large one."""
    entry = None if source.endswith("/") else exactly(await look_up(reach.source, [source]), source)
    if entry and entry.size:  # an empty one may be a folder's marker
        return entry
    page = await reach.source(source).list(urls.as_folder(source))
    files = [each for each in page.entries if not each.is_link and not each.url.endswith("/")]
    return max(files, key=lambda each: each.size, default=entry)


async def region_of(url: str, connection: Connection) -> str | None:
    """S3 tells a bucket's region even in a refusal."""
    if urls.scheme(url) != "s3":
        return None
    settings, credentials = resolve(connection), Credentials(connection.profile)
    transport = SdkTransport(settings, FIRST_CONTACT_S, connection.profile)
    try:
        call = Call("HeadBucket", "HEAD", urls.split(url)[0], "", "", {})
        reply = await transport.send(call, settings.region, await credentials.replace(None), 0)
    except NoReply:
        return None
    finally:
        credentials.close()
        await transport.close()
    region = reply.header(b"x-amz-bucket-region")
    return region if region and is_region(region) else None
