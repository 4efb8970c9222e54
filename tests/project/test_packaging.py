"""What `cmake --install` and `cpack` make of the build, used outside the checkout."""

import gzip
import os
import re
import shutil

import pexpect
import pytest

from support import MOERUN, ROOT, SAMPLE, run, run_ok

pytestmark = pytest.mark.slow

BUILD = MOERUN.parent
HAS_MPI = (BUILD / "moerun_mpi.so").exists()
FILES = [
    "bin/moerun",
    "share/man/man1/moerun.1.gz",
    "share/bash-completion/completions/moerun",
    "share/doc/moerun/copyright",
    "share/doc/moerun/docs/usage.md",
    "share/doc/moerun/examples/moerun.service",
]
JOB = ["--workers", 2, "-p", "And the LORD said", "-n", 20, "--seed", 1]


def tool(name, *args, **options):
    if not shutil.which(name):
        pytest.skip(f"needs {name}")
    return run_ok(*args, program=[name], **options).decode()


def assert_works(prefix, folder):
    assert [name for name in FILES if not (prefix / name).is_file()] == []
    shutil.copy(SAMPLE, folder)
    text = run_ok("sample.gguf", *JOB, program=[prefix / "bin/moerun"], cwd=folder, env={})
    assert len(text) > 20 and text == run_ok(SAMPLE, *JOB)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    stage = tmp_path_factory.mktemp("stage")
    tool("cmake", "--install", BUILD, "--prefix", "/opt/my tools", env=os.environ | {"DESTDIR": str(stage)})
    return stage / "opt/my tools"


def test_installed_program_generates(prefix, tmp_path):
    assert_works(prefix, tmp_path)


@pytest.mark.skipif(not HAS_MPI, reason="built without MPI")
def test_installed_program_finds_its_module(prefix):
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 2]
    assert "rank 1 on" in tool(*launcher, prefix / "bin/moerun", "plan", SAMPLE)


def test_debian_packages(tmp_path):
    tool("dpkg-shlibdeps", "--version")
    tool("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path, timeout=600)
    (package,) = tmp_path.glob("moerun_*.deb")
    version = tool("dpkg-deb", "-f", package, "Version").strip()
    assert run_ok("--version").decode() == f"moerun {version}\n"
    depends = tool("dpkg-deb", "-f", package, "Depends")
    assert all(name in depends for name in ("libc6", "libhwloc", "liburing", "libcurl")) and "mpi" not in depends
    assert not any(name in depends for name in ("cuda", "nvidia", "opencl", "ocl-icd"))
    tool("dpkg-deb", "-x", package, tmp_path / "root")
    assert_works(tmp_path / "root/usr", tmp_path)
    assert ", stripped" in tool("file", tmp_path / "root/usr/bin/moerun")
    if HAS_MPI:
        (module,) = tmp_path.glob("moerun-mpi_*.deb")
        assert "./usr/lib/moerun/moerun_mpi.so" in tool("dpkg-deb", "-c", module)
        depends = tool("dpkg-deb", "-f", module, "Depends")
        assert f"moerun (= {version})" in depends and "libopenmpi" in depends


def test_man_page_follows_the_tables(prefix):
    tables = run_ok("__manual")
    assert (ROOT / "packaging/commands.roff").read_bytes() == tables, "moerun __manual > packaging/commands.roff"
    assert tables in gzip.decompress((prefix / FILES[1]).read_bytes())


def test_man_page_renders(prefix):
    tool("groff", "--version")
    page = gzip.decompress((prefix / FILES[1]).read_bytes())
    result = run("-man", "-ww", "-Tutf8", "-P-cbou", program=["groff"], stdin=page)
    assert (result.returncode, result.stderr) == (0, b"")
    assert "-t, --threads N" in result.stdout.decode() and "@" not in result.stdout.decode()


def test_unit_starts_the_server_in_good_usage(prefix, tmp_path):
    command = re.search(r"^ExecStart=moerun (.*)", (prefix / FILES[-1]).read_text(), re.MULTILINE)[1]
    result = run(*command.replace("/srv/models", str(tmp_path)).split())
    assert result.returncode == 1 and b"model.gguf: cannot open" in result.stderr


@pytest.fixture(scope="module")
def complete(prefix, tmp_path_factory):
    """complete(line) is that line after Tab in bash."""
    folder = tmp_path_factory.mktemp("completion")
    (folder / "weights").mkdir()
    for name in ("my model.gguf", "my notes.txt", "weights/a.gguf", "words.txt"):
        (folder / name).touch()
    env = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "TERM": "dumb", "INPUTRC": "/dev/null", "HISTFILE": "/dev/null"}
    bash = pexpect.spawn("bash", ["--norc"], cwd=folder, env=env | {"PS1": "$ "}, encoding="utf-8", timeout=30)
    bash.delaybeforesend = None
    bash.sendline(f"source '{prefix / FILES[2]}'")
    bash.sendline("""bind -x '"\\C-t": printf "\\074%s\\076" "$READLINE_LINE"; READLINE_LINE='; echo $((6 * 7))""")
    bash.expect("42")

    def press_tab(line):
        bash.send(line + "\t\x14")
        bash.expect("<(.*)>")
        return bash.match[1]

    yield press_tab
    bash.close(force=True)


def test_completion(complete):
    for typed, added in (
        ("ser", "ve "),
        ("help ben", "ch "),
        ("my", r"\ model.gguf "),
        ("serve wei", "ghts/"),
        ("serve weights/", "a.gguf "),
        ("serve ser", ""),
        ("serve --po", "rt "),
        ("--po", ""),
        ("-t 2 bench --rep", "etitions "),
        ("--kv-type q", "8_0 "),
        ("--kv-type=q", "8_0 "),
        ("--io=pread --isa sc", "alar "),
        ("-f wo", "rds.txt "),
        (r"-f my\ n", "otes.txt "),
        ("--cache-dir w", "eights/"),
        ("-p wo", ""),
        ("-ngl wei", ""),
    ):
        assert complete(f"moerun {typed}") == f"moerun {typed}{added}"
