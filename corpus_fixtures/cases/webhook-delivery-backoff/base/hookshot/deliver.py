import json
import logging

log = logging.getLogger(__name__)


def deliver(transport, url, event):
    """Return whether the receiver accepted the event."""
    body = json.dumps(event).encode()
    try:
        response = transport.post(url, body)
    except ConnectionError as error:
        log.warning("event %s: %s", event["id"], error)
        return False
    return response.ok
