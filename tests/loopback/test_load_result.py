import pytest
from attrs import evolve

from roster.loopback.load_history import LossCause, LostWrite
from roster.loopback.load_result import LoadResult, RequestRecord

RESULT = LoadResult(
    started_at=100,
    ended_at=110,
    requests=[
        RequestRecord(100, 101, "write", "ok"),
        RequestRecord(101, 104, "write", "timeout"),
        RequestRecord(104, 105, "read", "503"),
        RequestRecord(105, 106, "read", "stale"),
        RequestRecord(108, 109, "read", "ok"),
    ],
    lost_writes=[LostWrite("g-1", "key", 1, 101, LossCause.MISSING, 0)],
)


def test_statistics_are_derived_from_requests():
    assert RESULT.timeline == [101, 106, 109]
    assert repr(RESULT) == (
        "5 requests: 2 failed {'timeout': 1, '503': 1}, 1 stale, 1 of 1 writes lost, "
        "longest wait 3.00 s, longest gap 5.00 s"
    )


@pytest.mark.parametrize(
    ("changes", "expected_gap"), [({"started_at": 90}, 11), ({"ended_at": 120}, 11), ({"requests": []}, 10)]
)
def test_longest_gap_includes_both_ends_of_run(changes, expected_gap):
    assert evolve(RESULT, **changes).longest_gap == expected_gap


def test_json_round_trip():
    result = LoadResult()
    result.update_from_json(RESULT.to_json())
    assert result == LoadResult.from_json(RESULT.to_json()) == RESULT
