"""What a server gives away by listening where other machines can reach it."""

import typer

from tensortable_core.addresses import checked_address, is_local


def risk_of(address: str, *, has_tls: bool, has_logins: bool) -> str | None:
    if is_local(checked_address(address)) or (has_tls and has_logins):
        return None
    risk = (
        "without TLS, tokens and data cross the network in the clear"
        if has_logins
        else "anyone who reaches it can read, change and delete everything"
    )
    return f"{address} is not a loopback address, and {risk}"


def check_metrics_address(address: str | None) -> None:
    if address is not None and not is_local(checked_address(address)):
        raise typer.BadParameter(
            f"{address} is not a loopback address, and anyone who reaches it can see every "
            "name and size. Pass --insecure-metrics to allow that.",
            param_hint="--metrics-listen",
        )
