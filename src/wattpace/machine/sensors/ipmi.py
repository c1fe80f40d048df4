"""A BMC's DCMI power reading, through ipmitool."""

import os
import re
import shlex
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

from wattpace.errors import InputError, MachineError
from wattpace.machine.sensors.meter import BMC_AVERAGING_S, BMC_PERIOD_S, BMC_REFRESH_S, Meter
from wattpace.machine.sensors.wall import HOST, client
from wattpace.sources import WATTS, Source
from wattpace.sources.logins import BackOff, Login, login_for, where_to_log_in
from wattpace.sources.pick import Pick
from wattpace.sources.shell import ShellCommand

_ASK = "dcmi power reading"
# ipmitool can ask which suites a BMC has, but then waits seconds on one that does not say.
_CIPHER_SUITES = ("17", "3")
# Reading should need only the first, which is all that a read-only account may ask for.
_PRIVILEGES = ("USER", "OPERATOR", "ADMINISTRATOR")


def open_bmc(address: str, environment: Mapping[str, str]) -> Meter:
    """The BMC at `HOST`, or with no address this machine's own."""
    if address and not re.fullmatch(HOST, address):
        raise InputError("--sensor ipmi takes only a BMC's address, as in ipmi:bmc.example")
    ipmitool = shlex.quote(client("ipmitool", "ipmitool"))
    route = _OverLan(ipmitool, address, environment) if address else _InBand(ipmitool)

    def fetch(timeout_s: float) -> bytes:
        if b"deactivated" in (output := route.ask(timeout_s)):
            raise MachineError("the BMC says that its power reading is deactivated")
        return output

    bmc = f"the BMC {address}" if address else "its BMC"
    return Meter(
        "ipmi",
        f"the whole machine, by {bmc}",
        Source(bmc, fetch, pick=Pick("Instantaneous power reading"), quantity=WATTS).read,
        route.command.stop,
        is_whole_machine=True,
        least_period_s=2 * BMC_PERIOD_S,  # each poll is a new session, and BMCs have few
        lag_s=BMC_AVERAGING_S,
        refresh_s=BMC_REFRESH_S,
    )


class _InBand:
    def __init__(self, ipmitool: str) -> None:
        self.command = ShellCommand(f"{ipmitool} {_ASK}")

    def ask(self, timeout_s: float) -> bytes:
        try:
            return self.command.output(timeout_s)
        except MachineError as error:
            if "Could not open device" not in str(error):
                raise
            remedy = "run under sudo" if os.geteuid() else "try `modprobe -a ipmi_si ipmi_devintf`"
            raise MachineError(
                f"/dev/ipmi0 cannot be opened: {remedy}, or name the BMC, as in ipmi:bmc.example"
            ) from error


class _OverLan:
    def __init__(self, ipmitool: str, address: str, environment: Mapping[str, str]) -> None:
        self._origin, self._environment = f"ipmi://{address}", environment
        self._login_help = where_to_log_in(self._origin, "a user and a password")
        try:
            host, port = urlsplit(self._origin).hostname, urlsplit(self._origin).port or 623
        except ValueError as error:
            raise InputError(f"--sensor is 'ipmi:{address}': {error}") from error
        if not login_for(self._origin, environment):
            raise InputError(f"the BMC {address} needs a login: {self._login_help}")
        # -E takes the password from the environment, -v tells a refused login from silence, and
        # -N and -R give up within our own time limit.
        self.command = ShellCommand(
            f'{ipmitool} -I lanplus -H {shlex.quote(host or "")} -p {port} -U "$IPMI_USER" -E '
            f'-C "$IPMI_SUITE" -L "$IPMI_PRIVILEGE" -v -N 1 -R 2 {_ASK}'
        )
        self._suites, self._privileges = list(_CIPHER_SUITES), list(_PRIVILEGES)
        self._back_off = BackOff.shared_for(self._origin)

    def ask(self, timeout_s: float) -> bytes:
        login = login_for(self._origin, self._environment) or Login()
        self._back_off.check(login)
        deadline_s = time.monotonic() + timeout_s
        while True:
            variables = dict.fromkeys(("IPMI_PASSWORD", "IPMITOOL_PASSWORD"), login.password)
            variables |= {"IPMI_SUITE": self._suites[0], "IPMI_PRIVILEGE": self._privileges[0]}
            try:
                left_s = deadline_s - time.monotonic()
                output = self.command.output(left_s, variables | {"IPMI_USER": login.user})
            except MachineError as error:
                if "open session response" in str(error) and self._suites[1:]:
                    del self._suites[0]
                elif "because: Insufficient privilege" in str(error) and self._privileges[1:]:
                    del self._privileges[0]
                else:
                    raise self._explained(error, login) from error
            else:
                self._back_off.accept(login)
                return output

    def _explained(self, error: MachineError, login: Login) -> MachineError:
        """A failure may have been a passing one, so the next poll starts from the best way."""
        self._suites, self._privileges = list(_CIPHER_SUITES), list(_PRIVILEGES)
        if re.search("RAKP|because: Insufficient privilege|Set Session Privilege", str(error)):
            reason = f"{self._origin} refused the login: {self._login_help}"
            return self._back_off.refuse(login, reason)
        return MachineError(f"{self._origin} gave no reading: {error}")
