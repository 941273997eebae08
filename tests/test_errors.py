import logging

import pytest

import etl
from etl.core.progress import Progress
from etl.errors import redact

SECRETS = [
    "mysql://u:hunter2@host/db",
    "postgresql://u:a b/hunter2?@host/db",
    "postgresql://u:12 hunter2@host/db",
    "postgresql://u:12 my hunter2@host/db",
    "postgresql://host/db?password=hunter2",
    "https://hunter2@host/a.csv?q=a b&token=hunter2",
    "s3://key:hunter2/x@bucket/a",
    "host=db password=hunter2",
]


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize(
    "arguments",
    [
        "verify out {}",
        "{}",
        "dump in.csv out --format {}",
        "dump in.csv out --memory {}",
        "dump in.csv out --transform {}",
        "run {}",
    ],
)
def test_a_usage_error_shows_no_password(runner, tmp_path, arguments, secret):
    (tmp_path / "in.csv").write_text("a\n1\n")
    run = runner(*(each.format(secret) for each in arguments.split()), cwd=tmp_path)
    assert run.status
    assert "hunter2" not in run.stdout + run.stderr


def test_an_exception_of_the_users_code_and_a_notice_show_no_password(tmp_path, caplog):
    def fail(row):
        raise ConnectionError(f"cannot reach {SECRETS[0]}")

    with pytest.raises(etl.Error, match="cannot reach mysql://u@host/db") as caught:
        etl.dump([{"a": 1}], tmp_path / "out.csv", transform=fail)
    assert "hunter2" not in f"{caught.value} {caught.value!r} {vars(caught.value)}"
    with caplog.at_level(logging.WARNING):
        Progress().tell(f"skipped {SECRETS[0]}.")
    assert caplog.messages == ["skipped mysql://u@host/db."]


@pytest.mark.parametrize(
    "text",
    [
        "s3://b/logs/2026-0?/user=a@b.c/t=10:30/*.csv: no file matches",
        "http://127.0.0.1:8000/@scope/a.csv: ask ann@example.org",
        "cannot reach http://api.local:8080 as ann@example.com",
        "abfss://lake@account.dfs.core.windows.net/a, or s3://.",
        "sqlite:///C:/shop.db and postgresql://ann@[::1]:5432/shop: refused for ann@db",
        "Write it as mysql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, with %XX",
    ],
)
def test_text_with_no_secret_is_left_alone(text):
    assert redact(text) == text
