"""Fetches the start of a stored file, which may lie on another host, behind a redirect."""

import httpx

from memspool.providers.http import segment
from memspool.providers.outcomes import Unavailable
from memspool.providers.retaindb.api import RUNTIME, Api

_SECONDS = 30
_MOST_REDIRECTS = 5


def download(api: Api, file_id: str, most_bytes: int) -> bytes:
    """The key goes to the API's own scheme, host and port alone.

    No error names an address, as a redirect's may hold a signature.
    """
    start = url = httpx.URL(f"{api.settings.base_url}/v1/files/{segment(file_id)}/content")
    at_home = True
    try:
        with api.network.client(_SECONDS) as client:
            for _ in range(_MOST_REDIRECTS + 1):
                at_home &= (url.scheme, url.host, url.port) == (
                    start.scheme,
                    start.host,
                    start.port,
                )
                client.cookies.clear()  # they would go to any port of the same host
                headers = RUNTIME | api.key_headers if at_home else {}
                with client.stream("GET", url, headers=headers) as response:
                    if not response.has_redirect_location:
                        return _start_of(response, most_bytes)
                    url = url.join(response.headers["location"])
    except httpx.TimeoutException:
        raise Unavailable(f"the file did not arrive within {_SECONDS} s") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Unavailable(f"the file could not be fetched ({type(error).__name__})") from None
    raise Unavailable(f"the file lies behind more than {_MOST_REDIRECTS} redirects")


def _start_of(response: httpx.Response, most_bytes: int) -> bytes:
    if not response.is_success:
        raise Unavailable(f"the file could not be fetched (status {response.status_code})")
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) >= most_bytes:
            break
    return bytes(content[:most_bytes])
