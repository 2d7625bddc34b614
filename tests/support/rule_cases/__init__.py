"""Small models on which each rule applies, in a module for each module of rules.

`INEXACT` has what a rule's caveats say of an operand in float32. All other rules are exact there, or bring a caveat of
their own.
"""

import importlib
import pkgutil

_MODULES = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
CASES = {name: cases for module in _MODULES for name, cases in module.CASES.items()}
INEXACT = {name: said for module in _MODULES for name, said in module.INEXACT.items()}
