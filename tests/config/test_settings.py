import pytest

from bellwire.config.settings import Settings, load_settings
from bellwire.errors import BellwireError


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"BELLWIRE_LEASE_SECONDS": "5"}, r"BELLWIRE_LEASE_SECONDS \(5\)"),
        ({"BELLWIRE_DATABASE_POOL_SIZE": "many"}, "BELLWIRE_DATABASE_POOL_SIZE: "),
        ({"BELLWIRE_EMULATOR_URL": "http://127.0.0.1:1", "K_SERVICE": "api"}, "for local runs"),
    ],
)
def test_load_settings_invalid_value_names_variable_and_omits_password(monkeypatch, variables, message):
    for name, value in {"BELLWIRE_DATABASE_URL": "postgresql://a:hunter2@127.0.0.1/b", **variables}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BellwireError, match=message) as raised:
        load_settings(Settings)
    assert "hunter2" not in str(raised.value)
