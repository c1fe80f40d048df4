"""Tune PACS's two learning rates with Optuna, as in section 4.6 of the thesis."""

from collections.abc import Callable

from wattpace.errors import InputError, needs_extra
from wattpace.rack.scenario import Learning, Scenario
from wattpace.rack.simulator import simulate

with needs_extra("research"):
    import optuna

_RATES = {"actor_rate": (1e-5, 1e-2), "critic_rate": (1e-4, 1e-2)}


def tune_learning_rates(
    scenario: Scenario,
    trials: int = 20,
    *,
    progress: Callable[[int, int], None] | None = None,
    memory_bytes: int | None = None,
) -> Learning:
    """The scenario's `learning` with the rates that gave most utility over a whole run.

    The first trial is the scenario's own rates. All trials share the seed after the scenario's,
    so a run of the scenario itself is not flattered by the search.
    """
    if scenario.policy not in ("pacs", "pacs-no-noise"):
        raise InputError(f"policy is {scenario.policy}, which has no rates to tune: give pacs")
    if trials < 1:
        raise InputError(f"the number of tuning trials is {trials}: give 1 or more")
    own = scenario.learning

    def utility(trial: optuna.Trial) -> float:
        rates = {name: trial.suggest_float(name, *span, log=True) for name, span in _RATES.items()}
        attempt = scenario.replace(learning=own.replace(**rates), seed=scenario.seed + 1)
        result = simulate(attempt, memory_bytes=memory_bytes)
        if progress:
            progress(trial.number + 1, trials)
        return float(result.utility.mean())

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(seed=scenario.seed % 2**32)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.enqueue_trial(
            {name: min(max(getattr(own, name), low), high) for name, (low, high) in _RATES.items()}
        )
        study.optimize(utility, trials)
    finally:
        optuna.logging.set_verbosity(verbosity)
    return own.replace(**study.best_params)
