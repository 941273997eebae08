"""The generators and functions that etl and the hand-written loops both run."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

COUNTRIES = ["US", "DE", "JP", "KR", "NO", "BR", "FR"]
TEMPLATE = "{id:09}|{country:<3}|{email}|{quantity}|{price:.2f}"


def flat(count: int):
    for id in range(count):
        yield {
            "id": id,
            "store": id * 7919 % 20_000,
            "country": COUNTRIES[id % 7],
            "email": f"customer{id * 31 % 1_000_003}@example.com",
            "quantity": id % 19 + 1,
            "price": id * 37 % 50_000 / 100,
            "paid": id % 3 > 0,
            "note": None if id % 5 else "leave at door",
        }


def typed(count: int):
    start, first_day = datetime(2026, 1, 1, tzinfo=UTC), date(2026, 1, 1)
    for id in range(count):
        yield {
            "id": id,
            "created_at": start + timedelta(seconds=id * 13),
            "day": first_day + timedelta(days=id % 900),
            "amount": Decimal(id * 37 % 50_000).scaleb(-2),
            "who": {"mail": f"customer{id * 31 % 1_000_003}@example.com", "country": COUNTRIES[id % 7]},
            "tags": COUNTRIES[: id % 3],
        }


def uneven(count: int):
    """Nulls under changing keys, and a column of both integers and floats."""
    for id in range(count):
        yield {
            "id": id,
            "country": COUNTRIES[id % 7] if id % 2 else None,
            "price": id / 8 if id % 3 != 1 else 0,
            "quantity": id % 19 if id % 7 else None,
            "note": None if id % 5 else "leave at door",
        }


class Order:
    def __init__(self, row):
        self.__dict__ = row


def objects(count: int):
    return map(Order, flat(count))


def format_order(order):
    return {"id": order.id, "email": order.email.upper(), "total": order.price * order.quantity}


def tidy(row):
    if row["status"] == "cancelled":
        return None
    row["email"] = row["email"].lower()
    row["total"] = round(row["price"] * row["quantity"], 2)
    return row
