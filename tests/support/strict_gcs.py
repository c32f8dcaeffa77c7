"""gcp-storage-emulator, plus the documented rules of GCS that it leaves out. Run with a port.

Added: generation conditions, pages, a rewrite's metadata and tokens, and compose's limit of 32 sources.
An object whose name ends in `status-NNN` answers with that status.
"""

import logging
import re
import sys
import threading
from http import HTTPStatus

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects

REWRITE_BYTES_A_CALL = 100_000
REPLACED = (
    "cacheControl",
    "contentDisposition",
    "contentEncoding",
    "contentLanguage",
    "contentType",
    "metadata",
)


def asked(request, name, default=None):
    return request.query.get(name, [default])[0]


def find(storage, bucket, name):
    try:
        return storage.get_file_obj(bucket, name)
    except NotFound:
        return None


def refusal(handler, request, storage):
    path, body = request.params, request.data if isinstance(request.data, dict) else {}
    name = path.get("object_id") or asked(request, "name") or body.get("meta", body).get("name", "")
    source = target = find(storage, path["bucket_name"], name)
    if handler is objects.rewrite:
        target = find(storage, path["dest_bucket_name"], path["dest_object_id"])
    if staged := re.search(r"status-(\d{3})$", name):
        return int(staged[1])
    if len(body.get("sourceObjects", ())) > 32:
        return 400
    if source is None and handler not in (objects.insert, objects.compose):
        return 404
    for condition, found in (("ifGenerationMatch", target), ("ifSourceGenerationMatch", source)):
        if asked(request, condition) not in (None, found["generation"] if found else "0"):
            return 412
    return None


def rewrite(request, response, storage):
    path = request.params
    size = int(find(storage, path["bucket_name"], path["object_id"])["size"])
    done = int(asked(request, "rewriteToken", 0)) + REWRITE_BYTES_A_CALL
    if done < size:
        progress = {"totalBytesRewritten": str(done), "objectSize": str(size)}
        return response.json({"done": False, "rewriteToken": str(done), **progress})
    objects.rewrite(request, response, storage)
    if request.data and (target := find(storage, path["dest_bucket_name"], path["dest_object_id"])):
        target.update(dict.fromkeys(REPLACED) | request.data)
    return None


def list_page(request, response, storage):
    try:
        found, prefixes = storage.get_file_list(
            request.params["bucket_name"], asked(request, "prefix"), asked(request, "delimiter")
        )
    except NotFound:
        response.status = HTTPStatus.NOT_FOUND
        return
    rest = [each for each in found if each["name"] > asked(request, "pageToken", "")]
    page = rest[: int(asked(request, "maxResults", 1000))]
    more = {"nextPageToken": page[-1]["name"]} if len(page) < len(rest) else {}
    response.json({"kind": "storage#objects", "items": page, "prefixes": prefixes, **more})


def strict(handler):
    def handle(request, response, storage):
        if status := refusal(handler, request, storage):
            response.status = HTTPStatus(status)
            response.json({"error": {"code": status, "message": HTTPStatus(status).phrase}})
        else:
            (rewrite if handler is objects.rewrite else handler)(request, response, storage)

    return handle


def main(port):
    guarded = (
        objects.insert,
        objects.get,
        objects.download,
        objects.delete,
        objects.rewrite,
        objects.compose,
    )
    replacements = {handler: strict(handler) for handler in guarded} | {objects.ls: list_page}
    for _, handlers in server.HANDLERS:
        handlers.update({method: replacements.get(handler, handler) for method, handler in handlers.items()})
    logging.disable()
    server.server.HTTPServer.request_queue_size = 256
    server.create_server("127.0.0.1", port, in_memory=True).start()
    print("listening", flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main(int(sys.argv[1]))
