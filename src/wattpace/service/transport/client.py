"""Call a coordinator."""

from wattpace.transport.client import Client, ServiceError

__all__ = ["Client", "ServiceError"]
