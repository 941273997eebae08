"""What is particular to Azure, Google Cloud Storage and SFTP: addresses, logins and failures."""

import contextlib
import gzip
import http.server
import io
import os
import random
import socket
import subprocess
import threading
from pathlib import Path

import pytest

import etl
from etl.errors import OutputError, SourceError, UsageError
from etl.storage import Conflict, locate, transfer
from tests.store_servers import AZURE_KEY, free_port
from tests.tools import tree, write

ROWS = [{"id": 1}]


def failure(source, out, kind=etl.Error, **options):
    with pytest.raises(kind) as caught:
        etl.dump(source, out, **options)
    assert "hunter2" not in f"{caught.value} {caught.value.__cause__}"
    return caught.value


@contextlib.contextmanager
def answering(status):
    """The address of a server that gives this status to every request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 %d hunter2\r\nContent-Length: 5\r\n\r\nHello" % status)

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("kind", ["s3", "azure", "gcs", "http"])
@pytest.mark.parametrize(
    ("status", "retryable"), [(None, True), (429, True), (503, True), (403, False), (200, False)]
)
def test_throttling_and_lost_connections_are_retryable(monkeypatch, kind, status, retryable):
    pytest.importorskip({"s3": "boto3", "azure": "azure", "gcs": "google.cloud.storage"}.get(kind, "etl"))
    if (kind, status) == ("http", 200):
        status = 404  # A page of text is a valid download, though no store would give it.
    monkeypatch.setattr(transfer, "RETRIES", 0)
    if kind == "gcs":
        monkeypatch.setattr("etl.storage.gcs.RETRY", None)
    nowhere = contextlib.nullcontext(f"http://127.0.0.1:{free_port()}")
    with answering(status) if status else nowhere as endpoint:
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_STORAGE_", "GOOGLE_"))]:
            monkeypatch.delenv(name)
        settings = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "hunter2",
            "AWS_MAX_ATTEMPTS": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AZURE_STORAGE_CONNECTION_STRING": f"BlobEndpoint={endpoint}/a;SharedAccessSignature=sig=hunter2",
            "STORAGE_EMULATOR_HOST": endpoint,
            "no_proxy": "127.0.0.1",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        folder = {"s3": "s3://lake", "azure": "az://lake", "gcs": "gs://lake", "http": endpoint}[kind]
        error = failure(f"{folder}/a.csv", "out.csv", SourceError)
    assert (error.place, error.retryable) == (f"{folder}/a.csv", retryable)


@pytest.mark.xdist_group("azure")
class TestAzure:
    @pytest.fixture
    def container(self, azure, azurite):
        from azure.storage.blob import ContainerClient

        with ContainerClient.from_connection_string(azurite, "lake") as client:
            yield client

    def test_both_spellings_reach_one_blob(self, azure, container):
        name = azure.removeprefix("az://lake/") + "/a.csv"
        etl.dump(ROWS, f"abfss://lake@tests.dfs.core.windows.net/{name}")
        assert container.download_blob(name).readall() == b"id\n1\n"
        assert list(etl.read(f"{azure}/a.csv")) == ROWS

    def test_markers_directories_and_encoded_blobs(self, azure, container):
        from azure.storage.blob import ContentSettings

        root = azure.removeprefix("az://lake/")
        container.upload_blob(f"{root}/logs", b"")
        container.upload_blob(f"{root}/logs/day", b"")
        container.upload_blob(f"{root}/logs/emptied", b"", metadata={"hdi_isfolder": "true"})
        encoded = ContentSettings(content_encoding="gzip")
        container.upload_blob(f"{root}/logs/day/a.csv", gzip.compress(b"id\n1\n"), content_settings=encoded)
        assert [blob.name for blob in locate(f"{azure}/logs").walk()] == ["day/a.csv"]
        assert list(etl.read(f"{azure}/logs")) == ROWS

    def test_blocks_of_two_writers_do_not_mix(self, azure, monkeypatch):
        monkeypatch.setattr("etl.storage.azure.BLOCK_BYTES", 1 << 20)
        ours, theirs = (random.Random(seed).randbytes(3 << 20) for seed in (1, 2))
        store, rival = locate(azure), [Path(write("theirs", theirs))]

        class Overtaken(io.BytesIO):
            def read(self, size=-1):
                if self.tell() == 1 << 20 and rival:
                    store.put(rival.pop(), "a", new=True)
                return super().read(size)

        with pytest.raises(Conflict):
            store.upload(Overtaken(ours), "a", "*", "0" * 32)
        with store.find("a").open() as file:
            assert file.read() == theirs

    def test_a_lost_answer_is_no_conflict(self, azure, monkeypatch):
        store = locate(azure)
        once = type(store).upload
        monkeypatch.setattr(type(store), "upload", lambda *arguments: [once(*arguments) for _ in range(2)])
        store.commit(Path(write("m", "1")), "m", None)
        assert store.find("m").size == 1

    def test_errors_show_no_secret(self, azure, azurite, monkeypatch):
        assert "no such container" in failure(ROWS, "az://absent/a.csv").problem
        assert "not valid" in failure(ROWS, f"{azure}/a?sv=1&sig=hunter2", UsageError).problem
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite.replace(AZURE_KEY, "hunter22"))
        assert "access denied" in failure(ROWS, azure).problem
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "hunter2")
        assert "not valid" in failure(ROWS, azure, UsageError).problem
        monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
        assert "AZURE_STORAGE_ACCOUNT" in failure(ROWS, azure, UsageError).cure


@pytest.mark.xdist_group("gcs")
class TestGcs:
    def test_googles_own_client_reads_what_we_wrote(self, gcs):
        from google.cloud.storage import Client

        etl.dump(ROWS, f"{gcs}/a.csv")
        with contextlib.closing(Client.create_anonymous_client()) as client:
            blob = client.bucket("lake").blob(gcs.removeprefix("gs://lake/") + "/a.csv")
            assert blob.download_as_bytes() == b"id\n1\n"

    def test_errors(self, gcs):
        assert "no such bucket" in failure("gs://absent/a.csv", "out").problem
        assert "bucket's name" in failure(ROWS, "gs://key:hunter2@lake/a", UsageError).problem


@pytest.mark.xdist_group("sftp")
class TestSftp:
    def test_a_path_under_the_logins_folder(self, sftp, sshd):
        etl.dump(ROWS, f"{sshd.url}/~/relative/a.csv")
        assert (sshd.home / "files/relative/a.csv").read_text() == "id\n1\n"

    @pytest.mark.parametrize(
        ("lines", "problem"),
        [
            ("", "is not known (SHA256:"),
            ("{host} {other}", "has changed"),
            ("{host} {key}@revoked * {key}", "is not known"),
        ],
    )
    def test_an_unknown_or_changed_host_key_is_refused(self, sftp, sshd, monkeypatch, lines, problem):
        keys = {"key": (sshd.home / "host.pub").read_text(), "other": (sshd.home / "other.pub").read_text()}
        known = write("known", lines.format(host=f"[127.0.0.1]:{sshd.port}", **keys))
        monkeypatch.setenv("ETL_SFTP_KNOWN_HOSTS", os.path.abspath(known))
        error = failure(ROWS, f"{sftp}/a.csv")
        assert problem in error.problem and not error.retryable
        assert not os.path.exists(sftp.removeprefix(sshd.url))

    def test_a_host_may_have_several_keys_of_one_type(self, sftp, sshd, monkeypatch):
        keys = [(sshd.home / name).read_text() for name in ("host.pub", "other.pub")]
        known = write("known", "".join(f"[127.0.0.1]:{sshd.port} {key}" for key in keys))
        monkeypatch.setenv("ETL_SFTP_KNOWN_HOSTS", os.path.abspath(known))
        assert etl.dump(ROWS, f"{sftp}/a.csv").rows_written == len(ROWS)

    def test_a_folder_that_cannot_be_entered_is_not_taken_for_empty(self, sftp, sshd):
        for name in ("a/1.csv", "b/2.csv"):
            etl.dump(ROWS, f"{sftp}/{name}")
        closed = Path(sftp.removeprefix(sshd.url), "b")
        closed.chmod(0o644)
        assert "Permission denied" in failure(sftp, "out.csv").problem
        closed.chmod(0o755)

    def test_the_users_own_ssh_settings(self, sftp, sshd, monkeypatch):
        for name in ("ETL_SFTP_KEY", "ETL_SFTP_KNOWN_HOSTS"):
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", os.getcwd())
        settings = f"HostName 127.0.0.1\nPort {sshd.port}\nUser partner\nIdentityFile {sshd.home}/user"
        write(".ssh/config", f"Host localhost\n{settings}\n")
        known = write(".ssh/known_hosts", (sshd.home / "known_hosts").read_text())
        subprocess.run([sshd.keygen, "-H", "-f", known], check=True, capture_output=True)
        write(known, f"@cert-authority * {(sshd.home / 'other.pub').read_text()}{Path(known).read_text()}")
        out = sftp.replace(sshd.url, "sftp://localhost") + "/a.csv"
        etl.dump(ROWS, out)
        assert list(etl.read(out)) == ROWS

    def test_a_key_with_a_passphrase_and_the_agent(self, sftp, sshd, monkeypatch):
        key = Path(write("key", (sshd.home / "user").read_text())).absolute()
        key.chmod(0o600)
        agent, address = Path(sshd.keygen).with_name("ssh-agent"), sshd.home / "agent"
        with subprocess.Popen([agent, "-D", "-a", address], stdout=subprocess.PIPE) as process:
            try:
                while not address.exists():
                    assert process.poll() is None
                monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
                subprocess.run([agent.with_name("ssh-add"), "-q", key], check=True)
                monkeypatch.delenv("ETL_SFTP_KEY")
                etl.dump(ROWS, f"{sftp}/agent.csv")
            finally:
                process.terminate()
        subprocess.run([sshd.keygen, "-q", "-p", "-a", "1", "-P", "", "-N", "hunter2", "-f", key], check=True)
        monkeypatch.setenv("ETL_SFTP_KEY", str(key))
        assert "ETL_SFTP_PASSPHRASE" in failure(ROWS, f"{sftp}/key.csv").cure
        monkeypatch.setenv("ETL_SFTP_PASSPHRASE", "hunter2")
        etl.dump(ROWS, f"{sftp}/key.csv")
        assert tree(sftp.removeprefix(sshd.url)) == ["agent.csv", "key.csv"]

    def test_errors(self, sftp, sshd, monkeypatch):
        for url in (sftp.replace("@", ":hunter2@"), sftp.replace("@", ":12/hunter2@")):
            assert "ETL_SFTP_PASSWORD" in failure(ROWS, url, UsageError).cure
        locate(sftp).put(Path(write("a", "a")), "closed/a")
        closed = Path(sftp.removeprefix(sshd.url), "closed")
        closed.chmod(0o500)
        assert "Permission denied" in failure(ROWS, f"{sftp}/closed/b.csv", OutputError).problem
        closed.chmod(0o700)
        assert failure(ROWS, f"sftp://partner@127.0.0.1:{free_port()}/a.csv").retryable
        monkeypatch.setenv("ETL_SFTP_KEY", str(sshd.home / "other"))
        assert "the login failed" in failure(ROWS, sftp).problem

    def test_a_dropped_connection_leaves_no_partial_file(self, sftp, sshd, monkeypatch):
        import paramiko

        write("in.txt", random.Random(0).randbytes(1_500_000).hex("\n", 50) + "\n")
        folder, send, sent = sftp.removeprefix(sshd.url), paramiko.Channel.send, []

        def drop(channel, data):
            sent.append(len(data))
            if sum(sent) > 2_500_000:
                channel.get_transport().sock.shutdown(socket.SHUT_RDWR)
            return send(channel, data)

        with monkeypatch.context() as patch:
            patch.setattr(paramiko.Channel, "send", drop)
            assert failure("in.txt", f"{sftp}/a.txt", OutputError).retryable
        (unfinished,) = tree(folder)
        assert unfinished.startswith(".")
        etl.dump("in.txt", f"{sftp}/a.txt")
        assert tree(folder) == ["a.txt"] and Path(folder, "a.txt").read_text() == Path("in.txt").read_text()


class TestPlainSftpServer:
    """OpenSSH checks passwords only as root. This server has one, and lacks OpenSSH's `posix-rename`."""

    @pytest.fixture
    def server(self, monkeypatch):
        paramiko = pytest.importorskip("paramiko")
        home = Path("server").absolute()
        home.mkdir()

        def answer(action):
            def method(self, *arguments):
                try:
                    return action(*arguments) or paramiko.SFTP_OK
                except OSError as error:
                    return paramiko.SFTPServer.convert_errno(error.errno)

            return method

        def status(path):
            return paramiko.SFTPAttributes.from_stat(os.stat(f"{home}/{path}"), os.path.basename(path))

        class Handle(paramiko.SFTPHandle):
            def write(self, offset, data):
                return paramiko.SFTP_FAILURE if b"no room" in data else super().write(offset, data)

        def create(path, flags, _):
            handle = Handle(flags)
            handle.writefile = open(f"{home}/{path}", "wb")  # noqa: SIM115
            return handle

        class Files(paramiko.SFTPServerInterface):
            stat, open = answer(status), answer(create)
            remove = answer(lambda path: os.remove(f"{home}/{path}"))
            rename = answer(lambda old, new: os.rename(f"{home}/{old}", f"{home}/{new}"))

            def list_folder(self, path):
                return [status(name) for name in os.listdir(home)]

        class Login(paramiko.ServerInterface):
            def check_auth_password(self, user, password):
                return paramiko.AUTH_SUCCESSFUL if password == "hunter2" else paramiko.AUTH_FAILED

            def check_channel_request(self, kind, number):
                return paramiko.OPEN_SUCCEEDED

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    transports.append(transport := paramiko.Transport(listener.accept()[0]))
                    transport.add_server_key(key)
                    transport.set_subsystem_handler("sftp", paramiko.SFTPServer, Files)
                    transport.start_server(threading.Event(), Login())

        key, transports = paramiko.ECDSAKey.generate(), []
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
            write(".ssh/known_hosts", f"[127.0.0.1]:{port} {key.get_name()} {key.get_base64()}\n")
            for name in [name for name in os.environ if name.startswith(("ETL_SFTP_", "SSH_"))]:
                monkeypatch.delenv(name)
            monkeypatch.setenv("HOME", os.getcwd())
            monkeypatch.setenv("ETL_SFTP_PASSWORD", "hunter2")
            threading.Thread(target=accept, daemon=True).start()
            yield f"sftp://ann@127.0.0.1:{port}"
            listener.shutdown(socket.SHUT_RDWR)
        for transport in transports:
            transport.close()

    def test_a_password_from_the_environment(self, server, monkeypatch):
        etl.dump(ROWS, f"{server}/a.csv")
        etl.dump([{"id": 2}], f"{server}/a.csv", if_exists="replace")
        assert (tree("server"), Path("server/a.csv").read_text()) == (["a.csv"], "id\n2\n")
        monkeypatch.setenv("ETL_SFTP_PASSWORD", "hunter2!")
        assert "the login failed" in failure(ROWS, f"{server}/b.csv").problem

    def test_a_manifest_is_never_replaced_in_two_steps(self, server):
        store = locate(server)
        store.commit(Path(write("1", "1")), "m", None)
        with pytest.raises(OutputError, match="cannot replace a file in one step"):
            store.commit(Path(write("2", "2")), "m", store.find("m"))
        assert (tree("server"), Path("server/m").read_text()) == (["m"], "1")

    def test_one_failed_write_among_many_is_noticed(self, server):
        with pytest.raises(OutputError, match="the server answered"):
            locate(server).put(Path(write("a", b"no room" + bytes(200_000))), "a")
        assert tree("server") == []
