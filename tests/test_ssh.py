import getpass
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/bin")


@pytest.fixture
def ssh_config(tmp_path):
    """An sshd of our own on loopback, and a client configuration that calls it `worker`."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    options = dict(ListenAddress="127.0.0.1", Port=port, HostKey=tmp_path / "host", PidFile="none", StrictModes="no")
    options |= dict(AuthorizedKeysFile=tmp_path / "user.pub", PasswordAuthentication="no", UsePAM="yes")
    server = subprocess.Popen([SSHD, "-D", "-f", os.devnull, *(f"-o{key}={value}" for key, value in options.items())])
    (tmp_path / "known_hosts").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "config").write_text(
        f"Host worker\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {tmp_path / 'user'}\n"
        f"UserKnownHostsFile {tmp_path / 'known_hosts'}\nBatchMode yes\n"
    )
    for _ in range(100):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                break
        time.sleep(0.05)
    yield tmp_path / "config"
    server.terminate()
    server.wait()


@pytest.mark.skipif(not SSHD, reason="needs sshd")
def test_a_run_spreads_over_ssh_and_survives_crashes_there(cli, ssh_config):
    (remote := cli.folder / "remote").mkdir()
    (remote / "backend.py").write_text(
        "import os, numpy as np\nassert 'SSH_CONNECTION' in os.environ\n"
        "KERNELS = {'negative': lambda x: os.abort() if x.dtype == 'int8' and x.size == 231 else np.negative(x)}"
    )
    host = f"2*ssh=worker//ssh_config={ssh_config}//python={sys.executable}//chdir={remote}"
    process = cli("run", "--tx", host, "--place", "backend.py", "--op", "negative", "--level", "quick")
    assert process.returncode == 1, process.stderr
    assert {row["dtype"] for row in cli.results() if row["verdict"] == "crash"} == {"int8"}
    assert len({row["dtype"] for row in cli.results() if row["verdict"] == "pass"}) == 14

    for folder in (cli.folder, remote):
        shutil.copy(Path(__file__).parents[1] / "examples/test_hand_written.py", folder)
    assert cli("run", "test_hand_written.py", "--tx", host, "--place", "reference").returncode == 0
    assert {row["op"] for row in cli.results()} == {"less_equal", "tanh"}
