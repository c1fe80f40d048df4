"""Watts from a BMC or a PDU over Redfish."""

import os
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2

from wattpace.errors import InputError, MachineError
from wattpace.machine.sensors.base import plausible
from wattpace.machine.sensors.polled import TIMEOUT_S, PolledSensor

_CHASSIS = "/redfish/v1/Chassis"
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_AVERAGING_S = 1.0
_SLOWEST_REFRESH_S = 20.0
_LOGIN_HELP = "set WATTPACE_REDFISH_USER and WATTPACE_REDFISH_PASSWORD_FILE"


def watts_in(resource: object) -> float | None:
    """The consumption that a resource reports, or None. Averages and limits are not readings."""
    match resource:
        case {"PowerWatts": {"Reading": watts}} | {
            "PowerControl": [{"PowerConsumedWatts": watts}, *_]
        }:
            return plausible(watts)
        case {"ReadingUnits": "W", "Reading": watts}:
            return plausible(watts)
    return None


class RedfishClient:
    """Reads one chassis, outlet or sensor.

    Args:
        url: The service, or the resource to read. Chassis contain one another, so of several
            the first with a reading is used, and they are never added.
        login: A user name and password, sent by HTTPS Basic.
        ca_file: The certificate to trust in place of the system's.
    """

    def __init__(
        self, url: str, login: tuple[str, str] | None = None, ca_file: Path | None = None
    ) -> None:
        origin, self._start = _split(url)
        try:
            trust = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise InputError(f"{ca_file} is not a PEM certificate file: {error}") from error
        self._http = httpx2.Client(
            base_url=origin, auth=login, verify=trust, timeout=TIMEOUT_S, trust_env=False
        )
        self._origin = origin
        self._refused = False
        self.resource: str | None = None
        """The path of the resource that is read, once it has been found."""

    @classmethod
    def from_environment(
        cls, url: str, environment: Mapping[str, str] = os.environ
    ) -> "RedfishClient":
        """A client whose login and certificate are named by `WATTPACE_REDFISH_*` variables."""
        user = environment.get("WATTPACE_REDFISH_USER")
        password = environment.get("WATTPACE_REDFISH_PASSWORD", "")
        if file := environment.get("WATTPACE_REDFISH_PASSWORD_FILE"):
            try:
                password = Path(file).read_text(encoding="utf-8-sig").rstrip("\r\n")
            except (OSError, UnicodeError) as error:
                raise InputError(f"cannot read WATTPACE_REDFISH_PASSWORD_FILE: {error}") from error
        ca_file = environment.get("WATTPACE_REDFISH_CA")
        return cls(url, (user, password) if user else None, Path(ca_file) if ca_file else None)

    def watts(self) -> float | None:
        """The reading now, or None where the service has none. Raises if it cannot be asked."""
        if self.resource:
            return watts_in(self._get(self.resource))
        start = self._get(self._start)
        if start is None:
            raise MachineError(f"{self._origin} has no {self._start}: check the address")
        return self._search(self._start, start, depth=2)

    def sensor(self, period_s: float = 1.0, lag_s: float | None = None) -> PolledSensor:
        """This client as a sensor that is polled in the background, and closes it."""
        return PolledSensor(
            self.watts,
            name="redfish",
            covers=f"all that {self._origin}{self._start} meters",
            period_s=max(period_s, 0.5),
            lag_s=_AVERAGING_S if lag_s is None else lag_s,
            refresh_s=_SLOWEST_REFRESH_S if lag_s is None else lag_s,
            on_close=self.close,
        )

    def close(self) -> None:
        """Close the connection."""
        self._http.close()

    def _search(self, path: str, resource: Any, depth: int) -> float | None:
        if (watts := watts_in(resource)) is not None:
            self.resource = path
            return watts
        for link in _links(resource) if depth else ():
            if (watts := self._search(link, self._get(link), depth - 1)) is not None:
                return watts
        return None

    def _get(self, path: str) -> Any:
        if self._refused:  # BMCs lock an account after a few failed logins
            raise MachineError(f"{self._origin} refused the login: {_LOGIN_HELP}")
        try:
            response = self._http.get(path)
            self._refused = response.status_code == 401 and self.resource is None
            if response.status_code in (401, 403):
                raise MachineError(f"{self._origin} refused the login: {_LOGIN_HELP}")
            return response.json() if response.is_success else None
        except (httpx2.HTTPError, httpx2.InvalidURL, RuntimeError, ValueError) as error:
            unverified = "CERTIFICATE_VERIFY_FAILED" in str(error)
            remedy = ". Name its certificate in WATTPACE_REDFISH_CA" if unverified else ""
            raise MachineError(f"cannot read {self._origin}{path}: {error}{remedy}") from error


def _split(url: str) -> tuple[str, str]:
    if "@" in url:
        raise InputError(f"the Redfish address holds a login, which anyone can see: {_LOGIN_HELP}")
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        secure = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK)
        valid = secure and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError(f"the Redfish address is {url!r}: give one such as https://bmc.example")
    whole_service = parts.path.rstrip("/") in ("", "/redfish", "/redfish/v1")
    return f"{parts.scheme}://{parts.netloc}", _CHASSIS if whole_service else parts.path


def _links(resource: Any) -> list[str]:
    """Where to look next, the newer schema first. Only paths, so the login stays on this host."""
    if not isinstance(resource, dict):
        return []
    members = resource.get("Members")
    linked = [resource.get(key) for key in ("EnvironmentMetrics", "Power", "Metrics")]
    linked += members if isinstance(members, list) else []
    paths = [str(link.get("@odata.id")) for link in linked if isinstance(link, dict)]
    return [path for path in paths if path.startswith("/redfish/")]
