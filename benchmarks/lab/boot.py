"""A node's init process. It runs as a script, in new namespaces, in the node's state directory.

Its argument is the node's index. Node 0 runs the control plane and routes between the others, which start in
its namespaces and keep their state in subdirectories of its own.
"""

import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

NODE_NAMES = ("lab", "lab-1", "lab-2")
NODE_IP, CLUSTER_CIDR = "10.244.0.1", "10.244.0.0/16"
WORKER_TAINT_KEY = "disposable"
"""On every node but the first, so that only pods that tolerate a node's loss run there."""
API_IP, SERVICE_CIDR = "10.96.0.1", "10.96.0.0/20"
# The API server generates these files.
CERTIFICATE_PATH, KEY_PATH = "pki/apiserver.crt", "pki/apiserver.key"

KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [NODE_IP],
    "resolvConf": "",
    # The lab may itself be in a sandbox with no write access to cgroups.
    "featureGates": {"KubeletInUserNamespace": True, "KubeletCrashLoopBackOffMax": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    # Tests kill one container many times.
    "crashLoopBackOff": {"maxContainerRestartPeriod": "1s"},
    # There is no registry to pull from again, so a full disk must not trigger image garbage collection.
    "evictionHard": {"memory.available": "100Mi"},
    "imageGCHighThresholdPercent": 100,
}
CNI_CONFIG = {
    "cniVersion": "1.0.0",
    "name": "lab",
    "type": "bridge",
    "bridge": "pods",
    "isDefaultGateway": True,
    "hairpinMode": True,
}
CONTAINERD_CONFIG_TEMPLATE = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/toolbox:test"
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "{plugin_directory}", conf_dir = "{cni_directory}" }}
"""


def get_pod_cidr(index: int) -> str:
    return f"10.244.{16 * index}.0/20"


def get_node_ip(index: int) -> str:
    return f"10.244.{16 * index}.1"


def run_command(command: str) -> None:
    subprocess.run(shlex.split(command), check=True)


def retry_until_success(command: str) -> None:
    """The boot timeout in node.py bounds this loop."""
    while subprocess.run(shlex.split(command)).returncode:
        time.sleep(0.3)


def start_process(command: str) -> None:
    arguments = shlex.split(command)
    with Path(f"{arguments[0]}.log").open("w") as log:
        subprocess.Popen(arguments, stdout=log, stderr=log)


def isolate_host_paths() -> None:
    """Give the node private copies of the directories and sysctls that Kubernetes writes."""
    shutil.rmtree("root/run", ignore_errors=True)  # it does not survive a reboot
    for directory in ("/run", "/var/lib", "/var/log"):
        Path(f"root{directory}").mkdir(parents=True, exist_ok=True)
        run_command(f"mount --bind root{directory} {directory}")
    for directory in ("/proc/sys/kernel", "/proc/sys/vm"):
        run_command(f"mount --bind --read-only {directory} {directory}")
    required_sysctls = {"kernel/panic": "10", "kernel/panic_on_oops": "1", "vm/overcommit_memory": "1"}
    for setting, value in required_sysctls.items():
        private_copy = Path("root", Path(setting).name)
        private_copy.write_text(value)
        run_command(f"mount --bind {private_copy} /proc/sys/{setting}")
    run_command("mount --make-rshared /")


def create_pod_bridge(index: int) -> None:
    run_command("ip link set lo up")
    # Without a fixed MAC address, a bridge takes that of a port, which changes with the pods.
    run_command("ip link add pods address 02:00:00:00:00:01 up type bridge")
    run_command(f"ip address add {get_node_ip(index)}/20 dev pods")


def start_worker_network(index: int) -> None:
    """Move from node 0's network namespace to a new one. The link between them has the node's name."""
    name = NODE_NAMES[index]
    subprocess.run(["ip", "link", "delete", name])  # the link of an earlier boot can outlive its processes
    run_command(f"ip netns add {name}")
    run_command(f"ip link add {name} up type veth peer name eth0 netns {name}")
    run_command(f"ip -netns {name} link set eth0 up")
    run_command(f"ip route add {get_pod_cidr(index)} via {get_node_ip(index)} dev {name} onlink")
    with Path("/run/netns", name).open() as namespace:
        os.setns(namespace, os.CLONE_NEWNET)
    create_pod_bridge(index)
    run_command(f"ip route add default via {NODE_IP} dev eth0 onlink")


def start_router_network() -> None:
    os.unshare(os.CLONE_NEWNET)
    create_pod_bridge(0)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    run_command(f"ip route add {SERVICE_CIDR} dev pods")
    run_command(f"ip route add blackhole {CLUSTER_CIDR}")  # a dead node sends no ICMP error
    # Headless HSDS reaches the API server by this name only.
    start_process(
        "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/"
        f" --host-record=kubernetes.default.svc,{API_IP}"
    )


def start_control_plane() -> None:
    token = secrets.token_hex()
    Path("tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    start_process("etcd --data-dir=etcd --unsafe-no-fsync")
    start_process(
        f"kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address={NODE_IP} --cert-dir=pki"
        f" --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range={SERVICE_CIDR}"
        f" --service-account-key-file={KEY_PATH} --service-account-signing-key-file={KEY_PATH}"
        " --service-account-issuer=https://kubernetes.default.svc"
        " --kubelet-preferred-address-types=InternalIP"
    )
    retry_until_success(
        f"kubectl config set-cluster lab --server=https://{NODE_IP}:6443"
        f" --certificate-authority={CERTIFICATE_PATH} --embed-certs"
    )
    run_command(f"kubectl config set-credentials lab --token={token}")
    run_command("kubectl config set-context lab --cluster=lab --user=lab")
    run_command("kubectl config use-context lab")
    retry_until_success("kubectl get --raw=/readyz")
    start_process("kube-scheduler --kubeconfig=kubeconfig --leader-elect=false")
    start_process(
        "kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false"
        f" --root-ca-file={CERTIFICATE_PATH} --service-account-private-key-file={KEY_PATH}"
    )
    # One proxy serves every node, because all their traffic to Services passes through this one.
    # 0 leaves the host's conntrack settings unchanged.
    start_process(
        f"kube-proxy --kubeconfig=kubeconfig --cluster-cidr={CLUSTER_CIDR} --oom-score-adj=0"
        " --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0"
        " --conntrack-tcp-timeout-close-wait=0"
    )


def start_kubelet(index: int) -> None:
    cni_directory = Path("cni").resolve()
    cni_directory.mkdir(exist_ok=True)
    ipam = {"type": "host-local", "subnet": get_pod_cidr(index)}
    (cni_directory / "lab.conf").write_text(json.dumps(CNI_CONFIG | {"ipam": ipam}))
    if not (cnitool := shutil.which("cnitool")):
        raise SystemExit("cnitool is not on PATH: install the packages in .ci/lab.yml")
    plugin_directory = Path(cnitool).parents[1] / "lib/cni"
    Path("containerd.toml").write_text(
        CONTAINERD_CONFIG_TEMPLATE.format(plugin_directory=plugin_directory, cni_directory=cni_directory)
    )
    taints = [{"key": WORKER_TAINT_KEY, "effect": "NoSchedule"}] if index else []
    Path("kubelet.json").write_text(json.dumps(KUBELET_CONFIG | {"registerWithTaints": taints}))
    start_process("containerd --config=containerd.toml")
    retry_until_success("ctr version")
    # Their cgroups survive a reboot of this node, and the kubelet would wait 6 s for each to have a process.
    ctr = "ctr --namespace=k8s.io containers"
    for container_id in subprocess.check_output(shlex.split(f"{ctr} list --quiet"), text=True).split():
        run_command(f"{ctr} delete {container_id}")
    kubeconfig = os.environ["KUBECONFIG"]
    start_process(f"kubelet --kubeconfig={kubeconfig} --config=kubelet.json --node-ip={get_node_ip(index)}")
    retry_until_success(f"kubectl wait --for=condition=Ready node/{NODE_NAMES[index]}")
    retry_until_success("kubectl get serviceaccount default")


if __name__ == "__main__":
    if os.getpid() != 1:
        raise SystemExit("boot.py changes mounts and must run as PID 1: use `python -m benchmarks.lab up`")
    node_index = int(sys.argv[1])
    socket.sethostname(NODE_NAMES[node_index])
    isolate_host_paths()
    if node_index:
        start_worker_network(node_index)
    else:
        os.environ["KUBECONFIG"] = str(Path("kubeconfig").resolve())
        start_router_network()
        start_control_plane()
    start_kubelet(node_index)
    Path("ready").touch()
    while True:
        os.wait()
