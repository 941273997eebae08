"""Jobs on a real cluster of two executor processes, against the same jobs on the local engine."""

import asyncio
import json
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import pyarrow as pa
import pytest

import etl
from etl.errors import DataError, Error, SourceError, TransformError
from tests.s3_server import BUCKET
from tests.spark_cluster import configured, running_spark
from tests.spark_jobs import CITIES, ROWS, SPARK, both, contents, counts, orders, same_error, tidy
from tests.tools import command, duck, read_jsonl, tree, write, write_jsonl

pytest.importorskip("pyspark")
pytestmark = [
    pytest.mark.xdist_group("spark"),
    pytest.mark.skipif(not (shutil.which("java") or os.environ.get("JAVA_HOME")), reason="Spark needs Java"),
    # PySpark leaves its sockets to the collector, and warns of pandas versions that it has not met.
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::FutureWarning:pyspark"),
]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with running_spark(tmp_path_factory.mktemp("spark")) as session:
        yield session


@pytest.fixture
def s3(spark, s3_server, bucket):
    """A prefix that executors can reach too. They keep the settings, since new ones mean new workers."""
    spark.sparkContext.environment.update(s3_server.environment, no_proxy="127.0.0.1")
    return bucket


def keys(s3_server, url):
    prefix = url.removeprefix(f"s3://{BUCKET}/") + "/"
    listed = s3_server.client().list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", ())
    return [each["Key"].removeprefix(prefix) for each in listed if not each["Key"].endswith("/")]


def killing_one_executor():
    """The first attempt at a row in the last split ends the JVM that it runs under."""
    marker = os.path.abspath("killed")

    def before(row):
        if row["id"] == ROWS - 100 and not os.path.exists(marker):
            daemon = Path(f"/proc/{os.getppid()}/stat").read_text()
            executor = int(daemon.rpartition(")")[2].split()[1])
            assert b"CoarseGrainedExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_bytes()
            Path(marker).touch()
            os.kill(executor, signal.SIGKILL)

    return tidy(before)


needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="finds the executor through /proc")


def test_partitioned_transform_gives_the_local_files(spark):
    def before(row):
        if "SPARK_EXECUTOR_DIRS" in os.environ:
            with log.open("a") as file:
                file.write(f"{row['id']}\n")

    log, options = Path("log").absolute(), tidy(before)
    result = both(orders(), partition_by="city", max_file_rows=200, **options)
    assert counts(result) == (3000, 2700, 300, 0)
    assert duck("select count(*), count(distinct id) from 'spark/**/*.parquet'") == [(2700, 2700)]
    assert sorted(map(int, log.read_text().split())) == list(range(ROWS))  # once each, on an executor


def test_each_file_of_a_feed_has_its_total(spark):
    feed = {"footer": "T{_sum.id}", "file_name": "{_file}_{_sum.id}.csv", "out_null": "NULL"}
    result = etl.dump(orders(), "feed", select="id", header="", max_file_rows=700, **feed, **SPARK)
    assert result.rows_written == ROWS
    for file in map(Path, result.files):
        *ids, footer = file.read_text().split()
        assert footer[1:] == file.stem.partition("_")[2] == str(sum(map(int, ids)))


@needs_proc
def test_killed_executor_counts_once(spark):
    etl.dump(orders(), "local", partition_by="city", **tidy())
    result = etl.dump("orders.csv", "spark", partition_by="city", **SPARK, **killing_one_executor())
    assert Path("killed").exists()
    assert counts(result) == (3000, 2700, 300, 0)
    assert contents("spark") == contents("local")
    assert not list(Path().glob(".*"))


def test_retried_task_counts_once(spark):
    """Its first attempt has rejected, dropped and written rows by the time that it dies."""

    def before(row):
        from pyspark import TaskContext

        if row["id"] == 1400:
            raise etl.Reject("not this one")
        if row["id"] == 1900 and (task := TaskContext.get()) and not task.attemptNumber():
            marker.touch()
            os._exit(1)

    marker = Path("died").absolute()
    result = both(orders(), format="jsonl", partition_by="city", max_rejects=1, **tidy(before))
    assert marker.exists()
    assert counts(result) == (3000, 2699, 300, 1)
    assert [each["line"] for each in read_jsonl(result.rejects[0])] == [2802]


@pytest.mark.parametrize("returns", [True, False])
def test_storage_that_fails_gets_further_attempts(spark, returns):
    source, aside = Path(write_jsonl("in.jsonl", [{"id": 1}])).absolute(), Path("aside").absolute()

    class Transform:
        def __call__(self, row):
            return row

        def __reduce__(self):
            return load, (Transform,)

    def load(kind):
        """Each attempt loads the transform before it opens the source."""
        if source.exists():
            source.rename(aside)
        elif returns:
            aside.rename(source)
        return kind()

    job = etl.Job("in.jsonl", "out.jsonl", engine="spark", transform=Transform(), stateless=True)
    if returns:
        assert etl.run(job).rows_written == 1
    else:
        with pytest.raises(
            SourceError, match=r"in\.jsonl: on an executor: No such file.*\n  Every executor must"
        ):
            etl.run(job)


@needs_proc
def test_no_rows_pass_through_the_driver(spark, monkeypatch):
    def moved_bytes():
        return sum(int(line.split()[1]) for line in Path("/proc/self/io").read_text().splitlines()[:2])

    def collect(frame):
        collected.extend(rows := real_collect(frame))
        return rows

    collected, chance, real_collect = [], random.Random(1), type(spark.range(1)).collect
    monkeypatch.setattr(type(spark.range(1)), "collect", collect)
    rows = "".join(f"{n},{n % 3},{chance.randbytes(1000).hex()}x\n" for n in range(10_000))
    options = {"partition_by": "k", "if_exists": "append", "chunk_size": "128KiB", **tidy()}
    etl.dump(write("first.csv", "id,k,amount\n1,1,x\n"), "out", **options)  # imports read files too
    write("in.csv", "id,k,amount\n" + rows)
    before = moved_bytes()
    assert etl.dump("in.csv", "out", engine="spark", **options).rows_written == 9000
    assert moved_bytes() - before < len(rows) / 10
    assert 0 < sum(len(row.report) for row in collected) < len(rows) / 100


def test_files_beside_the_job_travel_and_packages_do_not(spark):
    write("rates.py", "def double(n):\n    return 2 * n\n")
    write("shop/__init__.py", "def same(row):\n    return row\n")
    write("job.py", "import rates\nfrom shop import same\nfn = lambda row: {'n': rates.double(row['n'])}\n")
    source, options = write_jsonl("in.jsonl", [{"n": 4}]), {"engine": "spark", "stateless": True}
    etl.dump(source, "out.jsonl", transform="job.py:fn", **options)
    assert read_jsonl("out.jsonl") == [{"n": 8}]
    with pytest.raises(TransformError, match="cannot load the transform: No module named 'shop'"):
        etl.dump(source, "other.jsonl", transform="job.py:same", **options)


def test_wrong_guess_widens_every_file(spark):
    both(orders(changed={2990: "2990,x,1.5,late"}), partition_by="city")
    assert duck("select amount from 'spark/**/*.parquet' where id = 2990") == [(1.5,)]


def test_rejects_are_kept_in_order_with_their_lines(spark):
    result = both(orders(changed={5: "5,x", 1500: "1500,x", 2999: "1,2,3,4,5"}), max_rejects=3)
    (local,) = Path().glob("local.rejects-*")
    assert read_jsonl(result.rejects[0]) == read_jsonl(local)
    assert [each["line"] for each in read_jsonl(local)] == [12, 3001, 5998]


def test_allowance_is_for_the_whole_run(spark):
    source = orders(changed={900: "900,x", 1500: "1500,x", 2999: "2999,x"})
    assert "orders.csv, line 5,998" in same_error(DataError, source, max_rejects=2)


def test_transform_error_is_the_earliest_and_has_no_jvm_trace(spark):
    write("job.py", "def fail(row):\n    return {'x': 1 // (row['id'] < 1500)}\n")
    message = same_error(TransformError, orders(), transform="job.py:fail", stateless=True, format="jsonl")
    assert "line 3,002" in message and "ZeroDivisionError" in message


def test_tasks_after_a_failure_are_left_out(spark):
    seen = Path("seen").absolute()
    seen.mkdir()

    def transform(row):
        (seen / str(row["id"])).touch()
        raise ValueError

    source = write_jsonl("in.jsonl", [{"id": n, "pad": "x" * 400} for n in range(800)])
    with pytest.raises(TransformError, match="line 1:"):
        etl.dump(source, "out.jsonl", transform=transform, stateless=True, **SPARK)
    assert 1 <= len(tree(seen)) <= 2  # of eleven tasks, the first on each executor


def test_cancelling_stops_the_job(spark):
    started = Path("started").absolute()

    async def cancel():
        options = tidy(lambda row: (started.touch(), time.sleep(30), started.unlink()))
        run = asyncio.ensure_future(etl.adump(orders(rows=5), "out", format="jsonl", **SPARK, **options))
        while not (started.exists() or run.done()):
            await asyncio.sleep(0.05)
        run.cancel()
        await run

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert tree() == ["orders.csv", "started"]


def test_failure_of_spark_itself_is_one_line(spark):
    with pytest.raises(Error, match="Spark: the job failed") as caught:
        etl.dump(write_jsonl("in.jsonl", [{"id": 1}]), "out.jsonl", **SPARK, **tidy(lambda row: os._exit(1)))
    assert str(caught.value).splitlines()[1:] == [
        "  Spark's log has the details.",
        "  Nothing was published.",
    ]
    assert tree() == ["in.jsonl"]


AWKWARD = [*CITIES, "a+b", "%41", "12:30", "#1?", 'it\'s "so"', "[*]{^}\\", "null", "🙂", "_x", ".."]


def test_spark_reads_our_dataset(spark):
    etl.dump([{"id": n, "city": city} for n, city in enumerate(AWKWARD)], "out", partition_by="city")
    rows = spark.read.parquet(os.path.abspath("out")).collect()
    assert sorted((row.id, row.city) for row in rows) == list(enumerate(AWKWARD))


def test_we_read_what_spark_wrote(spark):
    frame = spark.createDataFrame(pa.table({"id": range(len(AWKWARD)), "city": AWKWARD}))
    frame.write.partitionBy("city").parquet(os.path.abspath("theirs"))
    assert sorted((row["id"], row["city"]) for row in etl.read("theirs")) == list(enumerate(AWKWARD))


@pytest.mark.parametrize("kill", [False, pytest.param(True, marks=needs_proc)])
def test_s3_to_s3(s3, s3_server, kill):
    etl.dump(orders(), "local", partition_by="city", **tidy())
    client, prefix = s3_server.client(), s3.removeprefix(f"s3://{BUCKET}/")
    client.upload_file("orders.csv", BUCKET, f"{prefix}/orders.csv")
    options = killing_one_executor() if kill else tidy()
    result = etl.dump(f"{s3}/orders.csv", f"{s3}/out", partition_by="city", **SPARK, **options)
    assert counts(result) == (3000, 2700, 300, 0)
    assert Path("killed").exists() == kill
    for key in keys(s3_server, s3):
        assert key == "orders.csv" or key.startswith("out/")
        write(key, client.get_object(Bucket=BUCKET, Key=f"{prefix}/{key}")["Body"].read())
    assert contents("out") == contents("local")


def test_work_of_dead_runs_goes_and_a_live_run_keeps_its_own(s3, s3_server):
    client, prefix = s3_server.client(), s3.removeprefix(f"s3://{BUCKET}/")
    live, silent = (f".out.etl-work/2026010100000{n}0123abcd" for n in (1, 2))
    left = {
        f"{live}/alive": int(time.time()),
        f"{live}/rows": "",
        f"{silent}/alive": 0,
        f"{silent}/a.begun": "",
    }
    for key, text in left.items():
        client.put_object(Bucket=BUCKET, Key=f"{prefix}/{key}", Body=str(text).encode())
    client.create_multipart_upload(Bucket=BUCKET, Key=f"{prefix}/{silent}/a")
    # This one is killed on this machine, a moment before the next: only the lock shows that it is dead.
    write("job.py", "import os\nos.kill(os.getpid(), 9)\ndef fn(row): ...\n")
    source = orders(rows=10)
    command("dump", source, f"{s3}/out", "--engine=spark", "--transform=job.py:fn", "--stateless", status=-9)
    assert len({key.split("/")[1] for key in keys(s3_server, s3)}) == 2
    assert etl.dump(source, f"{s3}/out", **SPARK).rows_written == 10
    assert [key for key in keys(s3_server, s3) if key.startswith(".")] == [f"{live}/alive", f"{live}/rows"]
    assert not client.list_multipart_uploads(Bucket=BUCKET, Prefix=f"{prefix}/").get("Uploads")


def test_command_starts_the_configured_master(tmp_path_factory):
    # Only a cluster's worker sets this variable, so Spark's default master would fail.
    write("job.py", "import os\nfn = lambda row: row | {'dirs': os.environ['SPARK_EXECUTOR_DIRS']}\n")
    options = ["--engine=spark", "--transform=job.py:fn", "--stateless", "--partition-by=city", "--json"]
    environment = os.environ | configured(tmp_path_factory.mktemp("spark"))
    done = command("dump", orders(rows=100), "out", *options, env=environment)
    assert json.loads(done.stdout)["rows_written"] == 100
    assert duck("select sum(id), count(dirs) from 'out/**/*.parquet'") == [(4950, 100)]


def test_ctrl_c_stops_the_job_and_leaves_the_session_usable(spark, caplog, request):
    started, driver = Path("started").absolute(), os.getpid()
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))

    def before(row):
        started.touch()
        os.kill(driver, signal.SIGINT)
        time.sleep(30)
        started.unlink()

    with pytest.raises(KeyboardInterrupt):
        etl.dump(write_jsonl("in.jsonl", [{"id": 3}]), "out.jsonl", **SPARK, **tidy(before))
    assert tree() == ["in.jsonl", "started"]
    assert not caplog.text
    assert spark.range(3).count() == 3


def test_command_without_java(tmp_path_factory):
    environment = os.environ | configured(tmp_path_factory.mktemp("spark")) | {"JAVA_HOME": os.getcwd()}
    done = command("dump", orders(rows=1), "out", "--engine=spark", env=environment, status=1)
    assert "Spark: it did not start" in done.stderr and "Java 17" in done.stderr
    assert tree() == ["orders.csv"]


def test_parquet_with_repeated_text_is_copied(spark):
    texts = ["a", None, "b"] * 1000
    etl.dump(pa.table({"text": texts}), "in.parquet")
    etl.dump("in.parquet", "out", engine="spark")
    assert duck("FROM 'out/*.parquet'") == [(text,) for text in texts]
