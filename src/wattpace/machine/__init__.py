"""Topology, sensors, knobs and the restore journal. Nothing else touches hardware.

`controls` joins the knobs (`placement`, `cgroup`, `frequency`, `gpu`, `backstop`) for one set of
processes. Every write goes through `journal`; `restore` undoes it, and `guard` does so after a
kill. `sensors` and `progress` measure, and `survey` describes. This file imports nothing, which
keeps the guard process small.
"""
