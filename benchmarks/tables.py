"""The benchmark's tables, a part at a time. The same number of rows always gives the same rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

CHUNK = 100_000
COUNTRIES = ["US", "DE", "JP", "KR", "IR", "BR", "NO", "NA", "FR", "IN", "GB", "CA"]
STATUSES = ["paid", "shipped", "refunded", "cancelled"]
NOTES = ["leave at door", 'fragile, "this side up"', "配達は午前中に", "ring twice\nthen wait", None]


def orders(rows):
    """Shuffled over 1,096 days and 20,000 stores, which is the hard case for a partitioned writer."""
    random = np.random.default_rng(7)
    for start in range(0, rows, CHUNK):
        size = min(CHUNK, rows - start)
        seconds = random.integers(0, 1096 * 86_400, size) + 1_704_067_200
        customer = pa.array(random.integers(1, 2_000_000, size)).cast(pa.string())
        zip_code = pa.array(random.integers(0, 100_000, size)).cast(pa.string())
        note = random.choice(len(NOTES), size, p=[0.3, 0.05, 0.05, 0.01, 0.59])
        yield pa.table(
            {
                "id": np.arange(start + 1, start + size + 1),
                "day": pa.array((seconds // 86_400).astype("int32")).cast(pa.date32()),
                "created_at": pa.array(seconds).cast(pa.timestamp("s")),
                "store": random.integers(1, 20_001, size),
                "country": pa.array(COUNTRIES).take(random.integers(0, len(COUNTRIES), size)),
                "status": pa.array(STATUSES).take(random.integers(0, len(STATUSES), size)),
                "email": pc.binary_join_element_wise("Customer", customer, "@Example.com", ""),
                "zip": pc.utf8_lpad(zip_code, 5, "0"),
                "quantity": random.integers(1, 20, size),
                "price": random.integers(50, 50_000, size) / 100,
                "note": pa.array(NOTES).take(note),
            }
        )


def _parts(rows, most=CHUNK):
    random = np.random.default_rng(11)
    for start in range(0, rows, most):
        size = min(most, rows - start)
        yield random, size, np.arange(start + 1, start + size + 1)


def _text(numbers, width=0):
    return pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")


def doubles(rows):
    for random, size, ids in _parts(rows):
        yield pa.table({"id": ids} | {f"x{at}": 1 + 999 * random.random(size) for at in range(6)})


def wide(rows):
    """300 columns, and a fortieth of the rows."""
    for random, size, ids in _parts(max(rows // 40, 1), 5000):
        columns = {"id": ids}
        for at in range(100):
            columns[f"n{at}"] = pa.array(random.integers(0, 1000, size), mask=random.random(size) < 0.05)
            columns[f"x{at}"] = random.integers(0, 100_000, size) / 100
            columns[f"s{at}"] = pa.array(STATUSES).take(random.integers(0, 4, size))
        yield pa.table(columns)


def decimals(rows):
    for random, size, ids in _parts(rows):
        whole = [_text(random.integers(1, 10**15, size)) for _ in range(3)]
        amounts = [
            pc.binary_join_element_wise(each, _text(random.integers(0, 10**6, size), 6), ".")
            for each in whole
        ]
        yield pa.table({"id": ids} | {f"amount{at}": each for at, each in enumerate(amounts)})


def european(rows):
    for table in orders(rows):
        day = pc.strftime(table["day"].cast(pa.timestamp("s")), "%d.%m.%Y")
        price = pc.replace_substring(table["price"].cast(pa.string()), ".", ",")
        yield (
            table.select(["id", "store", "country", "quantity"])
            .append_column("day", day)
            .append_column("price", price)
        )


def nested(rows):
    for table in orders(rows):
        table = table.combine_chunks()
        random, size = np.random.default_rng(table["id"][0].as_py()), len(table)
        offsets = np.concatenate([[0], np.cumsum(random.integers(0, 4, size))]).astype("int32")
        items = pa.StructArray.from_arrays(
            [_text(random.integers(0, 5000, offsets[-1]), 5), pa.array(random.integers(1, 9, offsets[-1]))],
            ["sku", "count"],
        )
        who = pa.StructArray.from_arrays(
            [table[name].chunk(0) for name in ("email", "country")], ["mail", "country"]
        )
        columns = {name: table[name] for name in ("id", "status", "price")}
        yield pa.table(columns | {"who": who, "items": pa.ListArray.from_arrays(offsets, items)})


def zoned(rows):
    for table in orders(rows):
        yield pa.table(
            {
                "id": table["id"],
                "created_at": table["created_at"].cast(pa.timestamp("us", "UTC")),
                "amount": table["price"].cast(pa.decimal128(12, 2)),
            }
        )


def changes(rows, share=1):
    """A hundredth of the orders, changed. They are spread over this share of the ids."""
    for table in orders(rows):
        if table["id"][0].as_py() <= rows * share:
            changed = table.take(np.arange(0, len(table), round(100 * share)))
            yield changed.set_column(5, "status", pa.repeat("returned", len(changed)))


def recent_changes(rows):
    return changes(rows, 0.1)
