"""A checkout contains the commit's code and the user's dependencies, and does not modify the user's files."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from turncheck import TurncheckError
from turncheck.harness.gate.building import run_build
from turncheck.harness.gate.checkout import build_missing_revision_error, open_checkout, resolve_commit
from turncheck.oracles.hosts.install import ensure_bun

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs symbolic links or a POSIX shell")


def run_command(*command, cwd=".", **variables):
    completed = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, encoding="utf-8")
    assert completed.returncode == 0, completed.stderr
    return completed.stdout.strip()


def run_git(*arguments, cwd="repo"):
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
    return run_command("git", *settings, *arguments, cwd=cwd)


def commit_all(cwd="repo"):
    run_git("add", "--all", cwd=cwd)
    run_git("commit", "--allow-empty", "-m", "change", cwd=cwd)
    return run_git("rev-parse", "HEAD", cwd=cwd)


def create_symlink(name, target):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).symlink_to(os.path.relpath(target, Path(name).parent))


def snapshot_directory(directory):
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in directory.rglob("*")}


@pytest.fixture
def repo(write_file):
    write_file("repo/.gitignore", "node_modules\ndist\n.venv\n")
    write_file("repo/src/file", "old")
    run_git("init", "-b", "main")
    commit_all()
    return Path("repo").resolve()


def test_a_valid_revision_resolves_to_a_commit(repo):
    run_git("tag", "-a", "v1", "-m", "v1")
    assert {resolve_commit(name, repo / "src") for name in ("HEAD", "main", "v1", ":/change")} == {
        run_git("rev-parse", "HEAD")
    }


@pytest.mark.parametrize("revision", ["nope", "", "--all", "--git-dir", "^HEAD", "HEAD:src", "HEAD..HEAD", "a" * 40])
def test_an_invalid_revision_resolves_to_none(repo, revision):
    assert resolve_commit(revision, repo) is None
    assert "no such commit" in build_missing_revision_error(revision, repo).cause


def test_a_missing_repository_or_git_executable_is_reported(repo, monkeypatch):
    assert resolve_commit("HEAD", Path()) is None
    assert "not in a git repository" in build_missing_revision_error("HEAD", Path()).cause
    monkeypatch.setenv("PATH", "")
    assert resolve_commit("HEAD", repo) is None
    assert "git is not installed" in build_missing_revision_error("HEAD", repo).cause


@pytest.mark.parametrize("revision", ["HEAD~1", "origin/old", "old", None])
def test_the_hint_for_a_shallow_clone_fetches_the_revision(repo, revision):
    run_git("branch", "old")
    old = run_git("rev-parse", "HEAD")
    commit_all()
    run_git("clone", "--depth=1", repo.as_uri(), "clone", cwd=".")
    assert resolve_commit(revision or old, Path("clone")) is None
    error = build_missing_revision_error(revision or old, Path("clone"))
    assert "shallow clone" in error.cause and "fetch-depth: 0" in error.hint
    run_command(*error.hint.split("`")[1].split(), cwd="clone")
    assert resolve_commit(revision or old, Path("clone")) == old


def test_a_checkout_modifies_no_user_file_even_in_a_git_hook(repo, write_file, monkeypatch):
    write_file("repo/src/file", "new")
    write_file("repo/dist/built", "new")
    write_file("repo/node_modules/dep/index.js", "")
    write_file("repo/node_modules/.cache/entry", "")
    run_git("config", "core.splitIndex", "true")
    run_git("add", "--all")
    for hook in ("post-checkout", "post-index-change"):
        write_file(f"repo/.git/hooks/{hook}", f"#!/bin/sh\ntouch '{repo}/hook-ran'").chmod(0o755)
    monkeypatch.setenv("GIT_DIR", ".git")
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
    before = snapshot_directory(repo)
    with open_checkout(resolve_commit("HEAD", repo / "src"), repo) as checkout:
        assert (checkout.root / "src/file").read_bytes() == b"old"
        assert sorted(path.name for path in checkout.root.iterdir()) == [".gitignore", "node_modules", "src"]
        assert [path.name for path in (checkout.root / "node_modules").iterdir()] == ["dep"]
        (checkout.root / "node_modules").chmod(0o500)
    assert (checkout.root.exists(), snapshot_directory(repo)) == (False, before)


def test_a_sparse_linked_worktree_gives_every_file_and_a_new_root_is_empty(repo, write_file):
    run_git("worktree", "add", "../linked")
    run_git("sparse-checkout", "set", "new", cwd="linked")
    write_file("linked/new/file", "")
    with open_checkout("HEAD", Path("linked/new")) as checkout:
        assert ([*checkout.root.iterdir()], (checkout.root.parent / "src/file").read_bytes()) == ([], b"old")


def test_a_submodule_is_at_the_commit_that_the_base_pins(repo, write_file):
    run_git("clone", "repo", "library", cwd=".")
    run_git("submodule", "add", "../library", "vendor")
    base = commit_all()
    write_file("repo/vendor/src/file", "new")
    commit_all("repo/vendor")
    with open_checkout(base, repo) as checkout:
        assert (checkout.root / "vendor/src/file").read_bytes() == b"old"
    run_git("update-index", "--cacheinfo", f"160000,{'a' * 40},vendor")
    run_git("commit", "-m", "pin")
    with pytest.raises(TurncheckError, match="submodule vendor lacks"), open_checkout("HEAD", repo):
        pass


@pytest.fixture
def workspace(repo, write_file):
    write_file("repo/packages/lib/package.json", {"name": "@scope/lib", "version": "1.0.0"})
    write_file("repo/packages/lib/index.js", "export default 'old'")
    write_file("repo/packages/app/main.js", "import value from '@scope/lib'; console.log(value)")
    return repo


def run_app_at_base_and_head(repo, write_file):
    """Modify the library in `repo`, and return the app's output at the base commit and in the working tree."""
    base = commit_all()
    write_file("repo/packages/lib/index.js", "export default 'new'")
    before = snapshot_directory(repo)
    with open_checkout(base, repo / "packages/app") as checkout:
        printed = run_command(ensure_bun(), "--no-install", "main.js", cwd=checkout.root)
    assert snapshot_directory(repo) == before
    return printed, run_command(ensure_bun(), "--no-install", "main.js", cwd=repo / "packages/app")


@pytest.mark.parametrize("linker", ["hoisted", "isolated"])
def test_a_bun_workspace_resolves_to_the_checkout(workspace, write_file, linker):
    write_file("repo/package.json", {"name": "top", "workspaces": ["packages/*"]})
    write_file("repo/packages/app/package.json", {"name": "app", "dependencies": {"@scope/lib": "workspace:*"}})
    run_command(ensure_bun(), "install", "--linker", linker, cwd=workspace)
    assert run_app_at_base_and_head(workspace, write_file) == ("old", "new")


@posix_only
@pytest.mark.parametrize("modules", ["repo/node_modules", "repo/packages/app/node_modules", "node_modules"])
@pytest.mark.parametrize("store", ["", ".pnpm/wrapper@1/node_modules"])
def test_a_dependency_imports_the_workspace_from_the_checkout(workspace, write_file, modules, store):
    package_directory = Path(modules, store)
    write_file(package_directory / "wrapper/package.json", {"name": "wrapper", "peerDependencies": {"@scope/lib": "*"}})
    write_file(
        package_directory / "wrapper/index.js",
        "import a from '@scope/lib'; import b from 'plain'; export default a + b",
    )
    write_file(package_directory / "plain/index.js", "export default '!'")
    create_symlink(package_directory / "@scope/lib", "repo/packages/lib")
    if store:
        create_symlink(f"{modules}/wrapper", package_directory / "wrapper")
    write_file("repo/packages/app/main.js", "import value from 'wrapper'; console.log(value)")
    assert run_app_at_base_and_head(workspace, write_file) == ("old!", "new!")


def test_an_installed_copy_of_a_directory_is_not_shared(workspace, write_file):
    write_file("repo/packages/app/package.json", {"dependencies": {"@scope/lib": "file:../lib"}})
    shutil.copytree("repo/packages/lib", "repo/node_modules/@scope/lib")
    write_file("repo/node_modules/@scope/lib/index.js", "export default 'new'")
    assert run_app_at_base_and_head(workspace, write_file) == ("old", "new")


@posix_only
def test_a_workspace_that_has_moved_is_found_by_name(workspace):
    base = commit_all()
    run_git("mv", "packages/lib", "packages/core")
    create_symlink("repo/node_modules/@scope/lib", "repo/packages/core")
    with open_checkout(base, workspace) as checkout:
        assert (checkout.root / "node_modules/@scope/lib").resolve() == checkout.root / "packages/lib"


@posix_only
def test_only_paths_to_the_projects_code_are_moved(repo, write_file):
    write_file("repo/.venv/pyvenv.cfg", "")
    create_symlink("alias", "repo")
    (repo / "absolute").symlink_to(repo / "src")
    with open_checkout(commit_all(), Path("alias")) as checkout:
        for text in ("{}", "{}/a.ts:f", "exec:node '{}/a b.js' --dir={}/src", "cd {} && cc -I{}/src"):
            for root in (repo, Path("alias").absolute()):
                assert checkout.relocate_paths(text.format(root, root)) == text.format(checkout.root, checkout.root)
        for text in (f"{repo}2/a.ts", f"/other{repo}/a.ts", f"{repo}/../a.ts", f"{repo}/.venv/bin/python", "a.ts"):
            assert checkout.relocate_paths(text) == text
        assert (checkout.root / ".venv").resolve() == repo / ".venv"
        assert (checkout.root / "absolute").resolve() == checkout.root / "src"


@pytest.mark.parametrize("import_method", ["sys.path", "PYTHONPATH", "pth", "finder", "renamed", "copy"])
def test_python_imports_the_checkouts_code(repo, write_file, monkeypatch, import_method):
    site, package = (
        repo / ".venv/lib/python3/site-packages",
        repo / "src" / ("code" if import_method == "renamed" else "plug"),
    )
    write_file("repo/.venv/pyvenv.cfg", "")
    write_file(package / "__init__.py", "value = 'old'")
    base = commit_all()
    write_file(package / "__init__.py", "value = 'new'")
    write_file(package / "added.py", "")
    monkeypatch.syspath_prepend(site)
    if import_method == "sys.path":
        monkeypatch.syspath_prepend(package.parent)
    elif import_method == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(package.parent))
    elif import_method == "pth":
        write_file(site / "plug.pth", f"{package.parent}\n")
    elif import_method == "copy":
        write_file(site / "plug-1.dist-info/direct_url.json", {"url": repo.as_uri(), "dir_info": {}})
    else:
        write_file(site / "__editable___plug_1_finder.py", f"MAPPING: dict[str, str] = { {'plug': str(package)} }\n")
    with open_checkout(base, repo) as checkout:
        path = os.pathsep.join([*checkout.import_paths, str(package.parent)])
        assert run_command(sys.executable, "-c", "import plug; print(plug.value)", PYTHONPATH=path) == "old"
        assert len(checkout.import_paths) == 1
        assert [checkout.is_module_missing(name) for name in ("plug", "plug.added", "json")] == [False, True, False]


def test_a_build_runs_in_its_directory_with_empty_stdin(repo):
    run_build("""python -c "import sys; open('built', 'w').write(repr(sys.stdin.read()))" """, repo)
    assert (repo / "built").read_bytes() == b"''"


def test_a_failed_build_quotes_the_end_of_its_output(repo):
    with pytest.raises(TurncheckError, match=r"status 3\n4980\n[\d\n]*4999\nhint: "):
        run_build('python -c "[print(n) for n in range(5000)]; exit(3)"', repo)
    with pytest.raises(TurncheckError, match="cannot start the build"):
        run_build("echo", repo / "missing")
