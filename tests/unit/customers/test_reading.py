import tracemalloc
from dataclasses import astuple
from datetime import date, timedelta

import pytest

from project.customers.reading import UnreadableFile, read_rows
from project.customers.tidying import tidy

ADA = "1,Ada,ada@example.com,5551234,2024-01-15,us"
BEN = "2,Ben,ben@example.com,,2024-02-20,ca"


def values(path, **options):
    return [",".join(astuple(row)[1:7]) for row in read_rows(path, **options)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("named", [None, "utf-8"])
def test_utf_8_is_read_with_or_without_its_mark(save, encoding, named):
    line = ADA.replace("Ada", "Łukasz 李")
    assert values(save(line, encoding=encoding), encoding=named) == [line]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "name", "line"),
    [
        ("cp1250", "Łukasz", 1002),
        ("cp1252", "José", 1002),
        ("mac_roman", "Zoë", 1002),
        ("utf-16", "Иван", 1),
        ("utf-16-le", "Ada", 1),
    ],
)
def test_another_encoding_is_refused_with_its_line_until_it_is_named(
    save, encoding, name, line, end
):
    lines = [BEN] * 1000 + [ADA.replace("Ada", name), BEN]
    path = save(*lines, encoding=encoding, end=end)
    with pytest.raises(UnreadableFile, match=f"line {line} .*--encoding.*form's Encoding"):
        values(path)
    assert values(path, encoding=encoding) == lines


@pytest.mark.parametrize(("named", "line"), [("cp1252", 3), ("utf-16", 1)])
def test_a_file_that_is_not_in_the_named_encoding_is_refused(save, named, line):
    with pytest.raises(UnreadableFile, match=f"line {line} is not {named} text"):
        values(save(BEN, ADA.replace("Ada", "Łukasz")), encoding=named)


def dates_read(save, *days, **options):
    path = save(*(ADA.replace("2024-01-15", day) for day in days))
    return [tidy(row, **options).signup_date for row in read_rows(path, **options)]


@pytest.mark.parametrize(
    "spelling",
    ["{0:%d.%m.%Y}", "{0.month}/{0.day}/{0.year}", " {0:%d/%m/%y} 9:30 ", "{0:%m-%d-%Y}"],
)
def test_a_year_of_dates_settles_its_own_order(save, spelling):
    year = [date(2024, 1, 1) + timedelta(days) for days in range(366)]
    assert dates_read(save, *map(spelling.format, year)) == [day.isoformat() for day in year]


@pytest.mark.parametrize(
    "others",
    [
        [],
        ["2024-10-14", "14 October 2024", "05/05/2024", "31/02/2024"],
        ["14/10/2024", "10/14/2024"],
    ],
)
def test_a_date_stays_ambiguous_where_no_other_settles_it_or_they_disagree(save, others):
    assert dates_read(save, "03/04/2024", *others)[0] == "03/04/2024"


def test_a_given_order_outranks_the_files_own(save):
    read = dates_read(save, "03/04/2024", "14/10/2024", date_order="mdy")
    assert read == ["2024-03-04", "14/10/2024"]


@pytest.mark.parametrize("delimiter", [";", "\t", "|", ", "])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_delimiters_and_line_ends_make_no_difference(save, delimiter, end):
    header, line = "id,name,email,phone,signup_date,country", ADA
    path = save(line.replace(",", delimiter), header=header.replace(",", delimiter), end=end)
    assert values(path) == [ADA]


def test_columns_are_found_by_name(save):
    header = " E-Mail ,Notes,Sign-up Date,Customer ID,NAME"
    path = save("ada@example.com,hi,2024-01-15,1,Ada", header=header)
    assert values(path) == ["1,Ada,ada@example.com,,2024-01-15,"]


def test_lines_are_counted_past_titles_blanks_and_line_breaks_in_values(save):
    header = "id,name,email,phone,signup_date,country"
    two_lines = '3,"Cleo\nPark",cleo@example.com,,2024-03-10,uk'
    path = save("", header, ADA, ",,,,,", two_lines, "", header, BEN, header='"Our customers')
    assert [(row.id, row.place.line) for row in read_rows(path)] == [("1", 4), ("3", 6), ("2", 10)]


def test_values_beyond_the_header_are_kept_apart(save):
    rows = read_rows(save(ADA + ",,", ADA.replace("Ada", "North, Ada")))
    assert [row.surplus for row in rows] == [[], ["us"]]


def test_a_stray_quote_within_a_line_harms_no_other_row(save):
    assert values(save(ADA.replace("Ada", '"Ada" North'), BEN))[1] == BEN


@pytest.mark.parametrize(
    ("header", "lines", "cause"),
    [
        ("", [], "it has no header"),
        (ADA, [BEN], "it has no header"),
        ("id,name,phone,signup_date", [], "no column named email"),
        ("id,name,email,E-mail,signup_date", [], "more than one email column"),
        ("id,name,email,signup_date", ["1,a", '2,"b', "3,c"], "line 3 has a quote"),
    ],
)
def test_a_file_that_is_no_table_of_customers_names_the_cause(save, header, lines, cause):
    with pytest.raises(UnreadableFile, match=f"customers.csv.*{cause}"):
        values(save(*lines, header=header))


def test_a_folder_and_a_binary_file_are_unreadable(tmp_path):
    (tmp_path / "book.xlsx").write_bytes(b"PK\x03\x04" + bytes(range(256)) * 9)
    for path in (tmp_path, tmp_path / "book.xlsx"):
        with pytest.raises(UnreadableFile, match=f"Cannot read {path}"):
            values(str(path))


def test_a_file_is_never_held_in_memory(save):
    path = save(*[ADA.replace("Ada", "a" * 10_000).replace("2024-01-15", "3/4/2024")] * 2000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_rows(path)) == 2000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
