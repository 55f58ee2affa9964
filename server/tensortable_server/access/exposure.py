"""Refuses to listen for other machines without protection, unless the operator allows it."""

from tensortable_core.addresses import is_loopback
from tensortable_core.errors import FailedPreconditionError, Reason


def risk_of(address: str, *, has_tls: bool, has_auth: bool) -> str | None:
    """Describes the danger of listening on the address, or returns None if there is none."""
    if is_loopback(address) or (has_tls and has_auth):
        return None
    risk = (
        "without TLS, tokens and data cross the network in the clear"
        if has_auth
        else "anyone who reaches it can read, change and delete everything"
    )
    return f"{address} is not a loopback address, and {risk}"


def check_exposure(
    risk: str | None, metrics_address: str | None, *, insecure_metrics: bool
) -> None:
    if risk:
        raise FailedPreconditionError(
            f"{risk}. Give the server TLS with tokens or client certificates, or pass --insecure "
            "(insecure=True) to allow that",
            Reason.INSECURE,
        )
    if metrics_address and not (insecure_metrics or is_loopback(metrics_address)):
        raise FailedPreconditionError(
            f"{metrics_address} is not a loopback address, and anyone who reaches the metrics can "
            "see every name and size. To allow that, pass --insecure-metrics "
            "(insecure_metrics=True)",
            Reason.INSECURE,
        )
