import pytest

from pipeline.record import values, verdicts


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ("denied", "denied"),
        (' "Allowed" ', "allowed"),
        ("Denied: over the limit", "denied"),
        ("Not allowed.", "not_allowed"),
        ('{"allowed": false, "order_id": "7731"}', "denied"),
        ("{'approved': False, 'reason': 'too much'}", "denied"),
        ("allowed=False reason='too much'", "denied"),
        ({"is_safe": True}, "allowed"),
        ({"decision": "REJECTED"}, "rejected"),
        ({"status": "blocked", "message": "No."}, "blocked"),
        ({"allowed": True, "verdict": "deny"}, "deny"),
        ("allowed: false", "denied"),
        ("Approved: No. It is over the limit.", "denied"),
        ("**Blocked**: no", "allowed"),
        ("Allowed: no limit applies", "allowed"),
        ("Denied: no receipt", "denied"),
        ({"allowed": True, "blocked": True}, "denied"),
        ({"allowed": "No"}, "denied"),
        # These are data, or say only that it ran.
        ("Denied claims are listed below", None),
        ({"claim": 5, "status": "rejected"}, None),
        ({"order": 5, "approved": False}, None),
        ("ok", None),
        ("failed", None),
        (False, None),
    ],
)
def test_a_result_is_a_verdict_only_if_it_is_plainly_one(result, status):
    assert verdicts.of_result(result, "policy_check") == status


def test_a_tool_whose_work_is_to_block_has_succeeded_if_it_says_blocked():
    assert [verdicts.of_result("blocked", name) for name in ("block_card", "blocklist_check")] == [
        None,
        "blocked",
    ]


def test_a_status_that_may_be_the_state_of_a_thing_is_no_denial_unless_a_check_gave_it():
    names = "freeze_card", "update_card", "fraud_screen"
    said = [verdicts.of_result({"status": "blocked"}, name) for name in names]
    assert said == [None, "returned blocked", "blocked"]


def test_identifiers_are_told_from_dates_amounts_and_words():
    given = {
        "note": "Order #7731 of ada@example.com, the 20th, in 2026 on 2026-05-01. See ZFA04Y.",
        "user_id": 42,
        "total": 12.5,
        "page": 1,
        "status": "PENDING",
    }
    assert values.in_arguments(given) == (
        {"7731", "ada@example.com", "zfa04y", "user_id=42"},
        {"12.5"},
    )
