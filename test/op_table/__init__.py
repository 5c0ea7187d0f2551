"""The op table: small programs, each with its inputs and accuracy, that drive the numeric tests on every target."""

from op_table import attention, elementwise, fusions, products, reductions, views

CASES = [case for family in (elementwise, views, reductions, products, attention, fusions) for case in family.cases()]
assert len({case.name for case in CASES}) == len(CASES), "a case's name seeds its inputs, and must be unique"
