"""`wattpace restore`."""

import sys
from contextlib import closing
from pathlib import Path

from wattpace.cli.output import print_json
from wattpace.cli.server.machine_options import Json, Root, StateDir
from wattpace.files.state import StateFolder
from wattpace.machine.restore.undo import release_holds, restore_dead_runs
from wattpace.machine.sysfs import checked_root


def restore(*, root: Root = Path("/"), state_dir: StateDir = None, json: Json = False) -> int:
    """Put back the knobs that a dead run left changed. Exits 1 if any could not be."""
    root = checked_root(root)
    with closing(StateFolder.open(state_dir, "journal")) as folder:
        released = release_holds(folder, root)
        outcome = restore_dead_runs(folder, root, lambda note: print(note, file=sys.stderr))
    if json:
        print_json({**vars(outcome), "released": released})
    else:
        if released:
            print(f"Ended the hold of {released} dead daemon or node.")
        if outcome.restored:
            print(f"Put back {len(outcome.restored)} knob files and cgroups.")
        elif not released and not any(vars(outcome).values()):
            print(f"Nothing to restore: {folder.path} holds no journal of a dead run.")
        for target in outcome.left_alone:
            print(f"Left alone, as another program has changed it: {target}")
        for journal in outcome.skipped:
            print(f"Passed over the journal {journal}")
        for failure in outcome.failed:
            print(f"Could not put back {failure}")
    return 1 if outcome.failed else 0
