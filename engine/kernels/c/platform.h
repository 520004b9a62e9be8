/* All that differs between Windows, Linux and macOS: locks, threads, the clock, pages of memory and Arm's
 * features. */
#ifndef TILETUNE_PLATFORM_H
#define TILETUNE_PLATFORM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

typedef SRWLOCK Lock;
typedef CONDITION_VARIABLE Condition;
typedef DWORD ThreadResult;
#define NEW_LOCK SRWLOCK_INIT
#define NEW_CONDITION CONDITION_VARIABLE_INIT

static inline void lock(Lock *it) { AcquireSRWLockExclusive(it); }
static inline void unlock(Lock *it) { ReleaseSRWLockExclusive(it); }
static inline void wait_on(Condition *it, Lock *held) { SleepConditionVariableSRW(it, held, INFINITE, 0); }
static inline void broadcast(Condition *it) { WakeAllConditionVariable(it); }

static inline bool start_thread(ThreadResult (*run)(void *), void *argument) {
    HANDLE thread = CreateThread(NULL, 0, run, argument, 0, NULL);
    if (thread) CloseHandle(thread);
    return thread != NULL;
}

static inline int64_t nanoseconds(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (int64_t)((double)ticks.QuadPart * 1e9 / (double)per_second.QuadPart);
}

static inline void *map_pages(size_t bytes) {
    return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

static inline void unmap_pages(void *pages, size_t bytes) {
    (void)bytes;
    VirtualFree(pages, 0, MEM_RELEASE);
}

#else
#include <pthread.h>
#include <sys/mman.h>
#include <time.h>

typedef pthread_mutex_t Lock;
typedef pthread_cond_t Condition;
typedef void *ThreadResult;
#define NEW_LOCK PTHREAD_MUTEX_INITIALIZER
#define NEW_CONDITION PTHREAD_COND_INITIALIZER

static inline void lock(Lock *it) { pthread_mutex_lock(it); }
static inline void unlock(Lock *it) { pthread_mutex_unlock(it); }
static inline void wait_on(Condition *it, Lock *held) { pthread_cond_wait(it, held); }
static inline void broadcast(Condition *it) { pthread_cond_broadcast(it); }

static inline bool start_thread(ThreadResult (*run)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, argument) != 0) return false;
    pthread_detach(thread);
    return true;
}

static inline int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline void *map_pages(size_t bytes) {
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(pages, bytes, MADV_HUGEPAGE);
#endif
    return pages;
}

static inline void unmap_pages(void *pages, size_t bytes) { munmap(pages, bytes); }
#endif

/* Lets another program that waits for this core have it now. Only Linux's scheduler is known to gain from that. */
#if defined(__linux__)
#include <sched.h>

static inline void offer_core(void) { sched_yield(); }
#else
static inline void offer_core(void) {}
#endif

#if defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>

enum { ARM_BFLOAT16_GAINS = false }; /* Apple's cores are reported to multiply floats at least as fast */

static inline bool has_arm_bfloat16(void) {
    int present = 0;
    return sysctlbyname("hw.optional.arm.FEAT_BF16", &present, &(size_t){sizeof present}, NULL, 0) == 0 && present;
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

enum { ARM_BFLOAT16_GAINS = true };

static inline bool has_arm_bfloat16(void) { return getauxval(AT_HWCAP2) & 1 << 14; /* HWCAP2_BF16 */ }

#elif defined(__aarch64__)
enum { ARM_BFLOAT16_GAINS = false };

static inline bool has_arm_bfloat16(void) { return false; }
#endif

#endif
