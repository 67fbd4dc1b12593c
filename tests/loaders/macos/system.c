/* The functions of macOS that the loaders call, as an M1 answers them. Each says that it ran. */
#include <libkern/OSCacheControl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysctl.h>

int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size) {
    int is_count = !strcmp(name, "hw.perflevel0.logicalcpu");
    fprintf(stderr, "sysctl %s\n", name);
    if (new_value || new_size || *size != sizeof(int) || (!is_count && !strstr(name, "arm.FEAT_")))
        return -1;
    *(int *)value = is_count ? 4 : 1;
    return 0;
}

void sys_icache_invalidate(void *start, size_t size) {
    fprintf(stderr, "flush %s\n", start && size ? "code" : "nothing");
}
