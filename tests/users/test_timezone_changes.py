from datetime import datetime, timedelta
from random import Random

import pytest

from bellwire.common.timezones import get_timezone

# None has DST. The first and last are 25 hours apart, across the date line.
ZONES = ["Pacific/Pago_Pago", "America/Bogota", "UTC", "Asia/Kathmandu", "Asia/Tokyo", "Pacific/Kiritimati"]


@pytest.mark.parametrize("seed", [1, 2])
def test_daily_entry_fires_once_per_day_across_timezone_changes(bellwire, ana, seed):
    """Expect one firing per 09:00, up to the latest local time that the user has reached."""
    random, timezone = Random(seed), "UTC"
    ana.update_settings(time_zone=timezone)
    entry = ana.create_entry(title="Dose", at="9:00", repeat={"kind": "daily"}, follow_user=True)
    first = datetime.fromisoformat(entry["due_at"]).replace(tzinfo=None)
    ana.run_until(ana.get_next_time(9, timezone=timezone), 600)
    reached = first
    for _ in range(12):
        timezone = random.choice([other for other in ZONES if other != timezone])
        ana.update_settings(time_zone=timezone)
        for hours in (0, random.randint(1, 30)):
            bellwire.run(hours * 3600)
            reached = max(reached, bellwire.now().astimezone(get_timezone(timezone)).replace(tzinfo=None))
            assert len(ana.list_push_titles()) == (reached - first) // timedelta(days=1) + 1, (
                timezone,
                reached,
            )
    assert len(ana.get_json(f"schedule/{entry['id']}/firings")) == len(ana.list_push_titles())
