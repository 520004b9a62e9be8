#define _GNU_SOURCE 1
#define _DARWIN_C_SOURCE
#include "pool.h"

#include "platform.h"

#include <stdatomic.h>
#if defined(__x86_64__)
#include <immintrin.h>
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes)
#endif

/* A step makes hundreds of calls with some microseconds of Python between them, and a wake-up costs more
 * than that. So a thread spins for a while before it sleeps. It goes by the clock, since a pause takes from 3 to 140
 * cycles, by the CPU. */
enum { SPIN_NANOSECONDS = 200000, HUGE_PAGE_BYTES = 2 << 20 };

static struct {
    _Alignas(128) _Atomic Index next;
    Index end;
} shares[MAX_THREADS];

static Task *current_task;
static const void *current_job;
static int current_threads;
static int wanted = 1, started = 1; /* both count the caller, which is thread 0 */

/* The caller sets up a job, opens it, works, closes it, and waits until no helper is inside. A helper that
 * the system has not scheduled meanwhile holds nobody up. */
static _Alignas(128) atomic_uint generation;
static _Alignas(128) atomic_bool is_open;
static atomic_int inside, asleep;
static atomic_bool caller_is_asleep;
static Lock sleep_lock = NEW_LOCK;
static Condition wake = NEW_CONDITION, all_left = NEW_CONDITION;

/* Pauses for a moment, and tells whether to go on spinning. `deadline` starts as 0. */
static bool spin_on(int64_t *deadline) {
#if defined(__x86_64__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    if (!*deadline) *deadline = nanoseconds() + SPIN_NANOSECONDS;
    return nanoseconds() < *deadline;
}

static void wake_all(Condition *condition) {
    lock(&sleep_lock);
    broadcast(condition);
    unlock(&sleep_lock);
}

static void work(int thread) {
    /* Flush subnormals to zero: AdamW's moments decay through them, and they cost 100 cycles on some CPUs. */
#if defined(__x86_64__)
    unsigned control = _mm_getcsr();
    _mm_setcsr(control | 0x8040);
#elif defined(__aarch64__)
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | 1 << 24) : "memory");
#endif
    for (int turn = 0; turn < current_threads; turn++) {
        int share = (thread + turn) % current_threads;
        for (Index task; (task = shares[share].next++) < shares[share].end;) {
            current_task(current_job, task, thread);
        }
    }
#if defined(__x86_64__)
    _mm_setcsr(control);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(control) : "memory");
#endif
}

static ThreadResult help(void *argument) {
    int thread = (int)(intptr_t)argument;
    bool needed = true;
    for (unsigned seen = 0;;) {
        /* A helper that loses its core here holds nobody up. In the middle of a task, it would. */
        for (int64_t deadline = 0; needed && generation == seen && spin_on(&deadline);) offer_core();
        if (generation == seen) {
            lock(&sleep_lock);
            asleep++;
            while (generation == seen) wait_on(&wake, &sleep_lock);
            asleep--;
            unlock(&sleep_lock);
        }
        seen = generation;
        inside++;
        if (is_open && (needed = thread < current_threads)) work(thread);
        if (--inside == 0 && caller_is_asleep) wake_all(&all_left);
    }
    return 0;
}

void use_threads(int count) { wanted = count; }

int thread_count(void) {
    for (; started < wanted; started++) {
        if (!start_thread(help, (void *)(intptr_t)started)) return wanted = started;
    }
    return wanted;
}

void forget_helpers(void) {
    started = 1;
    inside = asleep = 0;
    sleep_lock = (Lock)NEW_LOCK;
    wake = all_left = (Condition)NEW_CONDITION;
}

void run_tasks(Task *task, const void *job, Index count) {
    current_task = task;
    current_job = job;
    current_threads = count > 1 ? thread_count() : 1;
    for (int i = 0; i < current_threads; i++) {
        shares[i].next = count * i / current_threads;
        shares[i].end = count * (i + 1) / current_threads;
    }
    if (current_threads > 1) {
        is_open = true;
        generation++;
        if (asleep) wake_all(&wake);
    }
    work(0);
    is_open = false;
    for (int64_t deadline = 0; inside && spin_on(&deadline);) continue;
    if (inside) { /* a helper may have lost its core to another program, and can have this one meanwhile */
        lock(&sleep_lock);
        caller_is_asleep = true;
        while (inside) wait_on(&all_left, &sleep_lock);
        caller_is_asleep = false;
        unlock(&sleep_lock);
    }
}

void *workspace(size_t bytes) {
    static void *memory;
    static size_t capacity;
    if (bytes > capacity || !memory) {
        ASAN_UNPOISON_MEMORY_REGION(memory, memory ? capacity : 0);
        if (memory) unmap_pages(memory, capacity);
        capacity = (bytes / HUGE_PAGE_BYTES + 1) * HUGE_PAGE_BYTES;
        if (!(memory = map_pages(capacity))) return NULL;
    }
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    ASAN_POISON_MEMORY_REGION((char *)memory + bytes, capacity - bytes);
    return memory;
}
