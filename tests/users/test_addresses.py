import pytest
from pydantic import TypeAdapter, ValidationError

from bellwire.users.preferences import Address

ADDRESS = TypeAdapter(Address)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kim@ab--cd.example", "kim@ab--cd.example"),
        ("kim@R3--x.Straße。example.", "kim@r3--x.xn--strae-oqa.example"),
        ("kim@xn--i-7iq.example", "kim@xn--i-7iq.example"),
    ],
)
def test_address_valid_host_name_is_normalized(text, expected):
    assert ADDRESS.validate_python(text) == expected


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a..b@example.com", "repeated dot"),
        ("a.@example.com", "trailing or repeated dot"),
        ("äna@example.com", "non-ASCII character"),
        ("Äna <ana@example.com>", "without a display name"),
        ("a@-x.example", "invalid domain.*hyphen"),
        ("a@x_y.example", "invalid domain.*U.005F"),
        ("a@example", "must end in a domain"),
    ],
)
def test_address_invalid_value_raises_with_cause(text, reason):
    with pytest.raises(ValidationError, match=reason):
        ADDRESS.validate_python(text)
