/* Stands in for macOS's header, on Linux. */
#include <stddef.h>

void sys_icache_invalidate(void *start, size_t size);
