"""The op reference matches the definitions."""

from docs.generate_ops import PAGE, render


def test_the_op_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == render(), "run `make docs`"
