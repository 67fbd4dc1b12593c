/* Runs Variform's modules on the CPU. Compile variform.c with your program, as C99 or as C++.
 *
 * A module holds machine code: trust it as you would a shared library. Paths and all other text
 * are UTF-8. Any number of threads may use one model at once, until one of them closes it. */
#ifndef VARIFORM_H
#define VARIFORM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a function that gives an int gives. vf_error() then has the cause. */
enum {
    VF_OK = 0,
    VF_LOAD_ERROR = 1,   /* The module is missing, damaged, or not one that this library runs. */
    VF_INPUT_ERROR = 2,  /* The arguments don't fit the model. */
    VF_DEVICE_ERROR = 3, /* No variant suits this CPU, or memory is short. */
    VF_CANCELLED = 4
};

/* A bool, and each type of 8 bits or fewer, takes one byte for each element. */
typedef enum {
    VF_FLOAT32 = 1,
    VF_UINT8,
    VF_INT8,
    VF_UINT16,
    VF_INT16,
    VF_INT32,
    VF_INT64,
    VF_BOOL,
    VF_FLOAT16,
    VF_FLOAT64,
    VF_UINT32,
    VF_UINT64,
    VF_BFLOAT16,
    VF_FLOAT8_E4M3FN,
    VF_FLOAT8_E4M3FNUZ,
    VF_FLOAT8_E5M2,
    VF_FLOAT8_E5M2FNUZ,
    VF_FLOAT8_E8M0FNU,
    VF_FLOAT6_E2M3FN,
    VF_FLOAT6_E3M2FN,
    VF_FLOAT4_E2M1FN,
    VF_UINT4,
    VF_INT4,
    VF_UINT2,
    VF_INT2
} vf_dtype;

/* Dense, row-major, and aligned to its elements. */
typedef struct {
    vf_dtype dtype;
    int rank;
    const int64_t *shape;
    void *data;
} vf_tensor;

/* Zero is the default of each. */
typedef struct {
    int threads;         /* By default VARIFORM_THREADS, or else one for each usable core. */
    const char *variant; /* By default the best that this CPU can run. */
    int skip_weight_checksum;
} vf_options;

/* An input or an output. A size that each call decides is -1, and has a name in `symbols`. */
typedef struct {
    const char *name;
    vf_dtype dtype;
    int rank;
    const int64_t *shape;
    const char *const *symbols;
} vf_port;

typedef struct {
    const char *name;
    size_t input_count, output_count;
    const vf_port *inputs, *outputs;
} vf_signature;

typedef struct vf_model vf_model;

/* `options` may be NULL. The file is mapped, so it must not change while the model is open. */
int vf_load(const char *path, const vf_options *options, vf_model **model);

/* The bytes must last until vf_close. At a multiple of 64 bytes, the weights aren't copied. */
int vf_load_memory(const void *bytes, size_t size, const vf_options *options, vf_model **model);

/* Runs the entry point of that name, or for NULL the first. Tensors are in the signature's order.
 * It fills in `outputs`, each of which is yours until vf_release. A failure zeroes them. */
int vf_run(vf_model *model, const char *entry, const vf_tensor *inputs, size_t input_count,
           vf_tensor *outputs, size_t output_count);

/* Like vf_run. Before each kernel, the calling thread asks `should_stop(user)`. */
int vf_run_cancellable(vf_model *model, const char *entry, const vf_tensor *inputs,
                       size_t input_count, vf_tensor *outputs, size_t output_count,
                       int (*should_stop)(void *user), void *user);

/* A stream holds a model's state between calls; vf_run starts afresh, and keeps none. One thread
 * at a time may use a stream, and any number of streams may run at once. */
typedef struct vf_stream vf_stream;

int vf_stream_open(vf_model *model, const char *entry, vf_stream **stream);

/* Like vf_run_cancellable, and `should_stop` may be NULL. A failure leaves the state as it was. */
int vf_stream_run(vf_stream *stream, const vf_tensor *inputs, size_t input_count,
                  vf_tensor *outputs, size_t output_count, int (*should_stop)(void *user),
                  void *user);

/* How many entries have been appended to its cache, and forgetting those after the first few. */
int64_t vf_stream_length(const vf_stream *stream);
int vf_stream_truncate(vf_stream *stream, int64_t length);

/* A copy goes on from the same state, and shares none of it. */
int vf_stream_copy(const vf_stream *stream, vf_stream **copy);
void vf_stream_reset(vf_stream *stream);

/* Only this may be done with a stream after vf_close. NULL is left alone. */
void vf_stream_close(vf_stream *stream);

/* Frees an output and zeroes it. That may be after vf_close. A zeroed tensor is left alone. */
void vf_release(vf_tensor *output);

/* No call may be under way. NULL is left alone. */
void vf_close(vf_model *model);

/* These two last until vf_close. There is no signature at a position past the last entry point. */
const char *vf_variant(const vf_model *model);
const vf_signature *vf_entry_point(const vf_model *model, size_t position);

/* NumPy's name for a type, and the bytes of an element. NULL and 0 for a number that is no type. */
const char *vf_dtype_name(vf_dtype dtype);
size_t vf_dtype_bytes(vf_dtype dtype);

/* This thread's last failure. */
const char *vf_error(void);

#ifdef __cplusplus
}
#endif

#endif
