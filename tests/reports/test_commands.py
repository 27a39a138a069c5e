"""A printed replay command reaches turncheck with the same arguments from every shell."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turncheck.reports.commands import decode_argument, format_replay_command

ARGUMENTS = [
    ".turncheck/proxy-9bddf3/missing-result-0dce9a.json",
    "http://127.0.0.1:{port}/v1?a=1&b=2",
    "--start",
    "python proxy.py {port} {upstream}",
    r"src\new\plugin.ts:project",
    r"C:\Program Files (x86)\a.py:f",
    "\\\\server\\share\\a b\\",
    "C:/Users/a/b.json",
    "/tmp/a.json",
    "exec:./candidate",
    "--leave-alone=-a.b",
    'exec:"my python" -c "print(\'a\')"',
    "proxy --state $TURNCHECK_STATE %PATH% !! `id` $(id)",
    "qp:=41",
    "trailing space $ ",
    "two\nlines\r\n\tand a tab",
    "“typographic” ‘quotes’",
    "–dash naïve 日本語",
    *(
        "",
        "-",
        "--",
        "--%",
        "-a.b",
        "@a",
        "=a",
        "~",
        "*",
        "[a]",
        "#a",
        "a,b",
        "a;b",
        "1e3",
        "0x10",
        "1.0",
        "007",
        "1kb",
    ),
    *("it's", "a^b", "a|b", "a>b", "(a)", "a  b", "omp@19.9.4"),
]
#: Maps each shell to the name of a script, and the options that run it.
SHELLS = {
    "sh": ("script.sh", []),
    "bash": ("script.sh", ["-o", "history", "-H"]),
    "zsh": ("script.sh", []),
    "pwsh": ("script.ps1", ["-NoProfile", "-ExecutionPolicy", "Bypass", "-File"]),
    "powershell": ("script.ps1", ["-NoProfile", "-ExecutionPolicy", "Bypass", "-File"]),
    "cmd": ("script.cmd", ["/d", "/q", "/v:on", "/c"]),
}
SYSTEM_SHELL = "cmd" if os.name == "nt" else "sh"


def run_in_shell(shell, command, preamble=""):
    """Return the decoded arguments that a program receives if `shell` runs the replay `command`."""
    if not (executable := shutil.which(shell)):
        (pytest.fail if shell == SYSTEM_SHELL else pytest.skip)(f"{shell} is not on PATH")
    script_name, options = SHELLS[shell]
    Path("replay").write_text("import json, sys; json.dump(sys.argv[1:], open('argv.json', 'w'))", encoding="utf-8")
    # Windows PowerShell reads a script as UTF-8 only if it has a byte order mark.
    encoding = "utf-8-sig" if script_name.endswith(".ps1") else "utf-8"
    script = f"{preamble}{Path(sys.executable).stem} {command.removeprefix('turncheck ')}\n"
    Path(script_name).write_text(script, encoding=encoding, newline=None if shell == "cmd" else "\n")
    environment = {**os.environ, "POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    subprocess.run([executable, *options, script_name], env=environment, check=True)
    return [*map(decode_argument, json.loads(Path("argv.json").read_bytes()))]


@pytest.mark.parametrize("shell", SHELLS if os.name == "nt" else ["sh", "bash", "zsh", "pwsh"])
@pytest.mark.nightly_for("zsh", "pwsh")
def test_each_shell_passes_the_same_arguments(shell):
    # cmd reads a script in the console's code page, unlike a pasted line.
    arguments = [argument for argument in ARGUMENTS if shell != "cmd" or argument.isascii()]
    assert run_in_shell(shell, format_replay_command(arguments)) == arguments


@pytest.mark.nightly
def test_powershell_passes_the_same_arguments_in_the_mode_of_version_5():
    preamble = "$PSNativeCommandArgumentPassing = 'Legacy'\n"
    assert run_in_shell("pwsh", format_replay_command(ARGUMENTS), preamble) == ARGUMENTS


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("src/project.ts:project", "src/project.ts:project"),
        (r"src\project.ts", r'"src\project.ts"'),
        ("http://127.0.0.1:{port}", '"http://127.0.0.1:{port}"'),
        ("proxy --state $TURNCHECK_STATE", '"qp:proxy --state =24TURNCHECK_STATE"'),
    ],
)
def test_an_argument_gets_the_most_readable_portable_form(argument, expected):
    assert format_replay_command([argument]) == f"turncheck replay {expected}"


@given(st.text(st.characters() | st.sampled_from('=\\$" \n_\udc80')))
def test_any_argument_is_decoded_to_itself(argument):
    word = format_replay_command([argument]).removeprefix("turncheck replay ")
    assert decode_argument(word.removeprefix('"').removesuffix('"')) == argument


def test_a_command_with_an_encoded_argument_replays(run_cli, write_file, examples_directory):
    write_file("$5 100%.py", (examples_directory / "projection" / "project.py").read_bytes())
    (finding,) = run_cli("check", "$5 100%.py:faulty", "--cases", 200, "--json", "-").json["findings"]
    assert finding["replay"].endswith('.json "qp:=245 100=25.py:faulty"')
    assert subprocess.run(finding["replay"], shell=True, capture_output=True).returncode == 1


def test_a_malformed_encoded_argument_is_an_error(run_cli):
    result = run_cli("replay", "qp:=FF")
    assert (result.status, "qp:=FF is not quoted-printable UTF-8" in result.err) == (2, True)
