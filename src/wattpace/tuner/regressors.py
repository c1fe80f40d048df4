"""The models that SCOPE and its peers fit: a Gaussian process, and three from scikit-learn."""

import warnings
from collections.abc import Callable
from importlib import import_module

import numpy as np

from wattpace.errors import InputError
from wattpace.tuner.space import Floats

Predictor = Callable[[Floats], Floats]
Regressor = Callable[[Floats, Floats], Predictor]

_LENGTH_SCALES = np.logspace(-2, 5, 22).tolist()
_JITTER = 1e-10
_SCIKIT_MODELS = {
    "linear": ("linear_model", "LinearRegression"),
    "forest": ("ensemble", "RandomForestRegressor"),
    "mlp": ("neural_network", "MLPRegressor"),
}
MODELS = ("gp", *_SCIKIT_MODELS)


class GaussianProcess:
    """Matérn kernel (ν = 0.5), prior mean zero and variance one, and the likeliest length scale.

    Shapes: `points` is (n, knobs), `values` is (n,), and a query is (m, knobs).
    """

    def __init__(self, points: Floats, values: Floats) -> None:
        self._points = points
        distances = _distances(points, points)
        np.fill_diagonal(distances, 0)
        self.length_scale: float = min(
            _LENGTH_SCALES, key=lambda s: _misfit(_kernel(distances, s), values)
        )
        self._kernel = _kernel(distances, self.length_scale)
        self._weights = np.linalg.solve(self._kernel, values)

    def mean(self, query: Floats) -> Floats:
        """The posterior mean."""
        return np.asarray(self._covariances(query) @ self._weights)

    def deviation(self, query: Floats) -> Floats:
        """The posterior standard deviation."""
        covariances = self._covariances(query)
        explained = ((covariances @ np.linalg.inv(self._kernel)) * covariances).sum(axis=1)
        return np.asarray(np.sqrt(np.maximum(1 - explained, _JITTER)))

    def _covariances(self, query: Floats) -> Floats:
        return np.exp(-_distances(query, self._points) / self.length_scale)


def _kernel(distances: Floats, length_scale: float) -> Floats:
    return np.exp(-distances / length_scale) + _JITTER * np.eye(len(distances))


def _misfit(kernel: Floats, values: Floats) -> float:
    """Twice the negative log likelihood, but for a constant."""
    # With the values as a border, the Cholesky factor's last row is L⁻¹·values: one
    # factorisation gives both terms.
    scale = np.abs(values).max() or 1.0
    border = values[None] / scale
    factor = np.linalg.cholesky(np.block([[kernel, border.T], [border, 1 / _JITTER**2]]))
    return float(
        np.square(scale * factor[-1, :-1]).sum() + 2 * np.log(factor.diagonal()[:-1]).sum()
    )


def _distances(first: Floats, second: Floats) -> Floats:
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


def regressor(model: str, rng: np.random.Generator) -> Regressor:
    """A function that fits the named model and returns its predictor."""
    if model == "gp":
        return lambda points, values: GaussianProcess(points, values).mean
    if model not in _SCIKIT_MODELS:
        raise InputError(f"model is {model!r}: choose one of {', '.join(MODELS)}")
    module, name = _SCIKIT_MODELS[model]
    estimator_class = getattr(import_module(f"sklearn.{module}"), name)
    not_converged = import_module("sklearn.exceptions").ConvergenceWarning

    def fit(points: Floats, values: Floats) -> Predictor:
        estimator = estimator_class()
        if "random_state" in estimator.get_params():
            estimator.set_params(random_state=int(rng.integers(2**31)))
        with warnings.catch_warnings(action="ignore", category=not_converged):
            predict: Predictor = estimator.fit(points, values).predict
        return predict

    return fit
