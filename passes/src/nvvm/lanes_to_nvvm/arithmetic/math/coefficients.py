"""Prints coefficients.rs. Needs mpmath: `python3 coefficients.py | rustfmt > coefficients.rs`."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp  # type: ignore

mp.mp.prec = 400
Real = Any
NODES = 300

HEADER = """\
//! Printed by `coefficients.py`. Each polynomial is a least-squares fit at Chebyshev nodes, weighted so that its error
//! is the relative error of the function that uses it. Coefficients are rounded from the lowest up, and the rest are
//! fitted again after each. The degree is the lowest that meets a tolerance; the comments give the error reached.

#![allow(clippy::approx_constant)]

/// Coefficients for each precision, the constant term first.
pub struct Polynomial {
    pub single: &'static [f32],
    pub double: &'static [f64],
}
"""


@dataclass
class Fit:
    """`weight * (polynomial - target)` is kept small between `start` and `end`."""

    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    start: float
    end: float

    def solve(self, single: bool, tolerance: float) -> tuple[list[float], float]:
        """The coefficients, and the error as a power of two."""
        centre, radius = (self.start + self.end) / 2, (self.end - self.start) / 2
        nodes = [centre + radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * NODES)) for i in range(NODES)]
        points = [(x, self.target(x), self.weight(x)) for x in nodes]
        moments = [mp.fsum(w * w * x**k for x, _, w in points) for k in range(60)]
        wanted = [mp.fsum(w * w * y * x**k for x, y, w in points) for k in range(30)]
        for count in range(2, 30):
            fixed: list[float] = []
            while len(fixed) < count:
                free = range(len(fixed), count)
                gram = mp.matrix([[moments[i + j] for j in free] for i in free])
                left = [wanted[i] - mp.fsum(c * moments[i + j] for j, c in enumerate(fixed)) for i in free]
                lowest = float(mp.lu_solve(gram, mp.matrix(left))[0])
                fixed.append(to_single(lowest) if single else lowest)
            error = float(mp.log(max(abs(w * (mp.polyval(fixed[::-1], x) - y)) for x, y, w in points), 2))
            if error < tolerance:
                return fixed, error
        raise ValueError("no degree meets the tolerance")


def to_single(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def spell(values: list[float], single: bool) -> str:
    def shortest(value: float) -> str:
        spellings = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        return repr(next(s for s in spellings if (to_single(s) if single else s) == value))

    return f"&[{', '.join(map(shortest, values))}]"


def both(name: str, doc: str, fit: Fit, wider: Fit | None = None, tolerance: float = -25) -> None:
    single, single_error = fit.solve(True, tolerance)
    double, double_error = (wider or fit).solve(False, tolerance - 29.5)
    print(f"/// {doc} Errors: 2^{single_error:.1f} and 2^{double_error:.1f}.")
    print(f"pub const {name}: Polynomial =")
    print(f"Polynomial {{ single: {spell(single, True)}, double: {spell(double, False)} }};\n")


def one(name: str, doc: str, fit: Fit, single: bool, tolerance: float) -> None:
    values, error = fit.solve(single, tolerance)
    print(f"/// {doc} Error: 2^{error:.1f}.")
    print(f"pub const {name}: &[{'f32' if single else 'f64'}] = {spell(values, single)};\n")


def odd(function: Callable[[Real], Real], end: float) -> Fit:
    """For `function(x) = x + x^3 P(x^2)` up to `x = end`."""

    def ratio(z: Real) -> Real:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    return Fit(lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), 0, end**2)


def scaled_erfc(end: float) -> Fit:
    def scaled(q: Real) -> Real:
        x = 3 * (1 + q) / (1 - q)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)

    return Fit(lambda q: scaled(q) - 1, lambda q: 1 / scaled(q), (0.5 - 3) / (0.5 + 3), (end - 3) / (end + 3))


def main() -> None:
    print(HEADER)
    exp = Fit(lambda x: (mp.expm1(x) - x) / x**2, lambda x: x**2 / mp.expm1(x), -0.347, 0.347)
    both("EXP", "`e^x = 1 + x + x² P(x)` for `|x| ≤ ln 2 / 2`.", exp)
    log = Fit(lambda x: (mp.log1p(x) - x) / x**2, lambda x: x**2 / mp.log1p(x), -0.293, 0.4143)
    one("LOG", "`ln(1 + x) = x + x² P(x)` for `√½ ≤ 1 + x ≤ √2`.", log, True, -24.5)
    atanh = odd(mp.atanh, 0.1716)
    one("ATANH", "`atanh x = x + x³ P(x²)` for `|x| ≤ 3 - √8`.", atanh, False, -55)
    tail = Fit(lambda z: (atanh.target(z) - mp.mpf(1) / 3) / z, lambda z: z * z, 0, atanh.end)
    one("ATANH_TAIL", "`atanh x = x + x³/3 + x⁵ P(x²)` for `|x| ≤ 3 - √8`.", tail, False, -66)
    both("SIN", "`sin x = x + x³ P(x²)` for `|x| ≤ 0.83`.", odd(mp.sin, 0.83))
    cos = Fit(lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z / mp.cos(mp.sqrt(z)), 0, 0.83**2)
    both("COS", "`cos x = 1 + x² P(x²)` for `|x| ≤ 0.83`.", cos)
    both("TAN", "`tan x = x + x³ P(x²)` for `|x| ≤ 0.83`.", odd(mp.tan, 0.83), tolerance=-25.5)
    both("ASIN", "`asin x = x + x³ P(x²)` for `|x| ≤ ½`.", odd(mp.asin, 0.5))
    both("ATAN", "`atan x = x + x³ P(x²)` for `|x| ≤ 1`.", odd(mp.atan, 1))
    both("SINH", "`sinh x = x + x³ P(x²)` for `|x| ≤ 1`.", odd(mp.sinh, 1))
    one("TANH", "`tanh x = x + x³ P(x²)` for `|x| ≤ ⅝`.", odd(mp.tanh, 0.625), True, -24)
    erf = Fit(lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)), 0, 1)
    both("ERF", "`erf x = x + x P(x²)` for `|x| ≤ 1`.", erf)
    erf_tail = Fit(lambda x: mp.log(mp.erfc(x), 2), lambda x: mp.erfc(x) * mp.ln2 + 2**-22, 1, 4)
    one("ERF_TAIL", "`erf x = 1 - 2^P(x)` for `1 ≤ x ≤ 4`.", erf_tail, True, -24.5)
    doc = "`(1 + 2x) e^(x²) erfc x = 1 + P((x - 3) / (x + 3))` from `x = ½` to underflow."
    both("ERFC", doc, scaled_erfc(10.2), scaled_erfc(27.3), tolerance=-25.5)

    mp.mp.prec = 1400
    bits = int(mp.floor(2 / mp.pi * 2 ** (64 * 19)))
    words = ", ".join(f"{bits >> 64 * i & 2**64 - 1:#021_x}" for i in reversed(range(20)))
    print("/// The bits of 2/π. The first word is the integer part.")
    print(f"pub const TWO_OVER_PI: [u64; 20] = [{words}];")


if __name__ == "__main__":
    main()
