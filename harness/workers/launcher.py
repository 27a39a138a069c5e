"""Run a command in Linux namespaces: `launcher.py FEATURE,... [WRITABLE_DIRECTORY ...] -- [COMMAND ...]`.

The features are `files`, `processes` and `network`. If one cannot be set up, the command does not start. This script
runs ahead of each isolated worker, so it imports neither pathlib, signal nor socket, which are slow to load.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import os
import sys

assert sys.platform == "linux"

# Constants from the Linux UAPI headers. mount_setattr(2) needs Linux 5.12, and older C libraries do not wrap it.
_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWPID, _CLONE_NEWNET = 0x20000, 0x10000000, 0x20000000, 0x40000000
_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_BIND, _MS_REC, _MS_PRIVATE = 1, 2, 4, 8, 0x1000, 0x4000, 0x40000
_SYS_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY, _MOUNT_ATTR_NODEV = 442, -100, 0x8000, 1, 4
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_PR_SET_NO_NEW_PRIVS, _LINUX_CAPABILITY_VERSION_3 = 38, 0x20080522

_NAMESPACES = {"files": _CLONE_NEWNS, "processes": _CLONE_NEWNS | _CLONE_NEWPID, "network": _CLONE_NEWNET}
#: CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER. Root needs them for a project that another user owns, and none of them
#: overrides a read-only mount.
_RETAINED_CAPABILITIES = 0b1011
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
#: Programs write to these by their literal paths, whatever TMPDIR says.
_TEMPORARY_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")

_libc = ctypes.CDLL(None, use_errno=True)


def _call_libc(function_name: str, *arguments: object) -> None:
    converted = [os.fsencode(argument) if isinstance(argument, str) else argument for argument in arguments]
    if getattr(_libc, function_name)(*converted) < 0:
        raise OSError(ctypes.get_errno(), f"{function_name}{arguments}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, filesystem: str = "", flags: int = 0, options: str = "") -> None:
    _call_libc("mount", source, target, filesystem, ctypes.c_ulong(flags), options)


def _set_mount_attributes(path: str, *, added: int = 0, removed: int = 0, flags: int = 0) -> None:
    attributes = (ctypes.c_uint64 * 4)(added, removed)
    size = ctypes.c_size_t(ctypes.sizeof(attributes))
    _call_libc("syscall", _SYS_MOUNT_SETATTR, _AT_FDCWD, path, flags, attributes, size)


def _enter_namespaces(flags: int) -> None:
    user_id, group_id = os.geteuid(), os.getegid()
    # Root needs no user namespace, and inside one it could not read other users' files.
    if _libc.unshare(flags) == 0:
        return
    _call_libc("unshare", flags | _CLONE_NEWUSER)
    mappings = {"setgroups": "deny", "uid_map": f"{user_id} {user_id} 1", "gid_map": f"{group_id} {group_id} 1"}
    for name, text in mappings.items():
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())


def _enable_loopback() -> None:
    any_socket = _socket.socket()
    request = b"lo".ljust(16, b"\0") + bytes(ctypes.c_short(_IFF_UP)).ljust(24, b"\0")
    _call_libc("ioctl", any_socket.fileno(), ctypes.c_ulong(_SIOCSIFFLAGS), request)
    any_socket.close()


def _send_listener(descriptor: int, port: int) -> None:
    """Listen on loopback `port` and send that socket over `descriptor`, so that turncheck serves it from outside."""
    listener, channel = _socket.socket(), _socket.socket(fileno=descriptor)
    listener.bind(("127.0.0.1", port))
    listener.listen()
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, bytes(ctypes.c_int(listener.fileno())))])
    listener.close()
    channel.close()


def _mount_private_overlay(directory: str) -> None:
    """Mount a tmpfs-backed overlay on `directory`. If the overlay mount fails, `directory` remains read-only."""
    lower_descriptor = os.open(directory, os.O_PATH)
    _mount("tmpfs", directory, "tmpfs")
    os.mkdir(f"{directory}/upper")
    os.mkdir(f"{directory}/work")
    options = f"lowerdir=/proc/self/fd/{lower_descriptor},upperdir={directory}/upper,workdir={directory}/work"
    try:
        _mount("overlay", directory, "overlay", _MS_NODEV, options)
    except OSError:
        _call_libc("umount", directory)


def _protect_files(writable_directories: list[str]) -> None:
    """Make every mount read-only, except `writable_directories`."""
    working_directory = os.getcwd()
    descriptors = {directory: os.open(directory, os.O_PATH) for directory in writable_directories}
    with open("/proc/self/mountinfo", "rb") as file:
        mount_points = [os.fsdecode(line.split()[4]) for line in file]
    # A read-only mount does not stop a write to a device node, such as a disk that root owns.
    _set_mount_attributes("/", added=_MOUNT_ATTR_RDONLY | _MOUNT_ATTR_NODEV, flags=_AT_RECURSIVE)
    for device in filter(os.path.exists, _DEVICES):
        _mount(device, device, flags=_MS_BIND)
        _set_mount_attributes(device, removed=_MOUNT_ATTR_NODEV)
    if os.path.exists("/dev/pts/ptmx"):
        _mount("devpts", "/dev/pts", "devpts", options="newinstance,ptmxmode=0666")
        _mount("/dev/pts/ptmx", "/dev/ptmx", flags=_MS_BIND)
    for directory in filter(os.path.isdir, {*map(os.path.realpath, _TEMPORARY_DIRECTORIES)}):
        # An overlay would hide the mounts below it.
        if not any(mount_point.startswith(f"{directory}/") for mount_point in mount_points):
            _mount_private_overlay(directory)
    for directory, descriptor in descriptors.items():
        _mount(f"/proc/self/fd/{descriptor}", directory, flags=_MS_BIND)
        _set_mount_attributes(directory, removed=_MOUNT_ATTR_RDONLY)
    # The inherited working directory still refers to the read-only mount.
    os.chdir(working_directory)


def _drop_capabilities() -> None:
    header = (ctypes.c_uint32 * 2)(_LINUX_CAPABILITY_VERSION_3, 0)
    current = (ctypes.c_uint32 * 6)()
    _call_libc("capget", header, current)
    retained = current[1] & _RETAINED_CAPABILITIES
    _call_libc("capset", header, (ctypes.c_uint32 * 6)(retained, retained))
    # Without this flag, root regains every capability in execve(2).
    _call_libc("prctl", _PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _erase_command_line() -> None:
    """Overwrite this process's argument memory with `init`, so that `ps` lists the command only once."""
    with open("/proc/self/stat", "rb") as file:
        start, end = map(int, file.read().rpartition(b")")[2].split()[45:47])
    ctypes.memmove(start, b"init".ljust(end - start, b"\0"), end - start)


def _start_init() -> int:
    """Fork PID 1 of the new namespace, and return its PID in the parent namespace."""
    read_descriptor, write_descriptor = os.pipe()
    if init_id := os.fork():
        return init_id
    try:
        for descriptor in (0, 1, 2, write_descriptor):
            os.close(descriptor)
        _erase_command_line()
        # The kernel then reaps orphans.
        _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
        # The pipe closes when the launcher exits, even by SIGKILL.
        os.read(read_descriptor, 1)
    finally:
        os._exit(0)


def _fork_into_pid_namespace() -> None:
    """Fork, and return only in the child, which is PID 2 of the namespace. The parent exits with the child's status.

    PID 2 has default signal handling, unlike PID 1. SIGTERM to the parent kills every process in the namespace.
    """
    init_id = _start_init()
    if not (command_id := os.fork()):
        _mount("proc", "/proc", "proc", _MS_RDONLY | _MS_NOSUID | _MS_NODEV | _MS_NOEXEC)
        return
    _signal.signal(_signal.SIGTERM, lambda *_: os.kill(init_id, _signal.SIGKILL))
    status = os.waitstatus_to_exitcode(os.waitpid(command_id, 0)[1])
    _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)
    os.kill(init_id, _signal.SIGKILL)
    os.waitpid(init_id, 0)
    if status < 0:
        os.kill(os.getpid(), -status)
    os._exit(status)


def main() -> None:
    separator_index = sys.argv.index("--")
    features, command = sys.argv[1].split(","), sys.argv[separator_index + 1 :]
    # Python changes these dispositions at startup, and execve(2) would pass the ignored ones on.
    for signal_number in (_signal.SIGINT, _signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(signal_number, _signal.SIG_DFL)
    flags = 0
    for feature in features:
        flags |= _NAMESPACES[feature]
    _enter_namespaces(flags)
    if flags & _CLONE_NEWNS:
        # Otherwise the mounts below would propagate to the rest of the system.
        _mount("", "/", flags=_MS_REC | _MS_PRIVATE)
    if "network" in features:
        _enable_loopback()
        if listener_address := os.environ.pop("TURNCHECK_LISTENER", None):
            _send_listener(*map(int, listener_address.split(":")))
    if "files" in features:
        _protect_files(sys.argv[2:separator_index])
    if "processes" in features:
        _fork_into_pid_namespace()
    _drop_capabilities()
    if command:
        os.execv(command[0], command)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"cannot isolate the process: {error}")
