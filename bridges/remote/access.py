"""Who may call a server: this machine, or whoever has its token. No message here shows a token."""

import codecs
import hmac
import ipaddress
import os
import re
import urllib.parse
from email.message import Message
from http import HTTPStatus
from pathlib import Path

from wamprobe_jax.bridges.remote.protocol import CONTENT_TYPE
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.paths import expanded

TOKEN_VARIABLE = "WAMPROBE_TOKEN"
_MAKE_TOKEN = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'
_MAX_FILE_BYTES = 4096


def is_loopback(host: str) -> bool:
    """Whether a host is this machine. Names are not looked up, as their owners decide that.

    >>> [is_loopback(host) for host in ("localhost", "127.0.0.1", "::1", "0.0.0.0", "")]
    [True, True, True, False, False]
    """
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def read_token(path: str | Path | None) -> str | None:
    """The token in this file, or else in the environment, or else None."""
    token, source = os.environ.get(TOKEN_VARIABLE, ""), TOKEN_VARIABLE
    if path is None and not token:
        return None
    if path is not None:
        try:
            with expanded(path).open("rb") as stream:
                content, source = stream.read(_MAX_FILE_BYTES), str(path)
        except OSError as error:
            # Without the path, which may be a token given in the wrong place.
            raise InputError(f"Cannot read the token file: {error.strerror}.") from None
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        token = content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    if not re.fullmatch(r"[!-~]{16,512}", token.strip()):
        raise InputError(
            f"The token in {source} must be 16 to 512 ASCII characters with no spaces. "
            + _MAKE_TOKEN
        )
    return token.strip()


def require_token(host: str, token: str | None) -> None:
    """Refuse to listen beyond this machine without a token."""
    if token is None and not is_loopback(host):
        raise InputError(
            f"Other machines could reach {host!r}, so it needs a token. Set {TOKEN_VARIABLE}, or "
            f"give --token-path. {_MAKE_TOKEN}"
        )


def _names_loopback(header: str) -> bool:
    try:
        return is_loopback(urllib.parse.urlsplit(f"//{header}").hostname or "")
    except ValueError:
        return False


def refusal(headers: Message, token: str | None) -> tuple[HTTPStatus, str] | None:
    """Why a request with these headers is turned away, if it is.

    Any web page can post to a loopback port. A browser then sends an Origin, cannot choose our
    content type unasked, and names the page's own Host even if that was pointed at 127.0.0.1.
    """
    if "Origin" in headers:
        return HTTPStatus.FORBIDDEN, "It does not answer web pages."
    if token is None:
        if not _names_loopback(headers.get("Host", "")):
            return HTTPStatus.FORBIDDEN, "With no token, it answers only to a loopback address."
    elif not hmac.compare_digest(
        str(headers.get("Authorization", "")).encode(errors="replace"), f"Bearer {token}".encode()
    ):
        return HTTPStatus.UNAUTHORIZED, (
            f"The token is missing or wrong. Set {TOKEN_VARIABLE}, or the option token_path."
        )
    if headers.get_content_type() != CONTENT_TYPE:
        return HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"It reads only {CONTENT_TYPE}."
    return None
