import pytest

from pg_relay.client.wording import interval


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("00:00:00", "0 seconds"),
        ("00:00:00.1", "0.1 seconds"),
        ("100:01:10", "100 hours 1 minute 10 seconds"),
        ("1 mon 2 days 01:30:00", "1 mon 2 days 1 hour 30 minutes"),
        ("1 day -01:00:00", "1 day -01:00:00"),
    ],
)
def test_an_interval_is_put_in_words_without_rounding(given, words):
    assert interval(given) == words
