"""Adding a node to a circuit's file, and releasing one."""

import fcntl
import json
import os
import secrets
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from wattpace.circuit.layout import Address, Layout, check_name
from wattpace.circuit.messages import HELLO, RELEASE, Sender
from wattpace.circuit.tls import trust_in
from wattpace.errors import InputError
from wattpace.files.stored import replace_file
from wattpace.transport.client import Client
from wattpace.transport.tokens import read_token

_PATIENCE_S = 15.0


def add_node(file: Path, name: str, url: str, token: str, keys: Mapping[str, object]) -> None:
    """Append the node, and keep its token beside the file. On any error, nothing is changed."""
    check_name(name)
    file = file.resolve()
    layout, token_file = Layout.read(file), file.with_name(f"{name}.token")
    with closing(_client(Address(url, token, layout.ca_file))) as client:
        client.get(HELLO)
    entry = {"url": url, "token_file": token_file.name, **keys}
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in entry.items()]
    table = "\n".join(
        [
            "",
            "",
            f'[nodes."{name}"]'
            if set(name) & set(".@") or not name.isascii()
            else f"[nodes.{name}]",
            *lines,
            "",
        ]
    )
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        with ExitStack() as stack, ExitStack() as undo:
            stack.callback(os.close, folder := os.open(file.parent, os.O_DIRECTORY))
            fcntl.flock(folder, fcntl.LOCK_EX)  # nodes are often added in parallel
            if name in Layout.read(file).members:
                raise InputError(f"{file} has a node named {name} already: give another name")
            if not token_file.exists():
                replace_file(token_file, f"{token}\n".encode(), mode=0o600)
                undo.callback(token_file.unlink)
                _own_as(file, token_file, 0o660)
            elif read_token(token_file) != token:
                raise InputError(
                    f"{token_file} holds another token: remove it, or give another name"
                )
            undo.callback(draft.unlink, missing_ok=True)
            replace_file(draft, file.read_bytes().rstrip() + table.encode())
            _own_as(file, draft, 0o777)
            try:
                Layout.read(draft)
            except InputError as error:
                raise InputError(str(error).replace(str(draft), str(file))) from None
            draft.replace(file)
            undo.pop_all()
    except OSError as error:
        raise InputError(f"cannot write beside {file}: {error.strerror}") from error


def release_node(address: Address) -> None:
    """Raises if a head is serving it."""
    with closing(_client(address)) as client:
        client.post(RELEASE, Sender(head=secrets.token_hex(16)).model_dump())


def _client(address: Address) -> Client:
    url, token, trust = address.url, address.token, trust_in(address.token)
    return Client(url, token, ca_file=address.ca_file, timeout_s=_PATIENCE_S, also_trust=trust)


def _own_as(model: Path, path: Path, most_mode: int) -> None:
    """So that a head that runs as the file's owner or group can read it, after sudo too."""
    status = model.stat()
    if os.geteuid() == 0:
        os.chown(path, status.st_uid, status.st_gid)
    is_same_group = path.stat().st_gid == status.st_gid
    path.chmod(status.st_mode & most_mode & (0o777 if is_same_group else 0o707))
