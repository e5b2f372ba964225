"""The gateway's command line: serving, and adding and removing keys."""

from __future__ import annotations

import argparse
import asyncio
import ipaddress
import logging
import os
import resource
import signal
import socket
import ssl
import sys
from contextlib import closing
from pathlib import Path

from .._client import AsyncClient
from .._errors import Error
from ._keys import QUOTAS, Key, KeysError, add_key, only_key, read_keys, remove_key
from ._sandboxes import Sandboxes, log
from ._store import Store, StoreError

_KEY_VARIABLE = "PINFOLD_GATEWAY_KEY"
_SHORTEST_PUBLIC_KEY = 24
_BACKLOG = 1024


class StartError(Exception):
    pass


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m pinfold.gateway",
        description="Serves E2B's API from Pinfold.",
        epilog=f"Keys come from --keys, or one from ${_KEY_VARIABLE}. SIGHUP reads the file again.",
    )
    add = parser.add_argument
    add("--listen", default="127.0.0.1:8480", metavar="ADDRESS:PORT", help="[%(default)s]")
    add("--keys", type=Path, metavar="FILE", help="the keys' hashes, profiles and quotas")
    add("--profile", metavar="NAME", help=f"the policy's profile for ${_KEY_VARIABLE}")
    add("--tls-cert", type=Path, metavar="FILE", help="for api.DOMAIN and *.DOMAIN; needed beyond loopback")
    add("--tls-key", type=Path, metavar="FILE", help="if it is not in the certificate's file")
    add("--domain", help="as the clients have it in E2B_DOMAIN, with any port [localhost:PORT]")
    add("--default-image", metavar="NAME", help="for the default templates; needed beyond loopback")
    add("--socket", metavar="PATH", help="the daemon's [the usual one; else a private daemon]")
    add("--ray", metavar="ADDRESS", help="use a pool on this Ray cluster, such as auto")
    add("--state", type=Path, metavar="FILE", help="what it remembers across a restart")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    adding = commands.add_parser("add-key", help="print a new key, and add its hash to the file")
    removing = commands.add_parser("remove-key", help="take a key out of the file")
    for command in (adding, removing):
        command.add_argument("name", help="the log names the key by this")
        command.add_argument("--keys", type=Path, metavar="FILE", required=True)
    adding.add_argument("--profile", metavar="NAME", help="the policy's profile for its sandboxes")
    for quota, meaning in QUOTAS.items():
        flag, default = f"--{quota.replace('_', '-')}", getattr(Key, quota)
        adding.add_argument(flag, type=int, default=default, metavar="N", help=f"{meaning} [%(default)s]")
    return parser


def _address_in(text: str) -> tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]:
    host, _, port = text.rpartition(":")
    try:
        address = ipaddress.ip_address("127.0.0.1" if host in ("", "localhost") else host.strip("[]"))
        if not 0 <= int(port) <= 65535:
            raise ValueError(port)
    except ValueError:
        raise StartError(
            f"--listen takes an address and a port, such as 127.0.0.1:8480, not {text!r}"
        ) from None
    return address, int(port)


def _first_keys(options: argparse.Namespace, *, is_local: bool) -> list[Key]:
    secret = os.environ.pop(_KEY_VARIABLE, "").strip()  # A private daemon need not have it.
    if options.keys and (secret or options.profile):
        raise StartError(f"--keys goes with neither ${_KEY_VARIABLE} nor --profile")
    if secret and not is_local and len(secret) < _SHORTEST_PUBLIC_KEY:
        raise StartError(f"beyond loopback a key needs {_SHORTEST_PUBLIC_KEY} characters: use add-key")
    keys = [only_key(secret, options.profile)] if secret else read_keys(options.keys) if options.keys else []
    if not keys:
        raise StartError(f"there is no key: set ${_KEY_VARIABLE}, or make one with add-key and pass --keys")
    return keys


def _tls(options: argparse.Namespace) -> ssl.SSLContext | None:
    if not options.tls_cert:
        if options.tls_key:
            raise StartError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(options.tls_cert, options.tls_key)
    except OSError as error:
        raise StartError(f"the certificate {options.tls_cert} or its key cannot be used: {error}") from None
    return context


def _usual_state(port: int) -> Path:
    if folder := os.environ.get("PINFOLD_STATE_DIR"):
        return Path(folder, f"gateway-{port}.sqlite")
    return Path(
        os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "pinfold-gateway", f"{port}.sqlite"
    )


def _client(options: argparse.Namespace) -> AsyncClient:
    if not options.ray:
        return AsyncClient(socket=options.socket)
    import ray

    from ..pool import AsyncPool

    ray.init(options.ray, log_to_driver=False)
    return AsyncPool(socket=options.socket)


async def _serve(options: argparse.Namespace) -> None:
    from ._server import Gateway  # The keys' commands do without aiohttp.

    address, port = _address_in(options.listen)
    keys, tls = _first_keys(options, is_local=address.is_loopback), _tls(options)
    if not address.is_loopback and not tls:
        raise StartError(
            "beyond loopback, keys and files would cross the network in the clear: pass --tls-cert"
        )
    if not address.is_loopback and not options.default_image:
        raise StartError(
            "beyond loopback, a sandbox may not show this host's system folders: pass --default-image"
        )
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    listener = socket.create_server((str(address), port), family=family, backlog=_BACKLOG)
    port = listener.getsockname()[1]
    with listener, closing(Store(options.state or _usual_state(port))) as store:
        async with _client(options) as client:
            sandboxes = Sandboxes(client, store, options.default_image)
            gateway = Gateway(sandboxes, options.domain or f"localhost:{port}")
            gateway.use_keys(keys)
            await sandboxes.load(gateway.account_of)

            def reload() -> None:
                try:
                    if options.keys:
                        gateway.use_keys(read_keys(options.keys))
                        log.info("the keys have been read again")
                except KeysError as error:
                    log.error("the keys stay as they were: %s", error)

            loop = asyncio.get_running_loop()
            house = asyncio.create_task(gateway.keep_house())
            loop.add_signal_handler(signal.SIGHUP, reload)
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, house.cancel)
            server = await loop.create_server(gateway.server, sock=listener, ssl=tls, backlog=_BACKLOG)
            host = f"[{address}]" if address.version == 6 else address
            log.info("listening on %s://%s:%d", "https" if tls else "http", host, port)
            await asyncio.wait([house])
            server.close()
            await gateway.server.shutdown(1)
            if not house.cancelled():
                house.result()


def main() -> int:
    options = _parser().parse_args()
    logging.basicConfig(format="pinfold.gateway: %(message)s")
    log.setLevel(logging.INFO)
    try:
        if options.command == "add-key":
            settings = {name: getattr(options, name) for name in ("profile", *QUOTAS)}
            print(add_key(options.keys, options.name, settings))
        elif options.command == "remove-key":
            remove_key(options.keys, options.name)
        else:
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            asyncio.run(_serve(options))
    except ModuleNotFoundError as error:
        log.error("%s: install pinfold[%s]", error, "ray" if error.name == "ray" else "gateway")
        return 1
    except (StartError, KeysError, StoreError, Error, OSError) as error:
        log.error("%s", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
