/* macOS. Its pages may be 16 KiB, which only mmap and mprotect need to know. */

#include <libkern/OSCacheControl.h>
#include <sys/sysctl.h>

static void os_flush_code(void *start, size_t size) { sys_icache_invalidate(start, size); }

static void os_own_services(service_table *table) { table->clock_id = CLOCK_UPTIME_RAW; }

/* 0 for a name that the system doesn't know. */
static int setting(const char *name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) ? 0 : value;
}

static word os_arm_features(void) {
    return HAS_NEON | (setting("hw.optional.arm.FEAT_FP16") ? HAS_FULLFP16 : 0) |
           (setting("hw.optional.arm.FEAT_DotProd") ? HAS_DOTPROD : 0) |
           (setting("hw.optional.arm.FEAT_I8MM") ? HAS_I8MM : 0) |
           (setting("hw.optional.arm.FEAT_BF16") ? HAS_BF16 : 0);
}

/* The performance cores, where there are two kinds: every barrier waits for the slowest. */
static long os_core_count(void) {
    int fast = setting("hw.perflevel0.logicalcpu");
    return fast ? fast : setting("hw.logicalcpu");
}

static int os_random(word *bits) {
    arc4random_buf(bits, sizeof *bits);
    return 1;
}
