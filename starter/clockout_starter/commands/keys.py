"""`starter keys`."""

import click

from clockout._values.sealing import new_key
from clockout_starter.confirming import confirm
from clockout_starter.session import Session, command


@command
@click.argument("action", type=click.Choice(["new", "unseal"]))
@click.option("-y", "--yes", is_flag=True, help="Unseal without asking.")
def keys(session: Session, action: str, yes: bool) -> None:
    """Make an encryption key, or stop requiring one.

    `keys new` prints a key for CLOCKOUT_KEYS. Once a worker has a key, the fleet is sealed: it refuses processes that
    have none.

    `keys unseal` lets those in again. It decrypts nothing, and the next worker that has a key seals the fleet again.
    """
    if action == "new":
        key = new_key()
        return session.emit({"key": key}, lambda: [key])
    if not yes:
        confirm("let processes with no key store values in plain text", "the fleet is as it was")
    session.service.control.unseal()
    return session.emit({"sealed": False}, lambda: ["the fleet takes processes with no key again"])
