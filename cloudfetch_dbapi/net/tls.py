"""The certificates that a connection trusts, and the one that it presents."""

from __future__ import annotations

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from ..errors import InterfaceError
from ..options import Options


def make_context(options: Options) -> ssl.SSLContext:
    """Return the TLS settings for HTTP."""
    context = ssl.create_default_context()
    for source, path in _authorities(options).items():
        with _loading(source, path):
            context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
    _load_client_certificate(context, options)
    return context


def authorities_pem(options: Options) -> str:
    """Return the authorities that `make_context` trusts as PEM text, which gRPC needs."""
    system = ssl.get_default_verify_paths()
    paths = {"SSL_CERT_FILE": system.cafile, "SSL_CERT_DIR": system.capath} | _authorities(options)
    texts = []
    for source, path in paths.items():
        if path:
            with _loading(source, path):
                # In a folder, OpenSSL reads the files that are named by a hash and a number.
                files = Path(path).glob("*.[0-9]") if os.path.isdir(path) else [Path(path)]
                texts += [file.read_text("ascii", "ignore") for file in files if not _dangles(file)]
    return "\n".join(texts)


def client_certificate_pem(options: Options) -> tuple[str, str] | None:
    """Return the client's certificate chain and its key as PEM text, if it has one."""
    if not options.cert_file:
        return None
    # gRPC would report a bad pair only as a failure to connect.
    _load_client_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), options)
    chain, key = Path(options.cert_file), Path(options.key_file or options.cert_file)
    return chain.read_text("ascii", "ignore"), key.read_text("ascii", "ignore")


def _authorities(options: Options) -> dict[str, str]:
    """Return the files and folders of authorities besides the system's, by where each was named.

    They add up, because a cloud store needs the public ones even if the server has a private one.
    """
    import requests  # slow to import

    with requests.Session() as session:
        bundle = session.merge_environment_settings("", {}, None, None, None)["verify"]
    named = {
        "the public authorities": requests.utils.DEFAULT_CA_BUNDLE_PATH,
        "REQUESTS_CA_BUNDLE or CURL_CA_BUNDLE": bundle,
        "ca_file": options.ca_file,
    }
    return {source: path for source, path in named.items() if path and isinstance(path, str)}


def _load_client_certificate(context: ssl.SSLContext, options: Options) -> None:
    if options.cert_file:
        key = f" with key_file {options.key_file!r}" if options.key_file else ""
        with _loading("cert_file", options.cert_file, key):
            context.load_cert_chain(options.cert_file, options.key_file, _refuse_encrypted_key)


def _refuse_encrypted_key() -> NoReturn:
    # OpenSSL's default is to ask for the passphrase on the terminal, from any thread.
    raise InterfaceError("the client certificate's key is encrypted; give key_file a plain key")


def _dangles(file: Path) -> bool:
    return file.is_symlink() and not file.exists()


@contextmanager
def _loading(source: str, path: str, detail: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InterfaceError(f"cannot load {source} {path!r}{detail}: {error}") from None
