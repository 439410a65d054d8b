"""A `where` on one batch of rows: against SQLite, and where types make it hard."""

import random
import sqlite3
import subprocess
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from disttrain.errors import DataError
from disttrain.job.data import parse_where
from disttrain_worker.sources.conditions import Evaluator, may_hold

WORDS = ["", "a", "A", "ab", "a_b", "a%", "it's", "a.b", "a\\b", "a\nb", "東京"]
VALUES = {
    "i": (pa.int32(), range(-4, 5)),
    "u": (pa.uint64(), range(7)),
    "x": (pa.float64(), [-2.5, 0.0, 0.25, 1.0, 3.0, float("nan")]),
    "f": (pa.float32(), [-1.5, 0.5, 2.0, float("nan")]),
    "s": (pa.string(), WORDS),
    "a name": (pa.string(), WORDS),
    "b": (pa.bool_(), [True, False]),
}


def kept(where, zone=None, **columns):
    arrays = {n: v if isinstance(v, pa.Array) else pa.array(v) for n, v in columns.items()}
    rows = Evaluator(arrays, len(next(iter(arrays.values()))), zone)
    return np.flatnonzero(rows.rows_meeting(parse_where(where))).tolist()


def random_condition(draw, depth=3):
    def whole():
        return draw.choice(["i", "u", str(draw.randint(-3, 5))])

    def number(depth=2):
        if depth and draw.random() < 0.4:
            left, right = number(depth - 1), number(depth - 1)
            # SQLite's / rounds whole numbers, and its % takes nothing else.
            forms = [f"{left} {sign} {right}" for sign in "+-*"] + [f"- {left}"]
            forms += [f"{whole()} % {whole()}", f"1.0 * {left} / {draw.choice(['2', '0', '-4'])}"]
            return f"({draw.choice(forms)})"
        return draw.choice([whole(), whole(), "x", "f", "0.25", "-1.5", "2e0"])

    def text():
        return draw.choice(["s", '"a name"', "'" + draw.choice(WORDS).replace("'", "''") + "'"])

    if depth and draw.random() < 0.7:
        a, b, c = (random_condition(draw, depth - 1) for _ in range(3))
        return draw.choice([f"{a} and {b}", f"{a} or {b} AND {c}", f"not {a}", f"({a} or {b})"])
    value, no = draw.choice([number, text]), draw.choice(["", "not "])
    pattern = "".join(draw.choices(["a", "b", "%", "_", ".", "!_", "!%", "\\", "東"], k=2))
    return draw.choice(
        [
            f"{value()} {draw.choice(['=', '==', '!=', '<>', '<', '<=', '>', '>='])} {value()}",
            f"{value()} {no}between {value()} and {value()}",
            f"{value()} {no}in ({value()}, {draw.choice([value(), 'null'])})",
            draw.choice([f"i {no}in (1, -2)", f"s {no}in ('a', '')"]),
            f"{value()} is {no}null",
            f"{text()} {no}like '{pattern}'" + draw.choice(["", " escape '!'"]),
            draw.choice(["b", "b = true", "b != 0", f"b is {no}false"]),
        ]
    )


def test_random_conditions_keep_the_rows_that_sqlite_keeps():
    draw = random.Random(0)
    table = {n: draw.choices([*values, None], k=300) for n, (_, values) in VALUES.items()}
    columns = {name: pa.array(table[name], kind) for name, (kind, _) in VALUES.items()}
    database = sqlite3.connect(":memory:")  # it stores NaN as null
    database.execute("pragma case_sensitive_like = true")
    database.execute('create table t (i, u, x, f, s, "a name", b)')
    database.executemany("insert into t values (?,?,?,?,?,?,?)", zip(*table.values(), strict=True))
    partitions = Evaluator({name: columns[name] for name in ("i", "s", "b")}, 300, None)
    partial = ruled_out = 0
    for _ in range(400):
        where = random_condition(draw)
        expected = [row for (row,) in database.execute(f"select rowid - 1 from t where {where}")]
        assert kept(where, **columns) == expected, where
        possible = may_hold(parse_where(where), partitions.possible_outcomes)
        assert possible[expected].all(), where
        partial += 0 < len(expected) < 300
        ruled_out += not possible.all()
    database.close()
    assert partial > 250 and ruled_out > 80


BIG = pa.array([2**53, 2**53 + 1, 2**63 - 1])
HUGE = pa.array([5, 2**64 - 2, 2**64 - 1], pa.uint64())
SINGLE = pa.array([0.1, 0.2, 0.7], pa.float32())
CENTS = pa.array(map(Decimal, ["0.10", "0.20", "-7.25"]), pa.decimal128(9, 2))
DAYS = pa.array([date(2024, 1, 30), date(2024, 1, 31), date(2024, 2, 1)])
CLOCKS = [datetime(2024, 1, 30, 16), datetime(2024, 1, 31), datetime(2024, 1, 31, 12, 30)]
NANOS = pa.array(CLOCKS, pa.timestamp("ns"))
TOKYO = pa.array([c.replace(tzinfo=UTC) for c in CLOCKS], pa.timestamp("ms", "Asia/Tokyo"))


@pytest.mark.parametrize(
    ("values", "where", "expected"),
    [
        (BIG, "v = 9007199254740993", [1]),
        (BIG, "v > 9007199254740992.5", [1, 2]),
        (BIG, "v + 1 = 9223372036854775808", [2]),
        (BIG, "v < 1e300 and v > -99999999999999999999", [0, 1, 2]),
        (HUGE, "v in (18446744073709551615, -1)", [2]),
        (HUGE, "v % 10 = 5", [0, 2]),
        (pa.array([100, -100], pa.int8()), "v * v = 10000 and v < 300", [0, 1]),
        ([3, 4], "v / 2 = 1.5 and v * 0.1 = 0.3", [0]),
        (SINGLE, "v = 0.1 or v >= 0.7", [0, 2]),
        (SINGLE, "v in (0.2, 0.7) and v < 1e300", [1, 2]),
        (SINGLE, "v * 100 > 10", [1, 2]),
        ([0.1 + 0.2, 0.3, 5.5], "v = 0.3 or v % 2 = 1.5", [1, 2]),
        (CENTS, "v + 0.2 = 0.3 or v % 2 = -1.25", [0, 2]),
        (DAYS, "v >= '2024-01-31'", [1, 2]),
        (DAYS, "v between DATE '2024-01-01' and timestamp '2024-01-31 08:00'", [0, 1]),
        (NANOS, "v = '2024-01-31' or v = '2024-01-31T12:30'", [1, 2]),
        (NANOS, "v < date '9999-12-31'", [0, 1, 2]),
        (TOKYO, "v >= '2024-01-31'", [0, 1, 2]),
        (TOKYO, "v >= '2024-01-31 00:00Z'", [1, 2]),
        (TOKYO, "v = timestamp '2024-01-31 07:30:00-05:00'", [2]),
        ([time(8), time(18)], "v > '12:00' and v < time '23:00'", [1]),
        ([20240130, 20240131], "v = '20240131'", [1]),
        (["9", "10", " 011 ", ""], "v > 9", [1, 2]),
        (["9", "unknown", "12.5"], "v != 'unknown' and v > 10", [2]),
        (["2024-01-30", "2024-01-31 10:00"], "v >= date '2024-01-31'", [1]),
        (["True", "false"], "v", [0]),
        (["Köln", "KÖLN", "Bonn"], "`v` ilike 'kö%'", [0, 1]),
        (pa.array([None, None], pa.float64()), "v is null or v = 'a' or v like 'a'", [0, 1]),
    ],
)
def test_values_compare_as_users_mean_them(values, where, expected):
    assert kept(where, v=values) == expected


def test_the_jobs_zone_is_that_of_times_that_name_none():
    assert kept("v >= '2024-01-31'", "UTC", v=TOKYO) == [1, 2]
    assert kept("v = '2024-01-30 15:00Z'", "Asia/Tokyo", v=NANOS) == [1]


def test_names_and_long_conditions():
    assert kept("年齢 > 1 and Sepal.Width > 1", **{"年齢": [1, 2], "Sepal.Width": [2, 2]}) == [1]
    assert kept(" or ".join(f"v = {2 * n}" for n in range(1200)), v=[1, 2398]) == [1]


@pytest.mark.parametrize(
    ("values", "where", "words"),
    [
        ([1], "v = 'ten'", "v = 'ten' needs a number, but is given the text 'ten'"),
        (["trial"], "v > 3", "v is used as a number, but it holds text such as 'trial'"),
        ([1], "v", "v is a number, so compare it"),
        ([1], "v like '1%'", "needs text, but is given a number"),
        (DAYS, "v > 2024-01-31", "write a date in quotes"),
        (DAYS, "v > '31/01/2024'", "needs a date such as '2024-01-31'"),
        (DAYS, "v + 1 > 3", "needs numbers, but is given a date"),
        (NANOS, "v > '2024-01-31 00:00Z'", "set timeZone"),
        ([[1]], "v = 1", "compares list<item: int64> with a number"),
    ],
)
def test_a_mismatch_of_types_is_explained(values, where, words):
    with pytest.raises(DataError) as caught:
        kept(where, v=values)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("age >", "not an SQL condition"),
        ("plan = 'trial", "never closed"),
        (" ", "one condition"),
        ("a = 1; b = 2", "one condition"),
        ("__import__('os').system('true')", "is not supported"),
        ("a in (select 1)", "is not supported"),
        ("cast(a as int) = 1", "is not supported"),
        ("monthly fee > 1", "double quotes"),
        ("(a > 1) & (b < 2)", "the words and, or"),
        ("1 < a < 3", "chains comparisons"),
        ("a != null", "is not null"),
        ("a + 1", "not a condition"),
        ("a = 1 or 2", "not a condition"),
        ("a like b", "needs a pattern"),
        ("a > date '2024-02-30'", "not a date"),
        ("a" + " + 1" * 110 + " > 0", "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_no_condition_is_refused_unread(where, words):
    with pytest.raises(ValueError, match=words):
        parse_where(where)


def test_only_a_job_with_a_where_loads_the_parser():
    code = (
        "import sys; from disttrain.job import Data\n"
        "for where in None, 'a': Data(train='t', where=where); print('sqlglot' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\nTrue\n"
