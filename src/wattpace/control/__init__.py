"""The throttle's law. No I/O and no clock, so that replay and a real machine drive the same code.

`throttle` joins the parts: `line` learns what a load costs, `slow_meter` does so from a meter
that lags, and `window` says how many watts the next tick may draw. `divide` shares a budget
among claimants. On a GPU server `split` takes the throttle's place, from each device's `appetite`.
"""
