/* Linux. */

#include <sys/auxv.h>
#include <sys/syscall.h>

static void os_flush_code(void *start, size_t size) {
    /* The kernel has done so, when the pages became executable. */
    (void)start;
    (void)size;
}

static void os_own_services(service_table *table) {
    table->clock_id = CLOCK_MONOTONIC;
    table->advise = WORD(madvise);
    table->huge_pages = MADV_HUGEPAGE;
}

static word os_arm_features(void) {
    unsigned long bits = getauxval(AT_HWCAP), more = getauxval(AT_HWCAP2);
    return (bits >> 1 & 1 ? HAS_NEON : 0) | (bits >> 10 & 1 ? HAS_FULLFP16 : 0) |
           (bits >> 20 & 1 ? HAS_DOTPROD : 0) | (more >> 13 & 1 ? HAS_I8MM : 0) |
           (more >> 14 & 1 ? HAS_BF16 : 0);
}

/* The file's number at that position, or 0. */
static long number_in(const char *path, int position) {
    char line[64] = "", *rest = line;
    long number = 0;
    FILE *file = fopen(path, "re");
    if (file && fgets(line, sizeof line, file))
        while (position-- >= 0)
            number = strtol(rest, &rest, 10);
    if (file)
        (void)fclose(file);
    return number;
}

/* A container sees its quota at the top of either version of the control groups. */
static long os_core_count(void) {
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN)
                                                                : CPU_COUNT(&allowed);
    long quota = number_in("/sys/fs/cgroup/cpu.max", 0);
    long period = number_in("/sys/fs/cgroup/cpu.max", 1);
    if (quota <= 0) {
        quota = number_in("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", 0);
        period = number_in("/sys/fs/cgroup/cpu/cpu.cfs_period_us", 0);
    }
    return quota > 0 && period > 0 && quota / period < count ? (quota - 1) / period + 1 : count;
}

static int os_random(word *bits) { return syscall(SYS_getrandom, bits, sizeof *bits, 0) > 0; }
