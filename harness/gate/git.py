"""Read-only access to a git repository."""

import os
import shutil
import subprocess
from pathlib import Path

from turncheck.harness.workers.watchdog import create_scratch_directory
from turncheck.strategies.errors import TurncheckError

#: Git sets these variables for hooks. They would redirect every git command to the hook's repository and index.
_REPOSITORY_VARIABLES = {
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
}
_CONFIG_OVERRIDES = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.longpaths=true",
    "core.sparseCheckout=false",
    # A split index writes its shared file to .git, regardless of GIT_INDEX_FILE.
    "core.splitIndex=false",
    "index.sparse=false",
    "submodule.recurse=false",
)
_SUBMODULE_MODE = "160000"


def build_clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def _run_git(directory: Path, *arguments: str, **variables: str) -> str:
    try:
        process = subprocess.run(
            ["git", *(argument for setting in _CONFIG_OVERRIDES for argument in ("-c", setting)), *arguments],
            cwd=directory,
            env=build_clean_environment() | {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"} | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except (OSError, ValueError) as error:
        raise TurncheckError(
            f"cannot run git in {directory}: {error}", "check that git and the directory exist"
        ) from None
    if process.returncode:
        raise TurncheckError(
            f"git {arguments[0]} failed: {process.stderr.decode(errors='replace').strip()[-1000:]}",
            f"check that git can read the repository at {directory}",
        )
    return os.fsdecode(process.stdout).removesuffix("\n")


def find_repository_root(root: Path) -> Path:
    return Path(_run_git(root, "rev-parse", "--show-toplevel")).resolve()


def is_ignored(path: Path) -> bool:
    """Return True if git ignores `path`. Return False if there is no repository or git is not installed."""
    try:
        return bool(_run_git(path.parent, "check-ignore", "--", path.name))
    except TurncheckError:
        return False


def resolve_commit(revision: str, root: Path) -> str | None:
    """Return the commit hash of `revision`, or None if the revision, the repository or git is missing."""
    if revision.startswith(("-", "^")):
        return None
    try:
        # Resolve in two steps, because a revision such as `:/message` would parse the suffix as part of its pattern.
        object_id = _run_git(root, "rev-parse", "--verify", "--quiet", revision)
        return _run_git(root, "rev-parse", "--verify", "--quiet", f"{object_id}^{{commit}}")
    except TurncheckError:
        return None


def build_missing_revision_error(revision: str, root: Path) -> TurncheckError:
    """Return an error that explains why `resolve_commit` returned None for `revision`."""
    prefix = f"cannot find the revision {revision!r}"
    if not shutil.which("git"):
        return TurncheckError(f"{prefix}: git is not installed", "install git, or pass --against another candidate")
    try:
        is_shallow = _run_git(root, "rev-parse", "--is-shallow-repository") == "true"
    except TurncheckError as error:
        if "not a git repository" not in error.cause:
            return TurncheckError(f"{prefix}: {error.cause}", error.hint)
        return TurncheckError(
            f"{prefix}: {root.absolute()} is not in a git repository",
            "pass --against another candidate, or use a baseline",
        )
    if not is_shallow or revision.startswith("-"):
        return TurncheckError(f"{prefix}: no such commit, branch or tag exists", "check its spelling, or run git fetch")
    if "~" in revision or "^" in revision:
        fetch_command = "git fetch --unshallow"
    elif revision.startswith("origin/"):
        fetch_command = f"git fetch --depth=1 origin {revision.removeprefix('origin/')}:refs/remotes/{revision}"
    elif len(revision) in (40, 64) and set(revision) <= set("0123456789abcdef"):
        fetch_command = f"git fetch --depth=1 origin {revision}"
    else:
        # Without a destination in the refspec, git fetches the commit but creates no ref.
        fetch_command = f"git fetch --depth=1 origin {revision}:{revision}"
    return TurncheckError(
        f"{prefix}: this is a shallow clone", f"run `{fetch_command}`, or give actions/checkout `fetch-depth: 0`"
    )


def export_commit(commit: str, repository: Path, directory: Path) -> None:
    """Write the files of `commit` to `directory`, including those of initialized submodules."""
    directory.mkdir(parents=True, exist_ok=True)
    with create_scratch_directory() as temp_directory:
        variables = {
            "GIT_DIR": _run_git(repository, "rev-parse", "--absolute-git-dir"),
            "GIT_WORK_TREE": str(directory),
            "GIT_INDEX_FILE": str(temp_directory / "index"),
        }
        _run_git(directory, "read-tree", commit, **variables)
        _run_git(directory, "checkout-index", "--all", "--force", **variables)
        entries = _run_git(directory, "ls-files", "--stage", "-z", **variables).split("\0")
    for entry in entries:
        details, _, name = entry.partition("\t")
        if details.startswith(_SUBMODULE_MODE) and (repository / name / ".git").exists():
            submodule_commit = details.split()[1]
            if not resolve_commit(submodule_commit, repository / name):
                raise TurncheckError(
                    f"the submodule {name} lacks the commit {submodule_commit[:12]}, which the base uses",
                    f"run `git -C {repository / name} fetch origin {submodule_commit}`",
                )
            export_commit(submodule_commit, repository / name, directory / name)
