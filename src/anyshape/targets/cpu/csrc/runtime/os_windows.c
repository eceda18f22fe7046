/* os.h on Windows. */
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "os.h"

static SRWLOCK lock = SRWLOCK_INIT;
static CONDITION_VARIABLE changed = CONDITION_VARIABLE_INIT;

i64 as_os_nanoseconds(void) {
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    return (i64)(now.QuadPart * (1e9 / frequency.QuadPart));
}

int as_os_cores(void) {
    DWORD_PTR allowed = 0, present;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
    return allowed ? __builtin_popcountll(allowed) : (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

void as_os_yield(void) { SwitchToThread(); }

int as_os_spawn(void *(*body)(void *), void *argument) {
    LPTHREAD_START_ROUTINE start = (LPTHREAD_START_ROUTINE)(void (*)(void))body;
    HANDLE thread = CreateThread(NULL, 8 << 20, start, argument, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread && CloseHandle(thread);
}

void as_os_sleep(int *word) {
    AcquireSRWLockExclusive(&lock);
    while (__atomic_load_n(word, __ATOMIC_SEQ_CST) == 1) SleepConditionVariableSRW(&changed, &lock, INFINITE, 0);
    ReleaseSRWLockExclusive(&lock);
}

void as_os_wake(int *word) {
    (void)word;
    AcquireSRWLockExclusive(&lock);
    WakeAllConditionVariable(&changed);
    ReleaseSRWLockExclusive(&lock);
}

void as_os_after_fork(void (*in_child)(void)) { (void)in_child; }

void *as_os_map(i64 bytes) { return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }

void as_os_unmap(void *start, i64 bytes) {
    (void)bytes;
    VirtualFree(start, 0, MEM_RELEASE);
}
#else
typedef int as_not_this_system;
#endif
