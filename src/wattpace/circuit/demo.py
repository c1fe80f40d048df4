"""The demo's circuit: six modelled servers whose work comes and goes."""

import numpy as np

from wattpace.circuit.model import WAYS, Server, simulate, worst_second_w
from wattpace.control.throttle import TICK_S
from wattpace.files.results import ResultsFolder, Row

CAP_W = 2200.0
_SERVERS = {
    "gpu1": (180.0, 1100.0),
    "gpu2": (180.0, 1100.0),
    "batch1": (110.0, 480.0),
    "batch2": (110.0, 480.0),
    "web1": (70.0, 260.0),
    "web2": (70.0, 260.0),
}
_SECONDS, _SPELLS_S, _BUSY_SHARE = 180, (10, 35), 0.4


def demo_circuit(folder: ResultsFolder, seed: int = 0) -> list[Row]:
    """Run each way of sharing the cap, save the results, and return a row for each way."""
    random, ticks_per_s = np.random.default_rng(seed), round(1 / TICK_S)
    servers = []
    for name, (idle_w, peak_w) in _SERVERS.items():
        spells_s = random.integers(*_SPELLS_S, _SECONDS // _SPELLS_S[0])
        is_busy = random.random(len(spells_s)) < _BUSY_SHARE
        loads = np.where(is_busy, 1.0, random.uniform(0, 0.1, len(spells_s)))
        arrivals = np.repeat(loads, spells_s * ticks_per_s)[: _SECONDS * ticks_per_s]
        servers.append(Server(name, idle_w, peak_w, arrivals, patience_s=0.0))
    outcomes = {way: simulate(servers, CAP_W, way) for way in WAYS}
    spans_w = np.array([server.peak_w - server.idle_w for server in servers])
    work = {way: float((outcome.done @ spans_w).sum()) for way, outcome in outcomes.items()}
    ways = [
        {"way": way, "work": work[way] / work["ideal"], "worst_second": worst_second_w(one) / CAP_W}
        for way, one in outcomes.items()
    ]
    totals, nodes = [], []
    for way in "leases", "even split":
        seconds_w = outcomes[way].watts.sum(axis=1).reshape(-1, ticks_per_s).mean(axis=1)
        totals += [
            {"second": second, "way": way, "watts": watts, "cap_w": CAP_W}
            for second, watts in enumerate(seconds_w.round(1).tolist(), start=1)
        ]
    leases = outcomes["leases"]
    by_second = np.stack([leases.watts, leases.allowed_w], axis=-1)
    by_second = by_second.reshape(_SECONDS, ticks_per_s, len(servers), 2).mean(axis=1).round(1)
    for second, figures in enumerate(by_second.tolist(), start=1):
        nodes += [
            {"second": second, "name": name, "watts": watts, "lease_w": lease_w}
            for name, (watts, lease_w) in zip(_SERVERS, figures, strict=True)
        ]
    for name, rows in ("ways", ways), ("totals", totals), ("nodes", nodes):
        folder.write_table(name, rows)
    folder.write_summary("circuit", {"cap_w": CAP_W, "servers": len(servers), "ways": ways})
    return ways
