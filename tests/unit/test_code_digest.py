"""A digest changes with what code does, and with nothing else."""

import itertools
import os
import subprocess
import sys

import pytest

from inorder.schemas.code import digest

PROGRAM = '''
import enum, functools, logging, re
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated
from pydantic import BaseModel, BeforeValidator, Field, field_validator

LIMIT, BLOCKED, RATES = 1000, {"XX", "YY", "ZZ"}, {"EUR": Decimal("1.10")}
CODE, log = re.compile("[A-Z]{2}").match, logging.getLogger("shop")

class Tier(enum.Enum):
    GOLD = "gold"

@dataclass
class Rules:
    floor: int = 5
    MARGIN = 7
    def allows(self, amount):
        return amount > self.floor + self.MARGIN
    def unused(self):
        return "never called"

class Address(BaseModel):
    city: Annotated[str, BeforeValidator(lambda v: v.strip())] = Field("Oslo", description="Town")
    code: Annotated[str, BeforeValidator(str.lower)] = ""
    inside: "Address | None" = None
    @field_validator("city")
    @classmethod
    def _titled(cls, city):
        return city.title()

def logged(function):
    @functools.wraps(function)
    def call(*arguments):
        return function(*arguments) and "wrapped"
    return call

@functools.cache
def fee(amount, share=3):
    return fee(amount - 1) if amount > 11 else amount * share

@logged
def under(limit: int, event):
    """Whether it is cheap."""
    total = sum(price for price in event.prices if price < LIMIT)  # a remark
    log.info(f"total {total:>8}")
    return fee(total) * RATES["EUR"] < limit and RULES.allows(total) and Address() and Tier.GOLD

def closing_over(bound):
    cheap = functools.partial(under, 250)
    return [lambda e: 1 + 12, lambda e: cheap(e) and e.c not in BLOCKED and CODE and e.n > bound][1]

RULES = Rules(floor=6)
guard = closing_over(99)
'''
FILES = itertools.count()


def loaded(folder, text):
    (path := folder / f"program{next(FILES)}.py").write_text(text)
    exec(compile(text, path, "exec"), scope := {"__name__": path.stem})
    return scope["guard"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1000", "100"),
        ('"ZZ"', '"AA"'),
        ("1.10", "1.11"),
        ("{2}", "{3}"),
        ('"gold"', '"silver"'),
        ("floor=6", "floor=4"),
        ("MARGIN = 7", "MARGIN = 8"),
        ("amount > self", "amount >= self"),
        ('"Oslo"', '"Bergen"'),
        ("v.strip()", "v.lstrip()"),
        ("str.lower", "str.upper"),
        ("city.title()", "city.upper()"),
        ("    inside:", "    flat: str | None = None\n    inside:"),
        ('"wrapped"', "False"),
        ("share=3", "share=4"),
        ("amount > 11", "amount > 10"),
        ("250", "251"),
        ("(99)", "(98)"),
        ("limit: int, event", "event, limit"),
        ("e.n > bound", "e.m > bound"),
    ],
)
def test_whatever_the_code_reaches_counts(tmp_path, old, new):
    assert old in PROGRAM
    assert digest(loaded(tmp_path, PROGRAM.replace(old, new))) != digest(loaded(tmp_path, PROGRAM))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import enum", "\n\n# Moved down.\nimport enum"),
        ("a remark", "another"),
        ("Whether it is cheap", "Cheap?"),
        ("limit: int", "limit: float"),
        ("LIMIT", "CEILING"),
        ("price for price in event.prices if price", "p for p in event.prices if p"),
        ('{"XX", "YY", "ZZ"}', "{'ZZ', 'XX',\n 'YY'}"),
        ("1000", "1_000"),
        ("under", "is_cheap"),
        ("Town", "City"),
        ("never called", "still not called"),
        ("1 + 12", "2"),
    ],
)
def test_spelling_does_not_count(tmp_path, old, new):
    assert old in PROGRAM
    assert digest(loaded(tmp_path, PROGRAM.replace(old, new))) == digest(loaded(tmp_path, PROGRAM))


def test_another_process_agrees(tmp_path):
    (tmp_path / "shop.py").write_text(PROGRAM + "log.setLevel(10)")
    code = "import shop; from inorder.schemas.code import digest; print(digest(shop.guard))"
    seeded = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=seeded)
    assert printed.decode().strip() == digest(loaded(tmp_path, PROGRAM))


def test_a_function_without_source_still_shows_a_change():
    assert len({digest(eval(f"lambda e: e.n > {n}")) for n in (1, 1, 2)}) == 2
