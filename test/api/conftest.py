import pytest


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """What these tests check does not depend on the target."""
    monkeypatch.setenv("FERRULE_TARGET", "cpu")
