// What Bun and Rust extension modules need of Windows 10, and Wine 8 lacks.
//
// They import ProcessPrng from this DLL. When it is loaded, it also replaces some of the executable's other imports.
#include <string.h>
#include <windows.h>
#include <ntsecapi.h>
#include <winternl.h>

#define FILE_DISPOSITION_INFORMATION_EX_CLASS 64
#define FILE_DISPOSITION_DELETE_FLAG 1

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *buffer, SIZE_T size) { return RtlGenRandom(buffer, (ULONG)size); }

// The content of discarded pages is undefined, so keeping it is valid.
static DWORD WINAPI discard_virtual_memory(void *address, SIZE_T size) { return ERROR_SUCCESS; }

// Deletes a file as Windows does on a file system without POSIX semantics.
static NTSTATUS NTAPI set_file_information(
    HANDLE file, IO_STATUS_BLOCK *status, void *information, ULONG size, FILE_INFORMATION_CLASS class
) {
    if (class != FILE_DISPOSITION_INFORMATION_EX_CLASS) return NtSetInformationFile(file, status, information, size, class);
    BOOLEAN deletes = *(ULONG *)information & FILE_DISPOSITION_DELETE_FLAG;
    return NtSetInformationFile(file, status, &deletes, sizeof deletes, FileDispositionInformation);
}

NTSTATUS NTAPI RtlDosPathNameToNtPathName_U_WithStatus(const WCHAR *, UNICODE_STRING *, WCHAR **, void *);

struct relative_name {
    UNICODE_STRING name;
    HANDLE directory;
    void *reference;
};

// Wine leaves `relative` uninitialized. An empty one makes the caller use `nt_path`, which is absolute.
static NTSTATUS NTAPI convert_to_nt_path(
    const WCHAR *path, UNICODE_STRING *nt_path, WCHAR **file_part, struct relative_name *relative
) {
    if (relative) memset(relative, 0, sizeof *relative);
    return RtlDosPathNameToNtPathName_U_WithStatus(path, nt_path, file_part, NULL);
}

static const struct {
    const char *name;
    void *function;
} REPLACEMENTS[] = {
    {"DiscardVirtualMemory", discard_virtual_memory},
    {"NtSetInformationFile", set_file_information},
    {"RtlDosPathNameToRelativeNtPathName_U_WithStatus", convert_to_nt_path},
};

static void replace_import(const char *name, IMAGE_THUNK_DATA *slot) {
    for (size_t index = 0; index < ARRAYSIZE(REPLACEMENTS); index++) {
        if (strcmp(name, REPLACEMENTS[index].name)) continue;
        DWORD protection;
        VirtualProtect(slot, sizeof *slot, PAGE_READWRITE, &protection);
        slot->u1.Function = (ULONG_PTR)REPLACEMENTS[index].function;
        VirtualProtect(slot, sizeof *slot, protection, &protection);
    }
}

BOOL WINAPI DllMain(HINSTANCE instance, DWORD reason, void *reserved) {
    if (reason != DLL_PROCESS_ATTACH) return TRUE;
    char *base = (char *)GetModuleHandleW(NULL);
    IMAGE_NT_HEADERS *headers = (void *)(base + ((IMAGE_DOS_HEADER *)base)->e_lfanew);
    DWORD imports_offset = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
    for (IMAGE_IMPORT_DESCRIPTOR *library = (void *)(base + imports_offset); library->Name; library++) {
        IMAGE_THUNK_DATA *slot = (void *)(base + library->FirstThunk);
        for (IMAGE_THUNK_DATA *entry = (void *)(base + library->OriginalFirstThunk); entry->u1.Ordinal; entry++, slot++) {
            if (IMAGE_SNAP_BY_ORDINAL(entry->u1.Ordinal)) continue;
            replace_import(((IMAGE_IMPORT_BY_NAME *)(base + entry->u1.AddressOfData))->Name, slot);
        }
    }
    return TRUE;
}
