"""Refuses settings that would open the daemon to a network by accident."""

from edgetailor.config import Config
from edgetailor_client.endpoints import TCP, control_endpoint, is_loopback
from edgetailor_models.errors import UserError

CONSENT = "allow_unauthenticated_network = true"


def check_access(config: Config) -> None:
    access = config.access
    if not _is_local(config.serving.endpoint):
        raise UserError(
            f"{config.serving.endpoint} would take frames from the network; keep --endpoint local, and under [access] "
            f"set network_endpoint, with keys (see `edgetailor key`) or with {CONSENT}"
        )
    if access.network_endpoint and not TCP.fullmatch(access.network_endpoint):
        raise UserError("network_endpoint must be written tcp://ADDRESS:PORT")
    if access.metrics and not TCP.fullmatch(f"tcp://{access.metrics}"):
        raise UserError('metrics must be written "ADDRESS:PORT", such as "127.0.0.1:9464"')
    for endpoint in access.imagezmq_publishers:
        _is_local(endpoint)  # for its check of the spelling

    unkeyed = {
        "set keys to a folder made by `edgetailor key`, or set": None if access.keys else access.network_endpoint,
        "imagezmq cannot authenticate, so set": access.imagezmq,
        "metrics have no password, so set": access.metrics and f"tcp://{access.metrics}",
    }
    for advice, address in unkeyed.items():
        if address and not _is_local(address) and not access.allow_unauthenticated_network:
            raise UserError(f"{address} would be open to anyone on the network; {advice} {CONSENT} under [access]")


def _is_local(endpoint: str) -> bool:
    try:
        control_endpoint(endpoint)
    except ValueError as error:
        raise UserError(str(error)) from error
    return not (match := TCP.fullmatch(endpoint)) or is_loopback(match["host"])
