"""Questions that need a program, for the published figures only. Every answer is computed here.

They share no template with code_development.py. Once you have tuned on a template, move it there and write another.
"""

import base64
import csv
import io
import math
import random
from datetime import date, datetime, timedelta

PASSAGE = (
    "every winter the keeper of the lighthouse climbs the narrow stairs to polish the great lamp and then writes "
    "a careful note about the weather the passing ships and the seabirds that shelter on the northern rocks"
)


def case(kind, task, expected, **more):
    return {"kind": kind, "task": task, "expected": str(expected), **more}


def primes_below(limit):
    return [n for n in range(2, limit) if all(n % d for d in range(2, math.isqrt(n) + 1))]


def table(name, columns, count, seed):
    """Seeded rows, and the `files` of a case that holds them. `columns` maps a heading to its possible values."""
    draw = random.Random(seed)
    rows = [{heading: draw.choice(values) for heading, values in columns.items()} for _ in range(count)]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return rows, {name: text.getvalue()}


def reported():
    return [case for variant in (0, 1) for kind in (_numbers, _dates, _text, _csv) for case in kind(variant)]


def _numbers(variant):
    a, b = [(7654321, 1234567), (31415926, 2718281)][variant]
    x, y = [(1078539, 2340861), (5544308, 9126754)][variant]
    n, limit, composite = [(23, 850, 5040), (31, 2600, 83160)][variant]
    divisors = [d for d in range(1, composite + 1) if composite % d == 0]
    odd_squares = sum(k * k for k in range(1, limit, 2))
    return [
        case("numbers", f"What is {a} squared, minus {b}?", a * a - b),
        case("numbers", f"What is the greatest common divisor of {x * n} and {y * n}?", math.gcd(x * n, y * n)),
        case("numbers", f"What is the sum of all the divisors of {composite}, itself included?", sum(divisors)),
        case("numbers", f"What is the {limit}th prime number?", primes_below(30_000)[limit - 1]),
        case("numbers", f"What is the sum of the squares of the odd numbers below {limit}?", odd_squares),
        case("numbers", f"How many ones are in the binary form of {a}?", a.bit_count()),
        case("numbers", f"In how many different orders can {n} books stand on a shelf?", math.factorial(n)),
    ]


def _dates(variant):
    day = [date(1996, 10, 14), date(2037, 3, 27)][variant]
    weeks, minutes, stamp = [(45, 98765, 1234567890), (130, 250000, 2000000000)][variant]
    fridays = sum((day + timedelta(n)).weekday() == 4 for n in range((date(2050, 1, 1) - day).days))
    earlier = day - timedelta(weeks=weeks)
    later = datetime(day.year, day.month, day.day, 8, 30) + timedelta(minutes=minutes)
    stamp_day = date(1970, 1, 1) + timedelta(seconds=stamp)
    days_left = (date(day.year, 12, 25) - day).days
    return [
        case("dates", f"What was the date {weeks} weeks before {day}? Give it as YYYY-MM-DD.", earlier),
        case("dates", f"How many Fridays are there from {day} to 2049-12-31 inclusive?", fridays),
        case("dates", f"On which UTC date does the Unix time {stamp} fall? Give it as YYYY-MM-DD.", stamp_day),
        case("dates", f"It is {day.day} {day:%B %Y}. How many days are left until 25 December?", days_left),
        case("dates", f"What time is it {minutes} minutes after 08:30 on {day}? Give it as HH:MM.", f"{later:%H:%M}"),
    ]


def _text(variant):
    word = ["lighthouse", "photosynthesis"][variant]
    words = PASSAGE.split()[: [24, 36][variant]]
    text = " ".join(words)
    long_words = sum(len(one) > 5 for one in words)
    consonants = "".join(letter for letter in word if letter not in "aeiou")
    return [
        case("text", f"How many different words are in this text? '{text}'", len(set(words))),
        case("text", f"How many words of this text have more than five letters? '{text}'", long_words),
        case("text", f"Encode '{word}' in Base64.", base64.b64encode(word.encode()).decode().rstrip("=")),
        case("text", f"Remove the letters a, e, i, o and u from '{word}'.", consonants),
    ]


def _csv(variant):
    name, group, values, count, amount = [
        ("parcels.csv", "carrier", ["Swift", "Arrow", "Comet", "Pony"], "weight", "postage"),
        ("shifts.csv", "team", ["red", "green", "blue", "amber"], "hours", "pay"),
    ][variant]
    rows, files = table(name, {group: values, count: range(1, 40), amount: range(50, 990)}, 200, 20 + variant)
    about = f"The file {name} has the columns {group}, {count} and {amount}."
    chosen = values[2]
    in_group = [row[amount] for row in rows if row[group] == chosen]
    questions = {
        f"What is the lowest {amount} where the {group} is {chosen}?": min(in_group),
        f"How many different values does the {amount} column have?": len({row[amount] for row in rows}),
        f"What is the sum of {count} times {amount} over all rows?": sum(row[count] * row[amount] for row in rows),
        f"In how many rows is the {amount} between 300 and 600 inclusive?": sum(300 <= r[amount] <= 600 for r in rows),
    }
    return [case("csv", f"{about} {question}", answer, files=files) for question, answer in questions.items()]
