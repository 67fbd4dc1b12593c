/* Uses the C library as a script on standard input says. tests/support/c_loader.py writes those. */
#if !defined(_GNU_SOURCE)
#define _GNU_SOURCE
#endif
#include "variform.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#if !defined(_WIN32)
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

enum { MOST = 16, MOST_CASES = 512 };

/* A call and its outcome, which are kept until the end, and so beyond vf_close. */
typedef struct {
    vf_tensor inputs[MOST], outputs[MOST];
    int64_t shapes[MOST][MOST];
    size_t input_count, output_count;
    int status;
} call;

static call calls[MOST_CASES];
static size_t call_count;
static vf_model *model;
static vf_stream *streams[MOST], **stream; /* While there is a `stream`, calls go to it. */
static char *module_bytes;

/* Text and data are words of hexadecimal digits after an x. The caller frees the result. */
static char *read_bytes(void) {
    size_t size = 0, room = 16;
    char *bytes = (char *)malloc(room), digits[3] = "";
    while (getchar() != 'x') {
    }
    while ((digits[0] = (char)getchar()) > ' ') {
        digits[1] = (char)getchar();
        if (size + 2 > room)
            bytes = (char *)realloc(bytes, room *= 2);
        bytes[size++] = (char)strtol(digits, NULL, 16);
    }
    bytes[size] = '\0';
    return bytes;
}

static long long read_number(void) {
    char digits[32] = "";
    return scanf("%31s", digits) == 1 ? strtoll(digits, NULL, 10) : 0;
}

static void print_bytes(const void *bytes, size_t size) {
    printf("\"");
    for (size_t at = 0; at < size; at++)
        printf("%02x", ((const unsigned char *)bytes)[at]);
    printf("\"");
}

static void print_text(const char *text) { print_bytes(text, text ? strlen(text) : 0); }

static size_t bytes_of(const vf_tensor *tensor) {
    size_t size = vf_dtype_bytes(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        size *= (size_t)tensor->shape[axis];
    return size;
}

static void print_shape(vf_dtype dtype, int rank, const int64_t *shape) {
    printf("\"%s\", [", vf_dtype_name(dtype));
    for (int axis = 0; axis < rank; axis++)
        printf("%s%lld", axis ? ", " : "", (long long)shape[axis]);
    printf("], ");
}

/* Each command prints a line of JSON: a status, and then a message or what it was asked for. */
static int failed(int status) {
    printf("[%d, ", status);
    if (status)
        print_text(vf_error());
    return status;
}

static void close_model(void) {
    vf_close(model);
    free(module_bytes);
    model = NULL;
    module_bytes = NULL;
}

/* With a size, the module is read into memory at that distance from an aligned address. */
static void load(void) {
    char *path = read_bytes(), *variant = read_bytes();
    vf_options options = {0, *variant ? variant : NULL, 0};
    size_t size = (size_t)read_number(), skipped = (size_t)read_number();
    int status;
    options.threads = (int)read_number();
    options.skip_weight_checksum = (int)read_number();
    close_model();
    if (size) {
        FILE *file = fopen(path, "rb");
        module_bytes = (char *)malloc(size + 128);
        skipped += 64 - (uintptr_t)module_bytes % 64;
        size = fread(module_bytes + skipped, 1, size, file);
        fclose(file);
        status = vf_load_memory(module_bytes + skipped, size, &options, &model);
    } else
        status = vf_load(path, &options, &model);
    if (!failed(status))
        print_text(vf_variant(model));
    free(path);
    free(variant);
}

static void describe(void) {
    const vf_signature *entry;
    printf("[0");
    for (size_t position = 0; (entry = vf_entry_point(model, position)) != NULL; position++)
        for (size_t at = 0; at < entry->input_count + entry->output_count; at++) {
            size_t inputs = entry->input_count;
            const vf_port *port = at < inputs ? &entry->inputs[at] : &entry->outputs[at - inputs];
            printf(", [");
            print_shape(port->dtype, port->rank, port->shape);
            print_text(entry->name);
            for (int axis = -1; axis < port->rank; axis++) {
                printf(", ");
                print_text(axis < 0 ? port->name : port->symbols[axis]);
            }
            printf("]");
        }
}

static int count_down(void *left) { return --*(long long *)left < 0; }

static void run(void) {
    call *own = &calls[call_count++];
    char *entry = read_bytes();
    long long patience = read_number();
    own->output_count = (size_t)read_number();
    own->input_count = (size_t)read_number();
    for (size_t at = 0; at < own->input_count; at++) {
        vf_tensor *input = &own->inputs[at];
        input->dtype = (vf_dtype)read_number();
        input->rank = (int)read_number();
        for (int axis = 0; axis < input->rank; axis++)
            own->shapes[at][axis] = read_number();
        input->shape = own->shapes[at];
        input->data = read_bytes();
    }
    if (stream)
        own->status = vf_stream_run(*stream, own->inputs, own->input_count, own->outputs,
                                    own->output_count, patience < 0 ? NULL : count_down, &patience);
    else
        own->status = vf_run_cancellable(model, *entry ? entry : NULL, own->inputs,
                                         own->input_count, own->outputs, own->output_count,
                                         patience < 0 ? NULL : count_down, &patience);
    for (size_t at = 0; at < own->output_count && (at ? !own->status : !failed(own->status));
         at++) {
        printf(at ? ", [" : "[");
        print_shape(own->outputs[at].dtype, own->outputs[at].rank, own->outputs[at].shape);
        print_bytes(own->outputs[at].data, bytes_of(&own->outputs[at]));
        printf("]");
    }
    free(entry);
}

/* Turns to a stream. A new one is a copy of the current one, if there is any. */
static void choose_stream(void) {
    vf_stream **chosen = &streams[read_number()];
    int status = *chosen  ? 0
                 : stream ? vf_stream_copy(*stream, chosen)
                          : vf_stream_open(model, NULL, chosen);
    stream = chosen;
    if (!failed(status))
        printf("%d", (int)vf_stream_length(*stream));
}

static void forget_calls(void) {
    for (; call_count; call_count--)
        for (size_t at = 0; at < MOST; at++) {
            call *own = &calls[call_count - 1];
            vf_release(&own->outputs[at]);
            free(own->inputs[at].data);
            own->inputs[at].data = NULL;
        }
}

#if !defined(_WIN32)
/* Makes some of the earlier calls again, and gives NULL unless an outcome differs. */
static void *repeat(void *count) {
    unsigned long long state = (uintptr_t)&count;
    for (long long left = *(long long *)count; left > 0; left--) {
        call *own = &calls[((state = state * 6364136223846793005U + 1) >> 33) % call_count];
        vf_tensor outputs[MOST];
        int status = vf_run(model, NULL, own->inputs, own->input_count, outputs, own->output_count);
        int differs = status != own->status;
        for (size_t at = 0; at < own->output_count; at++) {
            if (!differs && !status)
                differs = memcmp(outputs[at].data, own->outputs[at].data, bytes_of(&outputs[at]));
            vf_release(&outputs[at]);
        }
        if (differs)
            return own;
    }
    return NULL;
}

static long long resident_bytes(void) {
    char line[128] = "", *rest = line;
    FILE *file = fopen("/proc/self/statm", "r");
    if (fgets(line, sizeof line, file))
        strtoll(line, &rest, 10);
    fclose(file);
    return strtoll(rest, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static void soak(void) {
    pthread_t threads[MOST];
    long long thread_count = read_number(), count = read_number();
    int differences = 0;
    for (int at = 0; at < thread_count; at++)
        pthread_create(&threads[at], NULL, repeat, &count);
    for (int at = 0; at < thread_count; at++) {
        void *differing;
        pthread_join(threads[at], &differing);
        differences += differing != NULL;
    }
    printf("[0, %d, %lld", differences, resident_bytes());
}

static void repeat_in_child(void) {
    long long count = 20;
    int status = -1;
    pid_t child = fork();
    if (!child) {
        status = repeat(&count) != NULL;
        close_model();
        _exit(status);
    }
    waitpid(child, &status, 0);
    printf("[0, %d", status);
}
#endif

int main(void) {
    char command[16];
    while (scanf("%15s", command) == 1) {
        if (!strcmp(command, "load"))
            load();
        else if (!strcmp(command, "run"))
            run();
        else if (!strcmp(command, "describe"))
            describe();
        else if (!strcmp(command, "stream"))
            choose_stream();
        else if (!strcmp(command, "truncate"))
            printf("%s", failed(vf_stream_truncate(*stream, read_number())) ? "" : "0");
#if !defined(_WIN32)
        else if (!strcmp(command, "soak"))
            soak();
        else if (!strcmp(command, "fork"))
            repeat_in_child();
#endif
        else {
            forget_calls();
            continue;
        }
        printf("]\n");
    }
    close_model();
    for (int at = 0; at < MOST; at++)
        vf_stream_close(streams[at]);
    forget_calls();
    return 0;
}
