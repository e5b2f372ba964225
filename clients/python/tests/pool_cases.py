"""A pool on three nodes. test_pool.py runs this. The last case kills a node."""

import asyncio
import io
import os
import sys
import urllib.request
from contextlib import ExitStack

import pytest
import ray
from cluster_rig import ADDRESS, start_cluster
from e2b_code_interpreter import Sandbox as E2bSandbox
from gateway_rig import Gateway
from ray.util.placement_group import placement_group_table
from support import IMAGE, ROOT, TIMEOUT, need_image, short_folder, wait_until

import pinfold
from pinfold.pool import AsyncPool, Pool

sys.path.append(str(ROOT / "tests/outside"))
from registry import busybox_layer

WHOLE_NODE = {"cpus": 2}


@pytest.fixture(scope="module")
def nodes():
    with ExitStack() as stack:
        yield start_cluster(stack, stack.enter_context(short_folder()))


@pytest.fixture(scope="module")
def pool(nodes):
    with Pool(placement_timeout_seconds=TIMEOUT) as made:
        yield made


@pytest.fixture(autouse=True)
def nothing_stays_reserved(nodes):
    """Ray's own count of free CPUs is no proof after a node's death: see its pull request 66188."""
    wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"])
    yield
    wait_until(lambda: all(group["state"] == "REMOVED" for group in placement_group_table().values()))


def node_of(nodes, id):
    [node] = [node for node in nodes if id in node.log()]
    return node


def on_every_node(stack, pool, **options):
    return [stack.enter_context(pinfold.Sandbox(client=pool, limits=WHOLE_NODE, **options)) for _ in range(3)]


def test_a_job_has_all_that_a_clients_has(pool):
    seen = []
    result = pool.exec(
        code="print('hi'); return double(n=21)",
        tools=[pinfold.Tool(lambda n: 2 * n, name="double")],
        on_output=seen.append,
    )
    assert (result.result, "".join(each.text for each in seen)) == (42, "hi\n")
    content = os.urandom(3_000_000)
    copied = pool.exec("cat", stdin=content, capture={"save_bytes": 4 << 20})
    assert pool.read_artifact(copied.stdout.artifact) == content
    asked = []
    assert (
        pool.exec("true", backend="native", on_approval=lambda question: asked.append(question) or True).ok
        and asked
    )
    with pool.start("cat; sleep 600", stdin_open=True, on_output=seen.append) as running:
        running.write_stdin("typed")
        wait_until(lambda: seen[-1].text == "typed")
        running.cancel()
        assert running.wait().status == "cancelled"
    with pytest.raises(pinfold.InvalidRequestError, match="nonsense"):
        pool.exec("true", nonsense=1)
    with pytest.raises(pinfold.CommandUnavailableError, match="no node of the Ray cluster has 3 CPUs"):
        pool.exec("true", limits={"cpus": 3})


def test_ray_places_by_cpu_and_memory_and_a_full_cluster_makes_work_wait(nodes, pool):
    with ExitStack() as stack:
        large = [
            stack.enter_context(pinfold.Sandbox(client=pool, limits={"memory_bytes": 3 << 30}))
            for _ in range(3)
        ]
        assert {node_of(nodes, box.id) for box in large} == set(nodes)
    with ExitStack() as stack:
        boxes = on_every_node(stack, pool)
        assert {node_of(nodes, box.id) for box in boxes} == set(nodes)
        with Pool(placement_timeout_seconds=0.5) as hasty, pytest.raises(pinfold.BusyError, match="1 CPUs"):
            hasty.exec("true")
        given_up, waiting = pool.start("echo never"), pool.start("echo placed")
        given_up.cancel()
        with pytest.raises(pinfold.Error, match="cancelled"):
            given_up.wait()
        boxes[1].close()
        assert node_of(nodes, waiting.wait().id) is node_of(nodes, boxes[1].id)
    assert not any("echo never" in node.log() for node in nodes)


def test_calls_follow_their_sandbox_even_from_another_pool(pool, folder):
    with ExitStack() as stack:
        boxes = on_every_node(stack, pool)
        content = os.urandom(5_000_000)
        for number, box in enumerate(boxes):
            box.write_file("data", content[number:])
        other = stack.enter_context(Pool())
        for number, box in enumerate(boxes):
            assert pinfold.Sandbox.attach(box.id, client=other).read_file("data") == content[number:]
        assert {info.sandbox for info in pool.list_sandboxes()} == {box.id for box in boxes}
        assert len({entry["node"] for entry in pool.status()["sandboxes"]}) == 3
        box = boxes[2]
        box.read_folder(".", folder / "out")
        assert (folder / "out/data").read_bytes() == content[2:]
        server = box.borrow().detach("python3 -um http.server 8000")
        next(other.attach(server.id).follow())
        with box.forward(8000) as forward, urllib.request.urlopen(f"{forward.url}/data") as page:
            assert page.read() == content[2:]

        class Broken(io.RawIOBase):
            pieces = iter([b"half"])

            def read(self, _size):
                return next(self.pieces, None) or 1 / 0

        with pytest.raises(ZeroDivisionError):
            box.write_file("data", Broken())
        assert box.read_file("data") == content[2:]
        with pytest.raises(pinfold.NotFoundError):
            box.read_file("absent")


def test_an_image_is_brought_to_each_node_and_so_is_its_replacement(nodes, pool):
    first = pool.import_image(busybox_layer(), "tiny")
    with ExitStack() as stack:
        on_every_node(stack, pool, image="tiny")
    with pinfold.Sandbox(client=pool, image="tiny") as box:
        box.exec("echo second >/version").check()
        with ExitStack() as stack:
            pair = [
                stack.enter_context(pinfold.Sandbox(client=pool, image=first, limits=WHOLE_NODE))
                for _ in range(2)
            ]
            assert [each.exec("ls /version").ok for each in pair] == [False] * 2
        box.save_image("tiny")
    with ExitStack() as stack:
        assert [
            each.read_file("/version")
            for each in on_every_node(stack, stack.enter_context(Pool()), image="tiny")
        ] == [b"second\n"] * 3
    assert [image.name for image in pool.images()].count("tiny:latest") == 1
    pool.remove_image("tiny")
    with pytest.raises(pinfold.CommandUnavailableError, match="no image tiny"):
        pool.exec("true", image="tiny")
    pool.prune_images(all=True)


@pytest.mark.parametrize("image", [None, "stored", IMAGE])
def test_a_snapshot_is_forked_on_other_nodes(nodes, pool, image):
    if image == "stored":
        pool.import_image(busybox_layer(), image)
    elif image:
        need_image()
    make = "cd /workspace; echo a >note; ln -s note link; chmod 751 note; echo b >/tmp/b; echo c >~/c"
    make += "; rm /bin/vi" if image == "stored" else "; git init -q ."
    look = (
        "cd /workspace; id -u; echo $A; stat -c '%n %a %u' note; cat link /tmp/b ~/c; ls /bin/vi .git/config"
    )
    with ExitStack() as stack:
        first = stack.enter_context(
            pinfold.Sandbox(client=pool, image=image, limits=WHOLE_NODE, env={"A": "kept"})
        )
        first.exec(make).check()
        snapshot, expected = first.snapshot(), first.exec(look).stdout.text
        forks = [stack.enter_context(first.fork(snapshot=snapshot)) for _ in range(2)]
        assert {node_of(nodes, box.id) for box in [first, *forks]} == set(nodes)
        for fork in forks:
            assert fork.exec(look).stdout.text == expected
            fork.exec("rm /workspace/note").check()
            fork.restore(snapshot)
            assert fork.exec(look).stdout.text == expected
        assert [each.snapshot for each in pool.list_snapshots()] == [snapshot.snapshot]
    pool.delete_snapshot(snapshot)
    for node in nodes:
        with pinfold.Client(socket=node.socket) as client:
            assert client.list_snapshots() == []
            assert {each.name for each in client.images()} <= {"stored:latest"}


def test_e2bs_clients_work_through_a_gateway_in_front_of_it(nodes, folder):
    with Gateway(folder, "--ray", ADDRESS) as gateway, ExitStack() as stack:
        first = stack.enter_context(E2bSandbox.create(cpu_count=2, **gateway.options()))
        first.files.write("note", "6")
        for number, fork in enumerate(map(stack.enter_context, first.fork(count=2))):
            assert fork.run_code(f"int(open('note').read()) * {number}").text == str(6 * number)
            assert fork.commands.run("cat note").stdout == "6"
        assert all('"key":"default"' in node.log() for node in nodes)
        assert first.pause() and [each.name for each in first.connect().files.list(".")] == ["note"]


def test_a_tool_can_run_a_command_though_the_cluster_is_full(pool):
    def inner():
        return pool.exec("echo inner", limits=WHOLE_NODE).stdout.text

    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(pinfold.Sandbox(client=pool, limits=WHOLE_NODE))
        assert pool.exec(code="return inner()", tools=[inner], limits=WHOLE_NODE).result == "inner\n"


def test_a_daemon_that_restarts_has_its_sandbox_again(nodes):
    with Pool() as pool:
        box = pinfold.Sandbox(client=pool)
        box.write_file("note", "kept")
        node = node_of(nodes, box.id)
        node.stop_daemon()
        assert box.info().state == "lost"
        for call in (lambda: box.exec("true"), box.close):
            with pytest.raises(pinfold.CommandUnavailableError, match="lost"):
                call()
        assert all(pool.exec("true").ok for _ in range(3))
        node.start_daemon()
        assert box.exec("cat note").stdout.text == "kept"
        box.close()


async def test_a_node_dies_under_load_and_nothing_is_replayed(nodes):
    async with AsyncPool(job_share={"cpus": 0.25}) as pool:
        boxes = [await pinfold.AsyncSandbox(client=pool, limits={"cpus": 1.25}) for _ in range(3)]
        victim, outcomes, started = node_of(nodes, boxes[0].id), {}, asyncio.Event()
        doomed = await boxes[0].start("echo started; sleep 600", on_output=lambda _: started.set())
        await started.wait()

        async def work(worker):
            for number in range(30):
                name = f"job-{worker}-{number}."
                try:
                    outcomes[name] = (await pool.exec(f"sleep 0.05; echo {name}")).stdout.text
                except pinfold.CommandOutcomeUnknownError:
                    outcomes[name] = None

        load = asyncio.gather(*map(work, range(9)))
        await asyncio.to_thread(wait_until, lambda: "job-" in victim.log())
        victim.kill()
        with pytest.raises(pinfold.CommandOutcomeUnknownError):
            await doomed.wait()
        await load
        starts = [line for node in nodes for line in node.log().splitlines() if '"exec.start"' in line]
        for name, output in outcomes.items():
            runs = sum(name in line for line in starts)
            assert runs <= 1 if output is None else (runs, output) == (1, f"{name}\n")
        assert len(outcomes) == 270 and list(outcomes.values()).count(None) <= 9

        assert (await boxes[0].info()).state == "lost"
        with pytest.raises(pinfold.CommandUnavailableError, match="lost"):
            await boxes[0].exec("true")
        assert [(await box.exec("echo alive")).stdout.text for box in boxes[1:]] == ["alive\n"] * 2
        for box in boxes:
            await box.close()
        assert await pool.list_sandboxes() == []
