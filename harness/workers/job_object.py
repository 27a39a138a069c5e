"""Windows job objects. A job contains every descendant of its first process, also one whose parent has exited."""

import ctypes
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import wintypes

assert sys.platform == "win32"

# Constants from winnt.h.
_PROCESS_TERMINATE, _PROCESS_SET_QUOTA = 0x1, 0x100
_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000
_BASIC_ACCOUNTING_INFORMATION_CLASS, _EXTENDED_LIMIT_INFORMATION_CLASS = 1, 9

_EXIT_TIMEOUT_SECONDS, _POLL_INTERVAL_SECONDS = 5, 0.005


class _BasicAccountingInformation(ctypes.Structure):
    _fields_ = (
        ("Times", ctypes.c_int64 * 4),
        ("TotalPageFaultCount", wintypes.DWORD),
        ("TotalProcesses", wintypes.DWORD),
        ("ActiveProcesses", wintypes.DWORD),
        ("TotalTerminatedProcesses", wintypes.DWORD),
    )


class _ExtendedLimitInformation(ctypes.Structure):
    _fields_ = (
        ("TimeLimits", ctypes.c_int64 * 2),
        ("LimitFlags", wintypes.DWORD),
        ("WorkingSetLimits", ctypes.c_size_t * 2),
        ("ActiveProcessLimit", wintypes.DWORD),
        ("Affinity", ctypes.c_size_t),
        ("PriorityClass", wintypes.DWORD),
        ("SchedulingClass", wintypes.DWORD),
        ("IoCounters", ctypes.c_uint64 * 6),
        ("MemoryLimits", ctypes.c_size_t * 4),
    )


_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = _kernel32.OpenProcess.restype = wintypes.HANDLE


def _call_kernel32(function_name: str, *arguments: object) -> int:
    """Return the result of `function_name`. Raise `OSError` if it is zero or NULL."""
    result: int | None = getattr(_kernel32, function_name)(*arguments)
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def _open_handle(stack: ExitStack, function_name: str, *arguments: object) -> wintypes.HANDLE:
    handle = wintypes.HANDLE(_call_kernel32(function_name, *arguments))
    stack.callback(_kernel32.CloseHandle, handle)
    return handle


def _count_active_processes(job: wintypes.HANDLE) -> int:
    accounting = _BasicAccountingInformation()
    buffer = ctypes.byref(accounting), ctypes.sizeof(accounting)
    _call_kernel32("QueryInformationJobObject", job, _BASIC_ACCOUNTING_INFORMATION_CLASS, *buffer, None)
    return int(accounting.ActiveProcesses)


def _terminate_job(job: wintypes.HANDLE) -> None:
    """Terminate the processes in `job`, and wait until they have exited and so have released their files."""
    _call_kernel32("TerminateJobObject", job, 1)
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    while _count_active_processes(job) and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL_SECONDS)


@contextmanager
def assign_to_job(pid: int) -> Iterator[None]:
    """Assign the process `pid` to a new job, and terminate the job on exit.

    If this process is killed instead, Windows closes the job's only handle, which also terminates the job.
    """
    with ExitStack() as stack:
        job = _open_handle(stack, "CreateJobObjectW", None, None)
        limits = _ExtendedLimitInformation(LimitFlags=_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
        buffer = ctypes.byref(limits), ctypes.sizeof(limits)
        _call_kernel32("SetInformationJobObject", job, _EXTENDED_LIMIT_INFORMATION_CLASS, *buffer)
        process = _open_handle(stack, "OpenProcess", _PROCESS_SET_QUOTA | _PROCESS_TERMINATE, False, pid)
        _call_kernel32("AssignProcessToJobObject", job, process)
        stack.callback(_terminate_job, job)
        yield
