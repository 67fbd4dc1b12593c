"""Fits the polynomials of the math expansions.

Run `python tools/fit_math.py` to rewrite `src/variform/transforms/math/coefficients.py`.
"""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[1] / "src/variform/transforms/math/coefficients.py"
FLOATS = {32: np.float32, 64: np.float64}
GRID_POINTS = 400
GELU_REACH = 6
mp.mp.prec = 1400

Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    """Minimizes the largest `weight * |polynomial - function|`, for each width in `degrees`."""

    name: str
    meaning: str
    function: Function
    weight: Function
    interval: tuple[float, float] | dict[int, tuple[float, float]]
    degrees: dict[int, int]


def minimax_step(basis: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """Lawson's method: least squares, with ever more weight where the error is largest."""
    norms = np.linalg.norm(basis, axis=0)
    emphasis = np.ones(len(residual))
    for _ in range(40):
        root = np.sqrt(emphasis)
        step = np.linalg.lstsq(basis / norms * root[:, None], residual * root, 1e-15)[0] / norms
        error = np.abs(basis @ step - residual)
        emphasis = emphasis * error / (emphasis * error).max() + 1e-12
    return step


def solve(fit: Fit, width: int) -> tuple[list[float], float]:
    """Rounds one coefficient at a time, lowest first, and lets the others make up for it."""
    low, high = fit.interval[width] if isinstance(fit.interval, dict) else fit.interval
    angles = (np.arange(GRID_POINTS) + 0.5) * np.pi / GRID_POINTS
    grid = (low + high) / 2 - (high - low) / 2 * np.cos(angles)
    points = [mp.mpf(x) for x in grid]
    values = [fit.function(x) for x in points]
    weights = np.array([float(fit.weight(x)) for x in points])
    count = fit.degrees[width] + 1
    basis = np.vander(grid, count, increasing=True) * weights[:, None]
    coefficients = [mp.mpf(0)] * count

    def residual() -> np.ndarray:
        errors = (
            v - mp.polyval(coefficients[::-1], x) for x, v in zip(points, values, strict=True)
        )
        return weights * np.array([float(error) for error in errors])

    for first in range(count):
        for _ in range(3 if first == 0 else 1):
            for power, step in enumerate(minimax_step(basis[:, first:], residual()), first):
                coefficients[power] += step
        coefficients[first] = mp.mpf(float(FLOATS[width](float(coefficients[first]))))
    return [float(c) for c in coefficients], float(np.abs(residual()).max())


def odd_series(name: str, function: Function, reach: float, degrees: dict[int, int]) -> Fit:
    return Fit(
        name.upper(),
        f"{name}(x) = x + x^3 P(x^2), for |x| <= {reach:.4g}",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        (0, reach**2),
        degrees,
    )


def gelu_tail(name: str, tail: Function, degree: int) -> Fit:
    return Fit(
        name,
        f"gelu(-a) = -a (({GELU_REACH} - a) P(a))^4, for 0 <= a <= {GELU_REACH}",
        lambda a: mp.root(tail(a), 4) / (GELU_REACH - a),
        lambda a: 4 * (tail(a) + 1e-9) ** 0.75 * (GELU_REACH - a) * max(a, 1),
        (0, GELU_REACH),
        {32: degree},
    )


def tanh_gelu_tail(a: mp.mpf) -> mp.mpf:
    return (1 - mp.tanh(mp.sqrt(2 / mp.pi) * (a + mp.mpf("0.044715") * a**3))) / 2


FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r P(r), for |r| <= log 2",
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / mp.exp(r),
        (-0.6932, 0.6932),
        {32: 6, 64: 13},
    ),
    Fit(
        "EXPM1",
        "exp(r) - 1 = r + r^2 P(r), for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r**2 / mp.expm1(r)),
        (-0.3466, 0.3466),
        {32: 4, 64: 10},
    ),
    Fit(
        "LOG",
        "log(1 + f) = f + f^2 P(f), for 1 + f within a factor of sqrt 2 of 1",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: abs(f**2 / mp.log1p(f)),
        (-0.2929, 0.4143),
        {32: 8, 64: 20},
    ),
    Fit(
        "ATANH",
        "atanh(s) = s + s^3 / 3 + s^5 P(s^2), for |s| <= 0.1716",
        lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
        lambda z: z**2,
        (0, 0.1716**2),
        {32: 2, 64: 6},
    ),
    odd_series("sin", mp.sin, 0.7854, {32: 2, 64: 5}),
    Fit(
        "COS",
        "cos(x) = 1 + x^2 P(x^2), for |x| <= 0.7854",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        (0, 0.7854**2),
        {32: 3, 64: 6},
    ),
    odd_series("asin", mp.asin, 0.5, {32: 4, 64: 11}),
    odd_series("atan", mp.atan, 1, {32: 7, 64: 19}),
    Fit(
        "ERF",
        "erf(x) = x + x P(x^2), for |x| <= 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        (0, 1),
        {32: 6, 64: 11},
    ),
    Fit(
        "ERF_TAIL",
        "erf(1 + t) = 1 - exp(P(t)), up to where that rounds to 1",
        lambda t: mp.log(mp.erfc(1 + t)),
        lambda t: mp.erfc(1 + t),
        {32: (0, 3), 64: (0, 5)},
        {32: 6, 64: 16},
    ),
    gelu_tail("GELU", lambda a: mp.ncdf(-a), 9),
    gelu_tail("GELU_TANH", tanh_gelu_tail, 11),
]


def main() -> None:
    lines = [
        '"""Generated by tools/fit_math.py; do not edit.',
        "",
        "Each table maps a float's width to the coefficients of P, lowest power first.",
        '"""',
        "",
        f"GELU_REACH = {GELU_REACH}",
    ]
    for fit in FITS:
        lines += ["", f"# {fit.meaning}", f"{fit.name} = {{"]
        for width in fit.degrees:
            coefficients, error = solve(fit, width)
            print(f"{fit.name} f{width}: error {error:.2g}")
            lines.append(f"    {width}: ({', '.join(map(repr, coefficients))}),")
        lines.append("}")
    bits = 1280
    digits = f"{int(mp.ldexp(2 / mp.pi, bits)):x}"
    rows = "".join(f'"{digits[i : i + 80]}"\n' for i in range(0, len(digits), 80))
    lines += ["", "# The first binary places of 2 / pi.", f"TWO_OVER_PI_BITS = {bits}"]
    lines.append(f"TWO_OVER_PI = int({rows}, 16)")
    OUTPUT.write_text("\n".join(lines) + "\n")
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", OUTPUT], check=True)


if __name__ == "__main__":
    main()
