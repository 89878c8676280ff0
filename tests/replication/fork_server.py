"""Starts commands as forks of a process that has imported avgrl's dependencies, but not avgrl.

The tests start hundreds of Snakemake runs and jobs, and those imports take most of each one's time.
`python fork_server.py DIRECTORY` writes the commands `python`, `snakemake` and `avgrl` there,
prints a line, and serves them until its standard input closes. POSIX only.
"""

import json
import os
import socket
import sys
lazy import gc
lazy import io
lazy import runpy
lazy import select
lazy import signal
lazy import threading
lazy import traceback
lazy from contextlib import suppress
lazy from importlib import import_module
lazy from pathlib import Path

PRELOADED_MODULES = """
    compileall filelock jinja2 matplotlib.style multiprocessing.spawn pandas pydantic.fields
    pydantic.main pypdfium2 scipy.optimize scipy.sparse.csgraph scipy.special smart_open tabulate
    snakemake.cli snakemake.executors.dryrun snakemake.executors.local snakemake.persistence.file
    tqdm
""".split()  # noqa: SIM905
COMMAND_ARGUMENTS = {
    "python": [],
    "snakemake": ["-m", "snakemake"],
    "avgrl": ["-c", "from avgrl.cli import main; main()"],
}
CLIENT_SCRIPT = """#!{python} -IS
import sys
sys.path.append({directory!r})
from fork_server import send_request
send_request({address!r}, {arguments!r} + sys.argv[1:])
"""


def send_request(address, arguments):
    """Run `python *arguments` on the server at `address`, and exit with its status."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b" "], [0, 1, 2])
        request = arguments, os.getcwd(), dict(os.environ)  # noqa: PTH109
        connection.sendall(json.dumps(request).encode() + b"\n")
        sys.exit(int(connection.makefile().read() or 1))


def run_arguments(option, source, *arguments):
    """Run the module or the code `source`, as `option` is -m or -c, and return its exit status."""
    sys.argv = [option, *arguments]
    try:
        if option == "-m":
            runpy.run_module(source, run_name="__main__", alter_sys=True)
        else:
            exec(source, {})
    except SystemExit as error:
        if isinstance(error.code, str):
            print(error.code, file=sys.stderr)
        return int(bool(error.code))
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def handle_request(connection):
    """Take over the client's streams, directory and environment, run its command, and exit."""
    for target, descriptor in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(descriptor, target)
        os.close(descriptor)
    arguments, directory, environment = json.loads(connection.makefile().readline())
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[0] = environment["PYTHONPATH"]
    os.setpgid(0, 0)

    def kill_with_client():
        with suppress(ConnectionError):
            connection.recv(1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=kill_with_client, daemon=True).start()
    connection.sendall(b"%d" % run_arguments(*arguments))


def preload_dependencies():
    for name in PRELOADED_MODULES:
        import_module(name)
    import_module("snakemake.cli").parse_args([])  # loads the plugins
    import_module("numba").njit(lambda: 0)()  # fills the typing registries
    figure = import_module("matplotlib.figure").Figure()
    figure.text(0, 0, "$T$")  # builds the grammar of formulas
    figure.savefig(io.BytesIO())
    with import_module("matplotlib").rc_context({"pdf.fonttype": 42}):  # imports fontTools
        figure.savefig(io.BytesIO(), format="pdf")
    gc.set_threshold(200_000)
    gc.freeze()  # a collection in a fork would copy every page


def reap_children(options=0):
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def serve_requests(directory):
    address = str(directory / "socket")
    for name, arguments in COMMAND_ARGUMENTS.items():
        values = {"python": sys.executable, "directory": str(Path(__file__).parent)}
        script = CLIENT_SCRIPT.format(address=address, arguments=arguments, **values)
        (directory / name).write_text(script)
        (directory / name).chmod(0o700)
    preload_dependencies()
    sys.executable = str(directory / "python")  # the workflow puts its directory on the jobs' PATH
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready")
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as connection:
                if os.fork() == 0:
                    try:
                        handle_request(connection)
                    finally:
                        os._exit(0)
            reap_children(os.WNOHANG)
    reap_children()


if __name__ == "__main__":
    serve_requests(Path(sys.argv[1]))
