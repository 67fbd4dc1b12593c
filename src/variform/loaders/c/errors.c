/* Each thread's last failure. */

#if defined(_MSC_VER)
static __declspec(thread) char message[1024];
#else
static __thread char message[1024];
#endif

const char *vf_error(void) { return message; }

static void say_list(const char *format, va_list arguments) {
    size_t used = strlen(message);
    (void)vsnprintf(message + used, sizeof message - used, format, arguments);
}

/* Adds to the message. */
static void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say_list(format, arguments);
    va_end(arguments);
}

/* Starts a message, and gives `status`. */
static int fail(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    message[0] = '\0';
    say_list(format, arguments);
    va_end(arguments);
    return status;
}

static int out_of_memory(void) { return fail(VF_DEVICE_ERROR, "out of memory"); }

static void say_number(word number) { say("%lld", (long long)number); }

static void say_thousands(word number) {
    word unit = 1;
    while (number / unit >= 1000)
        unit *= 1000;
    say_number(number / unit);
    while ((unit /= 1000) > 0)
        say(",%03d", (int)(number / unit % 1000));
}

static void say_shape(const vf_tensor *tensor) {
    say("[");
    for (int axis = 0; axis < tensor->rank; axis++) {
        say(axis ? ", " : "");
        say_number(tensor->shape[axis]);
    }
    say("]");
}
