import pytest


@pytest.fixture(autouse=True)
def unset_ca_variable(monkeypatch):
    monkeypatch.delenv("BELLWIRE_DATABASE_CA", raising=False)
