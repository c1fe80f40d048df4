"""Whether four nodes hold a total cap, before and after one is killed. Run it in a clone.

The nodes and the governor are real processes. The watts are modelled: each node has an emulated
machine that ignores its RAPL limit, so the tuner alone holds the cap.
"""

import argparse
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.operate.services import BusyServer, Service, true_totals_w
from wattpace.transport.tokens import new_token

NODES = 4
NODE = ["node", "--machine", "--worst-case=110W", "--restore-after=5s", "--listen=127.0.0.1:0"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cap", type=float, default=280, help="in watts; ungoverned they draw 426")
    parser.add_argument("--seconds", type=float, default=20, help="before the kill, and after it")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "token").write_text(new_token())

        def start(number: int, *command: object) -> Service:
            service = Service(folder, number, [*command, "--token-file=token"], f"state{number}")
            stack.callback(service.clean_up)
            return service

        machines = [BusyServer(folder / f"root{number}") for number in range(NODES)]
        for machine in machines:
            stack.enter_context(machine.powered())
        nodes = [start(n, *NODE, "--root", machine.root) for n, machine in enumerate(machines)]
        urls = ",".join(node.url() for node in nodes)
        governor = start(NODES, "cluster", "--policy=scope", "--node", urls, "--cap", arguments.cap)
        governor.says("governing")
        totals_w = {"four nodes": true_totals_w(machines, arguments.seconds)}
        nodes[0].stop(signal.SIGKILL)
        totals_w["one killed"] = true_totals_w(machines, arguments.seconds)
        governor.stop()
        for phase, watts in totals_w.items():
            over = fmean(total_w >= arguments.cap for total_w in watts)
            print(f"{phase}  mean {fmean(watts):.0f} W, peak {max(watts):.0f} W, over {over:.1%}")
        print(f"restored    {sum(machine.is_restored for machine in machines)} of {NODES} trees")


if __name__ == "__main__":
    main()
