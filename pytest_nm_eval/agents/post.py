"""One HTTP request, as a script: the job comes on standard input and the response goes out.

A socket's timeout starts again with each byte, so only a process can be held to a wall-clock
limit. This imports nothing of the package.
"""

import json
import sys
from typing import Any


def post(url: str, key: str | None, body: Any, limit: int) -> dict[str, Any]:
    """The response's `status`, `headers` and `text`, or `too_large`, or the `error` on the way."""
    import requests

    headers = {"Authorization": f"Bearer {key}"} if key else {}
    content = bytearray()
    try:
        # An `auth` that does nothing keeps a login in ~/.netrc from replacing the key.
        with requests.post(
            url, json=body, headers=headers, auth=lambda r: r, stream=True, allow_redirects=False
        ) as response:
            for chunk in response.iter_content(1 << 14):
                content += chunk
                if len(content) > limit:
                    return {"too_large": True}
    except requests.RequestException as error:
        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        return {"error": str(cause), "tls": isinstance(error, requests.exceptions.SSLError)}
    return {
        "status": response.status_code,
        "headers": dict(response.headers.lower_items()),
        "text": content.decode(errors="replace"),
    }


if __name__ == "__main__":
    result = post(**json.load(sys.stdin))
    sys.stdout.buffer.write(json.dumps(result, ensure_ascii=False).encode())
