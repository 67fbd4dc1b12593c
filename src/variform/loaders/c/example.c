/* Runs a module once on inputs of zeros, in which each size that the model leaves open is 1. */
#include "variform.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_TENSORS = 256, MOST_AXES = 16 };

static void print_tensor(const char *name, const vf_tensor *tensor) {
    printf("%s: %s[", name, vf_dtype_name(tensor->dtype));
    for (int axis = 0; axis < tensor->rank; axis++)
        printf("%s%ld", axis ? ", " : "", (long)tensor->shape[axis]);
    printf("]\n");
}

/* Its data is NULL, which vf_run refuses, if there is no room for it. */
static vf_tensor zeros(const vf_port *port, int64_t shape[MOST_AXES]) {
    vf_tensor tensor = {port->dtype, port->rank < MOST_AXES ? port->rank : (int)MOST_AXES, shape,
                        NULL};
    size_t elements = 1;
    for (int axis = 0; axis < tensor.rank; axis++) {
        shape[axis] = port->shape[axis] < 0 ? 1 : port->shape[axis];
        elements *= (size_t)shape[axis];
    }
    tensor.data = calloc(elements, vf_dtype_bytes(port->dtype));
    return tensor;
}

int main(int argc, char **argv) {
    static vf_tensor inputs[MOST_TENSORS], outputs[MOST_TENSORS];
    static int64_t shapes[MOST_TENSORS][MOST_AXES];
    const vf_signature *entry;
    vf_model *model;
    size_t given = 0;
    int status;
    if (argc != 2 || vf_load(argv[1], NULL, &model)) {
        (void)fprintf(stderr, "%s\n", argc == 2 ? vf_error() : "usage: example MODULE.vfm");
        return 1;
    }
    printf("variant: %s\n", vf_variant(model));
    entry = vf_entry_point(model, 0);
    for (; given < entry->input_count && given < MOST_TENSORS; given++)
        inputs[given] = zeros(&entry->inputs[given], shapes[given]);
    status =
        vf_run(model, NULL, inputs, given, outputs,
               entry->output_count < MOST_TENSORS ? entry->output_count : (size_t)MOST_TENSORS);
    if (status)
        (void)fprintf(stderr, "%s\n", vf_error());
    for (size_t at = 0; !status && at < entry->output_count; at++) {
        print_tensor(entry->outputs[at].name, &outputs[at]);
        vf_release(&outputs[at]);
    }
    while (given)
        free(inputs[--given].data);
    vf_close(model);
    return status != VF_OK;
}
