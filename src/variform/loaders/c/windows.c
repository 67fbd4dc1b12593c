/* Windows. */

#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>

typedef SRWLOCK os_lock;
typedef CONDITION_VARIABLE os_condition;
typedef HANDLE os_thread;
#define SERVE "serve_windows"

/* Generated code has another calling convention, so it is entered through a thunk of its own. */
static word os_call(word enter, word function, word a, word b, word c) {
    return POINTER(word (*)(word, word, word, word, word, word), enter)(function, a, b, c, 0, 0);
}

static void os_services(service_table *table) {
    LARGE_INTEGER rate;
    QueryPerformanceFrequency(&rate);
    table->convention = 1;
    table->lock = WORD(AcquireSRWLockExclusive);
    table->unlock = WORD(ReleaseSRWLockExclusive);
    table->wait = WORD(SleepConditionVariableSRW);
    table->wake = WORD(WakeAllConditionVariable);
    table->give_way = WORD(SwitchToThread);
    table->clock = WORD(QueryPerformanceCounter);
    table->clock_rate = rate.QuadPart;
}

static int cannot_read(const char *path) {
    DWORD cause = GetLastError();
    if (cause == ERROR_FILE_NOT_FOUND || cause == ERROR_PATH_NOT_FOUND)
        return fail(VF_LOAD_ERROR, "%s: can't read the file: No such file or directory", path);
    if (cause == ERROR_ACCESS_DENIED)
        return fail(VF_LOAD_ERROR, "%s: can't read the file: Permission denied", path);
    return fail(VF_LOAD_ERROR, "%s: can't read the file: Windows error %lu", path, cause);
}

static int os_map_file(const char *path, span *file) {
    int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, NULL, 0), status = 0;
    DWORD sharing = FILE_SHARE_READ | FILE_SHARE_DELETE;
    HANDLE handle, mapping = NULL;
    LARGE_INTEGER size;
    wchar_t *wide;
    if (!length)
        return fail(VF_LOAD_ERROR, "the module's path is not UTF-8");
    if (!(wide = (wchar_t *)calloc((size_t)length, sizeof *wide)))
        return out_of_memory();
    MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, length);
    handle = CreateFileW(wide, GENERIC_READ, sharing, NULL, OPEN_EXISTING, 0, NULL);
    if (handle == INVALID_HANDLE_VALUE || !GetFileSizeEx(handle, &size))
        status = cannot_read(path);
    else if (size.QuadPart > 0) {
        if ((mapping = CreateFileMappingW(handle, NULL, PAGE_READONLY, 0, 0, NULL)) != NULL)
            file->start = (const unsigned char *)MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0);
        file->size = (size_t)size.QuadPart;
        status = file->start ? 0 : cannot_read(path);
    }
    if (mapping)
        CloseHandle(mapping);
    if (handle != INVALID_HANDLE_VALUE)
        CloseHandle(handle);
    free(wide);
    return status;
}

static void os_unmap_file(span file) { UnmapViewOfFile(file.start); }

/* The heap gives large blocks back by itself. */
static void os_discard(void *start, size_t size) {
    (void)start;
    (void)size;
}

static void *os_map_pages(size_t size) {
    return VirtualAlloc(NULL, size, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE);
}

static void os_unmap_pages(span pages) {
    VirtualFree(POINTER(void *, pages.start), 0, MEM_RELEASE);
}

static int os_make_executable(void *start, size_t size) {
    DWORD old;
    return VirtualProtect(start, size, PAGE_EXECUTE_READ, &old) &&
           FlushInstructionCache(GetCurrentProcess(), start, size);
}

static void os_prepare_lock(os_lock *lock) { InitializeSRWLock(lock); }
static void os_prepare_condition(os_condition *condition) {
    InitializeConditionVariable(condition);
}
static void os_acquire(os_lock *lock) { AcquireSRWLockExclusive(lock); }
static void os_release(os_lock *lock) { ReleaseSRWLockExclusive(lock); }

static int os_start_thread(os_thread *thread, word routine, void *argument) {
    *thread = CreateThread(NULL, 0, POINTER(LPTHREAD_START_ROUTINE, routine), argument, 0, NULL);
    return *thread != NULL;
}

static void os_join_thread(os_thread thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

/* Nothing forks here. */
static unsigned os_generation(void) { return 0; }

static word os_arm_features(void) {
    enum { DOT_PRODUCT_INSTRUCTIONS = 43 };
    return HAS_NEON | (IsProcessorFeaturePresent(DOT_PRODUCT_INSTRUCTIONS) ? HAS_DOTPROD : 0);
}

/* The masks are 0 for a process that spans several groups of 64 processors. */
static long os_core_count(void) {
    DWORD_PTR own = 0, every;
    long count = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &own, &every);
    for (; own; own &= own - 1)
        count++;
    return count ? count : 64;
}

static int os_random(word *bits) {
    unsigned halves[2] = {0, 0};
    int failed = rand_s(&halves[0]) || rand_s(&halves[1]);
    memcpy(bits, halves, sizeof *bits);
    return !failed;
}
