"""Questions that need a program, for trying prompts on. Every answer is computed here."""

import calendar
import math
import statistics
from collections import Counter
from datetime import date, timedelta

from code_cases import case, primes_below, table

PASSAGE = (
    "the river runs past the old mill and under the stone bridge where children wait for the evening boats "
    "while their parents carry baskets of apples from the orchard to the market beside the harbour wall"
)


def cases():
    rows, files = table("pets.csv", {"kind": ["cat", "dog", "fish"], "age": range(1, 19), "fee": range(20, 300)}, 90, 1)
    about = "The file pets.csv has the columns kind, age and fee."
    mondays = sum(date(year, month, 1).weekday() == 0 for year in range(1950, 2001) for month in range(1, 13))
    return [
        case("numbers", "What is 3 to the power of 41?", 3**41),
        case("numbers", "How many prime numbers are there below 3000?", len(primes_below(3000))),
        case("numbers", "What is the least common multiple of 8316 and 14175?", math.lcm(8316, 14175)),
        case("numbers", "Add up the cubes of the numbers from 1 to 73.", sum(n**3 for n in range(74))),
        case("numbers", "Write 918273 in hexadecimal.", f"{918273:x}"),
        case("numbers", "How many digits does 7 to the power of 300 have?", len(str(7**300))),
        case("dates", "How many hours are there from 2021-03-04 00:00 to 2021-11-19 00:00?", 260 * 24),
        case("dates", "Which ISO week number does 2031-09-17 fall in?", date(2031, 9, 17).isocalendar().week),
        case("dates", "How many months from 1950 to 2000 inclusive began on a Monday?", mondays),
        case("text", "How many vowels are in 'an unusually quiet afternoon in a provincial railway station'?", 24),
        case("text", "Sort the letters of 'workmanship' alphabetically, as one word.", "".join(sorted("workmanship"))),
        case("text", "What is the sum of the ASCII codes of 'Marmalade'?", sum(b"Marmalade")),
        case("csv", f"{about} What is the median fee?", f"{statistics.median(r['fee'] for r in rows):g}", files=files),
        case("csv", f"{about} How many are older than 7?", sum(r["age"] > 7 for r in rows), files=files),
        *(case for variant in (0, 1) for kind in (_numbers, _dates, _text, _csv) for case in kind(variant)),
    ]


def _numbers(variant):
    a, b = [(48271, 69621), (918277, 35153)][variant]
    n, limit, below = [(37, 700, 5000), (58, 1900, 12000)][variant]
    fibonacci = [0, 1]
    while len(fibonacci) <= n + 20:
        fibonacci.append(sum(fibonacci[-2:]))
    multiples = sum(k % 7 == 0 or k % 11 == 0 for k in range(1, below + 1))
    return [
        case("numbers", f"What is {a} times {b}?", a * b),
        case("numbers", f"What is the sum of the digits of {n} factorial?", sum(map(int, str(math.factorial(n))))),
        case("numbers", f"What is the sum of all primes below {limit}?", sum(primes_below(limit))),
        case("numbers", f"With F(1) = F(2) = 1, what is the Fibonacci number F({n + 20})?", fibonacci[n + 20]),
        case("numbers", f"How many whole numbers from 1 to {below} are divisible by 7 or by 11?", multiples),
        case("numbers", f"In how many ways can a committee of 9 be chosen from {n} people?", math.comb(n, 9)),
        case("numbers", f"What is the remainder when {n} to the power of {limit} is divided by {b}?", pow(n, limit, b)),
    ]


def _dates(variant):
    start, end = [(date(1987, 6, 23), date(2014, 2, 9)), (date(2003, 11, 5), date(2042, 8, 30))][variant]
    days = [1000, 777][variant]
    leap_years = sum(map(calendar.isleap, range(start.year - 300, end.year + 1)))
    return [
        case("dates", f"How many days are there between {start} and {end}?", (end - start).days),
        case("dates", f"What day of the week is {end.day} {end:%B %Y}?", f"{end:%A}"),
        case("dates", f"What is the date {days} days after {start}? Give it as YYYY-MM-DD.", start + timedelta(days)),
        case("dates", f"Which day of the year is {start}, if 1 January is day 1?", start.timetuple().tm_yday),
        case("dates", f"How many leap years are there from {start.year - 300} to {end.year} inclusive?", leap_years),
    ]


def _text(variant):
    word, letter = [("thermodynamically", "e"), ("counterrevolution", "r")][variant]
    words = PASSAGE.split()[: [22, 35][variant]]
    text, initials = " ".join(words), "".join(word[0] for word in words[:12 + variant * 3])  # fmt: skip
    opening = " ".join(words[: len(initials)])
    return [
        case("text", f"Spell '{word}' backwards.", word[::-1]),
        case("text", f"How many times does the letter '{letter}' occur in this text? '{text}'", text.count(letter)),
        case("text", f"How many characters long is this text, spaces included? '{text}'", len(text)),
        case("text", f"Join the first letter of each word of '{opening}' into one string.", initials),
    ]


def _csv(variant):
    name, group, values, count, amount = [
        ("sales.csv", "region", ["north", "south", "east", "west"], "units", "price"),
        ("trips.csv", "city", ["Lyon", "Porto", "Ghent", "Turin"], "nights", "cost"),
    ][variant]
    rows, files = table(name, {group: values, count: range(1, 40), amount: range(50, 990)}, 200, 10 + variant)
    about = f"The file {name} has the columns {group}, {count} and {amount}."
    chosen = values[1]
    in_group = sum(row[amount] for row in rows if row[group] == chosen)
    questions = {
        f"What is the total of the {count} column?": sum(row[count] for row in rows),
        f"What is the highest {amount}?": max(row[amount] for row in rows),
        f"What is the total {amount} of the rows whose {group} is {chosen}?": in_group,
        f"How many rows have the {group} {values[2]}?": Counter(row[group] for row in rows)[values[2]],
    }
    return [case("csv", f"{about} {question}", answer, files=files) for question, answer in questions.items()]
