"""What a tuner says about its own state."""

from enum import StrEnum


class Status(StrEnum):
    """Anything but `OK` is a designed outcome, in which the tuner prefers safety to speed."""

    OK = "ok"
    START_UNSAFE = "start_unsafe"
    NO_SAFE_CANDIDATE = "no_safe_candidate"
    CAP_UNMET = "cap_unmet"
    NO_READING = "no_reading"
    POLICY_FAILED = "policy_failed"

    @property
    def message(self) -> str:
        """The status in words."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "tuning under the cap",
    Status.START_UNSAFE: "the start setting broke the cap, so it is no longer taken to be safe",
    Status.NO_SAFE_CANDIDATE: "no setting is predicted to be safe, so the safest is in use",
    Status.CAP_UNMET: "even the safest setting known breaks the cap; it is being held",
    Status.NO_READING: "the safety reading is missing or invalid, so a safe setting is held",
    Status.POLICY_FAILED: "the policy failed, so a safe setting is held from now on",
}
