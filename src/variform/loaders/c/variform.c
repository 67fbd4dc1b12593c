/* Variform's loader for C. It reads a module, maps its code, and supplies that code with the
 * operating system's services. The kernels, and the program that calls them, are in the module.
 * Variform's docs/internals/format.md specifies all that is read here. */
#if !defined(_GNU_SOURCE) && defined(__linux__)
#define _GNU_SOURCE
#endif
#if !defined(_DARWIN_C_SOURCE) && defined(__APPLE__)
#define _DARWIN_C_SOURCE
#endif
#if !defined(_CRT_RAND_S) && defined(_WIN32)
#define _CRT_RAND_S
#endif
#if !defined(_CRT_SECURE_NO_WARNINGS) && defined(_WIN32)
#define _CRT_SECURE_NO_WARNINGS
#endif

#include "variform.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "records.c"

#include "errors.c"

#if defined(_WIN32)
#include "windows.c"
#else
#include "posix.c"
#if defined(__APPLE__)
#include "macos.c"
#else
#include "linux.c"
#endif
#endif

#include "archive.c"

#include "json.c"

#include "loading.c"

#include "calling.c"

#include "streams.c"
