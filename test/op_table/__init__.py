"""The op table: small programs, each with its inputs and accuracy, that drive the numeric tests on every target."""

import pkgutil
from importlib import import_module

from op_table.derivatives import Derivatives

MODULES = [import_module(module.name) for module in pkgutil.iter_modules(__path__, "op_table.")]
CASES = [case for module in MODULES if hasattr(module, "cases") for case in module.cases()]
# A module's `gradient_cases` run only as gradient programs, which check the values as well.
ROWS = CASES + [case for module in MODULES if hasattr(module, "gradient_cases") for case in module.gradient_cases()]
CASES += [Derivatives(case) for case in ROWS if case.derivatives]
assert len({case.name for case in CASES}) == len(CASES), "a case's name seeds its inputs, and must be unique"
