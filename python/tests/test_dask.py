"""Dask on verbline: Dask's own checks of a comm, and a cluster."""

import asyncio
import importlib.util
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import dask
import numpy
import pytest
from conftest import LONG, eventually
from distributed import Client, LocalCluster, Scheduler, Security
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize

import verbline.dask

ADDRESS = "verbline://127.0.0.1"


@pytest.fixture(scope="module")
def theirs():
    """Debian ships Dask's tests, and conda-forge does not, so those serve for both."""
    path = "/usr/lib/python3/dist-packages/distributed/comm/tests/test_comms.py"
    spec = importlib.util.spec_from_file_location("dask_test_comms", path)
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:  # what only its other tests use, and may be gone
        patch.setattr("distributed.comm.asyncio_tcp", None, raising=False)
        patch.setattr("distributed.compatibility.to_thread", asyncio.to_thread, raising=False)
        for name in ("get_cert", "get_client_ssl_context", "get_server_ssl_context"):
            patch.setattr(f"distributed.utils_test.{name}", str)
        spec.loader.exec_module(module)
    return module


@pytest.fixture(params=[None, "tcp"])
def carried(request, monkeypatch):
    """Fails the test unless verbline carried its traffic."""
    runtimes, make = [], verbline.dask._new_runtime
    monkeypatch.setattr(verbline.dask, "_new_runtime", lambda tls: runtimes.append(make(tls)) or runtimes[-1])
    monkeypatch.setattr(verbline.dask, "_dialler", {})
    with dask.config.set({"distributed.comm.verbline.transport": request.param}):
        yield
    counts = [line.split() for runtime in runtimes for line in runtime.metrics().splitlines()]
    assert sum(int(line[1]) for line in counts if line[0] == "verbline_messages_received_total") >= 2
    for runtime in runtimes:
        runtime.close(0)


@pytest.mark.parametrize(
    "check",
    [
        "check_client_server",
        "check_comm_closed_implicit",
        "check_comm_closed_explicit",
        "check_deserialize",
        "check_deserialize_roundtrip",
        "check_deserialize_eoferror",
    ],
)
def test_a_check_of_an_address(theirs, carried, check):
    asyncio.run(getattr(theirs, check)(ADDRESS))


@pytest.mark.parametrize("check", ["check_repr", "check_addresses"])
def test_a_check_of_a_pair(theirs, carried, check):
    async def run():
        await getattr(theirs, check)(*await theirs.get_comm_pair(ADDRESS))

    asyncio.run(run())


def test_the_checks_without_traffic(theirs):
    asyncio.run(theirs.check_many_listeners(ADDRESS))
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        asyncio.run(theirs.check_connect_timeout(f"{ADDRESS}:{silent.getsockname()[1]}"))


def test_frames_are_not_copied_and_a_write_never_waits(theirs, carried):
    async def run():
        ours, other = await theirs.get_comm_pair(ADDRESS)
        noise = numpy.random.default_rng(0).integers(256, size=2 << 20, dtype="u1")  # It does not compress.
        for _ in range(20):
            await ours.write({"array": to_serialize(noise)})
        for _ in range(20):
            array = (await other.read())["array"]
        assert (array == noise).all() and array.flags.writeable
        while isinstance(array, numpy.ndarray | memoryview):
            array = array.obj if isinstance(array, memoryview) else array.base
        assert isinstance(array, verbline.Buffer)
        ours.abort()
        with pytest.raises(CommClosedError):
            await other.read()

    asyncio.run(run())


def test_a_busy_port_a_wrong_secret_and_encryption_without_keys_are_refused():
    async def run():
        async with listen(ADDRESS, None) as first:
            with pytest.raises(OSError, match="in use|listens"):
                await listen(first.contact_address, None)
            with pytest.raises(RuntimeError, match="requires encryption"):
                await connect(first.contact_address, require_encryption=True)
        with dask.config.set({"distributed.comm.verbline.secret": "sesame"}):
            guarded = await listen(ADDRESS, None)
        with pytest.raises(CommClosedError, match="secret"):
            await connect(guarded.contact_address)
        guarded.stop()

    asyncio.run(run())


async def echo(comm):
    await comm.write(await comm.read())
    await comm.close()


@pytest.mark.parametrize("transport", [None, "tcp"])
def test_a_security_object_admits_only_the_certificates_that_it_trusts(transport):
    ours, foreign = Security.temporary(), Security.temporary()
    half_trusted = Security(
        tls_ca_file=ours.tls_ca_file,
        tls_client_cert=foreign.tls_client_cert,
        tls_client_key=foreign.tls_client_key,
    )

    async def run():
        async with listen(ADDRESS, echo, **ours.get_listen_args("scheduler")) as listener:
            for security, words in (foreign, "certificate verify failed"), (half_trusted, "unknown ca"):
                with pytest.raises(CommClosedError, match=words):
                    await connect(listener.contact_address, **security.get_connection_args("client"))
            with pytest.raises(CommClosedError, match="refused"):
                await connect(listener.contact_address)
            comm = await connect(listener.contact_address, **ours.get_connection_args("client"))
            assert comm.endpoint.encrypted == (transport == "tcp")
            await comm.write("ping")
            assert await comm.read() == "ping"
            await comm.close()

    with dask.config.set({"distributed.comm.verbline.transport": transport}):
        asyncio.run(run())


def test_a_relay_that_decrypts_between_two_endpoints_is_found_out(caplog):
    security, frames = Security.temporary(), verbline.dask.Frames

    async def run():
        async with (
            listen(ADDRESS, echo, **security.get_listen_args("scheduler")) as listener,
            verbline.Runtime(secret=verbline.dask._PUBLIC_SECRET) as relay,
        ):

            async def copy(source, sink):
                async for message in source:
                    await sink.send_async(message)
                sink.finish()

            async def forward(near):
                far = relay.connect(f"tcp://127.0.0.1:{listener.port}").stream(
                    "dask", frames, frames, near.metadata
                )
                await asyncio.gather(copy(near, far), copy(far, near), return_exceptions=True)

            relay.accept("dask", frames, frames, forward)
            address = relay.listen("tcp://127.0.0.1:0").address.removeprefix("tcp://")
            with pytest.raises(CommClosedError):
                await verbline.dask.VerblineConnector().connect(
                    address, **security.get_connection_args("client")
                )

    with dask.config.set({"distributed.comm.verbline.transport": "tcp"}):
        asyncio.run(run())
    assert "decrypting their traffic" in caplog.text


def test_a_secret_meets_require_encryption_unless_encryption_is_turned_down():
    with dask.config.set({"distributed.comm.verbline.secret": "sesame"}):
        listen(ADDRESS, echo, require_encryption=True)
        with (
            dask.config.set({"distributed.comm.verbline.encryption": "messages"}),
            pytest.raises(RuntimeError, match="asks for encryption"),
        ):
            listen(ADDRESS, echo, require_encryption=True)


def test_a_cluster_of_processes_runs_with_temporary_certificates():
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(protocol="verbline", security=True, **options) as cluster, Client(cluster) as client:
        assert client.scheduler.address.startswith("verbline://")
        assert client.submit(sum, [1, 2]).result(LONG) == 3


@pytest.mark.parametrize("transport", [None, "tcp"])
def test_the_scheduler_misses_a_killed_worker_without_any_timeout(start, tmp_path, transport):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    command = [sys.executable, "-m", "dask", "worker", "--no-nanny", "--no-dashboard", "--nthreads", 1]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in local.items()]

    async def run():
        async with Scheduler(protocol="verbline", port=0, worker_ttl=None, **local) as scheduler:
            worker = start(*command, scheduler.address, cwd=tmp_path)
            await asyncio.to_thread(eventually, lambda: scheduler.running)
            worker.kill()
            await asyncio.to_thread(eventually, lambda: not scheduler.workers)

    with dask.config.set({"distributed.comm.verbline": {"transport": transport, "recovery_timeout": None}}):
        asyncio.run(run())


def test_comms_of_different_runtimes_have_different_addresses(monkeypatch):
    async def run():
        accepted, comms = asyncio.Queue(), []
        async with listen(ADDRESS, accepted.put) as listener:
            for _ in range(3):
                monkeypatch.setattr(verbline.dask, "_dialler", {})  # as in another process
                comms += [await connect(listener.contact_address), await accepted.get()]
        assert len({comm.peer_address for comm in comms[1::2]}) == 3
        for comm in comms:
            comm.abort()

    asyncio.run(run())


def test_a_closed_cluster_leaves_no_thread_without_a_collection():
    script = f"""if True:
        import asyncio, gc, threading, time
        from distributed import Client, Scheduler, Worker
        gc.disable()
        local = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0")
        async def run():
            async with Scheduler(protocol="verbline", port=0, **local) as scheduler:
                address = scheduler.address
                async with Worker(address, **local), Client(address, asynchronous=True) as client:
                    assert await client.submit(abs, -1) == 1
        for _ in range(2):
            asyncio.run(run())
            for thread in threading.enumerate():
                if thread.name == "verbline":
                    thread.join({LONG})
                    assert not thread.is_alive()
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=3 * LONG)


def test_a_local_cluster_with_nannies():
    options = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(protocol="verbline", host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        assert client.submit(sum, [1, 2]).result(LONG) == 3
        assert all(worker.startswith(ADDRESS) for worker in client.nthreads())


@pytest.mark.parametrize("scheme", ["shm", "tcp"])
def test_a_shuffle_rides_out_a_broken_link_every_50_ms(start, tmp_path, scheme):
    environment = os.environ | (
        {"DASK_DISTRIBUTED__COMM__VERBLINE__TRANSPORT": "tcp"} if scheme == "tcp" else {}
    )
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    record = tmp_path / "scheduler.json"

    def dask_command(*words):
        start(
            sys.executable,
            "-m",
            "dask",
            *words,
            *local,
            "--scheduler-file",
            record,
            env=environment,
            cwd=tmp_path,
        )

    dask_command("scheduler", "--protocol", "verbline", "--port", 0)
    eventually(lambda: record.exists() and record.read_text().endswith("}"))
    for _ in range(2):
        dask_command("worker", "--protocol", "verbline", "--no-nanny", "--nthreads", 1)
    scheduler = json.loads(record.read_text())["address"]
    assert scheduler.startswith(ADDRESS)
    command = [sys.executable, Path(__file__).with_name("shuffle.py"), scheduler, "2048", scheme]
    subprocess.run(command, check=True, env=environment, timeout=4 * LONG)
