"""An operator's tasks on real HSDS."""

import sys
from pathlib import Path

import trio
from attrs import evolve

from roster.loopback.load import generate_load
from tests.hsds_client import (
    LIGHT_LOAD,
    NO_ERRORS,
    HsdsClient,
    get_load_errors,
    wait_for_members,
    wait_for_requests,
)


async def test_cordon_and_uncordon_fail_no_request(start_cluster):
    async with start_cluster(2) as cluster:
        staying_pod, pod = cluster.pods
        # Clients go on using the cordoned pod, as they do until the Service has dropped it.
        async with generate_load(
            lambda: [staying_pod.url, pod.url], cluster.credentials, LIGHT_LOAD
        ) as result:
            await wait_for_requests(result)
            cluster.api.put_pod(evolve(pod.pod, is_cordoned=True))
            await wait_for_members(cluster, staying_pod)
            await wait_for_requests(result)
            async with HsdsClient(cluster, pod) as client:
                assert (pod.is_ready, (await client.get("/about")).headers["Connection"]) == (False, "close")
            cluster.api.put_pod(pod.pod)
            await cluster.wait_for_convergence()
            await wait_for_requests(result)
        assert get_load_errors(result) == NO_ERRORS


async def test_install_notes_give_a_user_a_home_directory(start_cluster, tmp_path):
    async def run_hstouch(username, *arguments):
        variables = {"HOME": str(tmp_path), "HS_ENDPOINT": cluster.pods[0].url}
        variables |= {"HS_USERNAME": username, "HS_PASSWORD": "password"}
        command = [Path(sys.executable).with_name("hstouch"), *arguments]
        return (await trio.run_process(command, env=variables, cwd=tmp_path, check=False)).returncode

    (password_file := tmp_path / "users").write_text("admin:password\nreader:password\n")
    async with start_cluster(1, password_file=str(password_file)) as cluster:
        assert await run_hstouch("reader", "/home/reader/first.h5") != 0
        assert await run_hstouch("admin", "/home/") == 0
        assert await run_hstouch("admin", "-o", "reader", "/home/reader/") == 0
        assert await run_hstouch("reader", "/home/reader/first.h5") == 0
