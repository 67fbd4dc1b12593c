/* What Linux and macOS share. */

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

typedef pthread_mutex_t os_lock;
typedef pthread_cond_t os_condition;
typedef pthread_t os_thread;
#define SERVE "serve"

static void os_flush_code(void *start, size_t size);
static void os_own_services(service_table *table);

static word os_call(word enter, word function, word a, word b, word c) {
    (void)enter;
    return POINTER(word (*)(word, word, word), function)(a, b, c);
}

static void os_services(service_table *table) {
    table->lock = WORD(pthread_mutex_lock);
    table->unlock = WORD(pthread_mutex_unlock);
    table->wait = WORD(pthread_cond_wait);
    table->wake = WORD(pthread_cond_broadcast);
    table->give_way = WORD(sched_yield);
    table->clock = WORD(clock_gettime);
    os_own_services(table);
}

static int os_map_file(const char *path, span *file) {
    struct stat facts;
    void *start = NULL;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC), cause = 0;
    if (descriptor < 0 || fstat(descriptor, &facts))
        cause = errno;
    else if (S_ISDIR(facts.st_mode))
        cause = EISDIR;
    else if (facts.st_size > 0) {
        start = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
        cause = start == MAP_FAILED ? errno : 0;
        file->start = cause ? NULL : (const unsigned char *)start;
        file->size = (size_t)facts.st_size;
    }
    if (descriptor >= 0)
        close(descriptor);
    return cause ? fail(VF_LOAD_ERROR, "%s: can't read the file: %s", path, strerror(cause)) : 0;
}

static void os_unmap_pages(span pages) { munmap(POINTER(void *, pages.start), pages.size); }

static void os_unmap_file(span file) { os_unmap_pages(file); }

/* For memory that is about to be freed for good, whose pages `free` would keep. */
static void os_discard(void *start, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = (page - (uintptr_t)start % page) % page;
    if (size > skipped)
        madvise((char *)start + skipped, (size - skipped) / page * page, MADV_DONTNEED);
}

static void *os_map_pages(size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

static int os_make_executable(void *start, size_t size) {
    if (mprotect(start, size, PROT_READ | PROT_EXEC))
        return 0;
    os_flush_code(start, size);
    return 1;
}

static void os_prepare_lock(os_lock *lock) { pthread_mutex_init(lock, NULL); }
static void os_prepare_condition(os_condition *condition) { pthread_cond_init(condition, NULL); }
static void os_acquire(os_lock *lock) { pthread_mutex_lock(lock); }
static void os_release(os_lock *lock) { pthread_mutex_unlock(lock); }

/* The thread blocks the program's signals, so that they reach a thread that expects them. */
static int os_start_thread(os_thread *thread, word routine, void *argument) {
    sigset_t blocked, usual;
    int refused;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_BLOCK, &blocked, &usual);
    refused = pthread_create(thread, NULL, POINTER(void *(*)(void *), routine), argument);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return !refused;
}

static void os_join_thread(os_thread thread) { pthread_join(thread, NULL); }

static unsigned forks;
static void count_fork(void) { forks++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

/* It changes in a forked child, which has none of its parent's threads. */
static unsigned os_generation(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return forks;
}
