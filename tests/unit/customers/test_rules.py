from dataclasses import replace
from datetime import date

import pytest

from project.customers.records import Place, Row
from project.customers.rules import RejectedRow, check
from project.customers.tidying import tidy

AS_OF = date(2025, 6, 1)
GOOD = Row(Place("/srv/a.csv", 0, 7), "1", "Ada", "ada@example.com", "5551234", "2024-01-15", "US")


@pytest.mark.parametrize(
    ("column", "text", "value"),
    [
        ("id", " 12.0 ", 12),
        ("id", '="007"', 7),
        ("name", " ada \u00a0 north ", "Ada North"),
        ("name", "JOHN MCDONALD-SMITH III", "John McDonald-Smith III"),
        ("name", "MACY'S GMBH", "Macy's GmbH"),
        ("name", "JÜRGEN MAAß", "Jürgen Maaß"),
        ("name", "İSMAİL", "İsmail"),
        ("name", "İSMAİL YILMAZ", "İsmail Y\u0131lmaz"),
        ("name", "ismail y\u0131lmaz", "İsmail Y\u0131lmaz"),
        ("name", "3M COMPANY", "3M Company"),
        ("name", "anne-marie o'dell", "Anne-Marie O'Dell"),
        ("name", "zoe\u0308", "Zoë"),
        ("email", "\u200bAda@Example.COM ", "ada@example.com"),
        ("phone", "+1 (202) 555-0114", "12025550114"),
        ("phone", "5551234.0", "5551234"),
        ("phone", "+44 (0)20 7946 0321", "442079460321"),
        ("phone", "0044(0) 20 7946 0321", "00442079460321"),
        ("phone", "+44 (020) 7946 0321", "442079460321"),
        ("phone", "(020) 7946 0321", "02079460321"),
        ("phone", "+39 (06) 5550 1234", "390655501234"),
        ("phone", "(+49) 30123 4567890", "49301234567890"),
        ("phone", "Tel. 030 / 23125\u2011404", "03023125404"),
        ("phone", "", ""),
        ("phone", "N/A", ""),
        ("signup_date", "1 June 2025", AS_OF),
        ("country", " na ", "NA"),
    ],
)
def test_values_take_their_usual_form(column, text, value):
    row = tidy(replace(GOOD, **{column: text}))
    assert getattr(check(row, AS_OF), column) == value
    assert tidy(row) == row


@pytest.mark.parametrize(
    ("column", "text", "reason"),
    [
        ("id", " ", "id is missing"),
        ("id", "1.000", "not a whole number"),
        ("id", str(2**63), "not a whole number"),
        ("id", "9" * 5000, "not a whole number"),
        ("name", "a" * 201, "longer than 200"),
        ("name", "Ada\x00", "control character"),
        ("email", "ada@example", "not an e-mail"),
        ("email", "a" * 250 + "@example.com", "longer than 254"),
        ("phone", "555-123", "fewer than 7 digits"),
        ("phone", "call reception", "fewer than 7 digits"),
        ("phone", "555-0114 ext. 12", "has an extension"),
        ("phone", "+1 (202) 555-0114 x12", "has an extension"),
        ("phone", "555-0114 555-0115", "more than one number"),
        ("phone", "555-0114\n555-0115", "more than one number"),
        ("phone", "+48 22 555 01 87 or +48 22 555 01 88", "more than one number"),
        ("phone", "555-0114/15", "more than a number"),
        ("phone", "555-0114 (12)", "more than a number"),
        ("phone", "1-800-555-CALL", "more than a number"),
        ("phone", "4.47701E+11", "rounded"),
        ("phone", "1" * 21, "longer than 20"),
        ("signup_date", "", "signup_date is missing"),
        ("signup_date", "2025-06-02", "after 2025-06-01"),
        ("signup_date", "03/04/2024", "ambiguous"),
        ("country", "x" * 61, "longer than 60"),
        ("surplus", ["us"], "beyond the last column"),
    ],
)
def test_each_rule_gives_its_reason(column, text, reason):
    with pytest.raises(RejectedRow, match=reason) as caught:
        check(tidy(replace(GOOD, **{column: text})), AS_OF)
    assert len(caught.value.reasons) == 1
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize(
    "name",
    [
        *("McDonald-Smith", "John Smith III", "Acme GmbH", "Macy's", "Ludwig van Beethoven"),
        *("BMW group", "eBay", "IŞIK", "<b>ada</b>", "李明"),
    ],
)
def test_a_name_in_mixed_case_or_of_uncertain_case_is_kept(name):
    assert tidy(replace(GOOD, name=name)).name == name


def test_a_rejection_names_the_file_the_line_and_every_reason():
    with pytest.raises(RejectedRow) as caught:
        check(replace(GOOD, name="", email="x", phone="1"), AS_OF)
    assert str(caught.value) == (
        "a.csv, line 7: name is missing; email 'x' is not an e-mail address; "
        "phone '1' has fewer than 7 digits"
    )
