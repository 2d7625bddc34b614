"""Cases for the rules in trigonometry.py."""

import numpy as np
from rewrite_cases import case

WIDE, UNIT = np.linspace(-89, 89, 301, dtype=np.float32), np.linspace(-1, 1, 201, dtype=np.float32)

CASES = {
    "cos-as-sin": [case("y = Cos(x)", x=WIDE)],
    "sin-as-cos": [case("y = Sin(x)", x=WIDE)],
    "sin-as-series": [case("y = Sin(x)", x=WIDE)],
    "tan-as-quotient": [case("y = Tan(x)", x=WIDE)],
    "atan-as-series": [case("y = Atan(x)", x=x) for x in (WIDE, UNIT)],
    "arc-as-atan": [case(f"y = {op}(x)", x=UNIT) for op in ("Asin", "Acos")],
    "hyperbolic-as-exp": [case(f"y = {op}(x)", x=WIDE) for op in ("Sinh", "Cosh")],
    "inverse-hyperbolic-as-log": [
        case(f"y = {op}(x)", x=x) for op in ("Asinh", "Acosh", "Atanh") for x in (WIDE, UNIT)
    ],
}
INEXACT = {
    "sin-as-series": {"beyond about ±N"},
}
