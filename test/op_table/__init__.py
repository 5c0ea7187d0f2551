"""The op table: small programs, each with its inputs and accuracy, that drive the numeric tests on every target."""

import pkgutil
from importlib import import_module

MODULES = [import_module(module.name) for module in pkgutil.iter_modules(__path__, "op_table.")]
CASES = [case for module in MODULES if hasattr(module, "cases") for case in module.cases()]
assert len({case.name for case in CASES}) == len(CASES), "a case's name seeds its inputs, and must be unique"
