/* Calls, and the streams that hold state between them. */

struct vf_stream {
    vf_model *model;
    size_t position, count;
    int is_started;
    word earliest;    /* It can be cut back to any length from here on. */
    vf_tensor *state; /* Then room for a call's inputs, and for its outputs. */
};

/* Zeroed. Like an output, it is freed by vf_release. */
static int new_tensor(vf_dtype dtype, int rank, const int64_t *shape, vf_tensor *tensor) {
    size_t shape_bytes = (size_t)rank * sizeof(word), header = header_bytes(rank);
    double bytes = (double)vf_dtype_bytes(dtype);
    result *owner;
    for (int axis = 0; axis < rank; axis++)
        bytes *= (double)shape[axis];
    owner = bytes >= 0 && bytes < (double)(SIZE_MAX / 2)
                ? (result *)calloc(1, header + (size_t)bytes)
                : NULL;
    if (!owner)
        return out_of_memory();
    owner->bytes = (word)bytes;
    tensor->dtype = dtype;
    tensor->rank = rank;
    tensor->shape = (const int64_t *)memcpy(owner + 1, shape, shape_bytes);
    tensor->data = (char *)owner + header;
    return 0;
}

/* A symbol has the size that it has in the first call's inputs, or else is 0. */
static int64_t initial_size(const char *symbol, const vf_signature *entry,
                            const vf_tensor *inputs) {
    for (size_t at = 0; strcmp(symbol, "?") != 0 && at < entry->input_count; at++)
        for (int axis = 0; axis < entry->inputs[at].rank && axis < inputs[at].rank; axis++) {
            const char *own = entry->inputs[at].symbols[axis];
            if (own && !strcmp(own, symbol))
                return inputs[at].shape[axis] < 0 ? 0 : inputs[at].shape[axis];
        }
    return 0;
}

static int start_stream(vf_stream *stream, const vf_signature *entry, const vf_tensor *inputs) {
    int status = 0;
    for (size_t at = 0; at < stream->count && !status; at++) {
        const vf_port *port = &entry->inputs[entry->input_count + at];
        int64_t *shape = (int64_t *)calloc((size_t)port->rank + 1, sizeof *shape);
        if (!shape)
            return out_of_memory();
        for (int axis = 0; axis < port->rank; axis++)
            shape[axis] = port->symbols[axis] ? initial_size(port->symbols[axis], entry, inputs)
                                              : port->shape[axis];
        status = new_tensor(port->dtype, port->rank, shape, &stream->state[at]);
        free(shape);
    }
    return status;
}

/* The first state that is a length, or else `count`. */
static size_t length_position(const vf_stream *stream) {
    return strcspn(stream->model->kinds[stream->position], "l");
}

int64_t vf_stream_length(const vf_stream *stream) {
    size_t at = stream && stream->is_started ? length_position(stream) : SIZE_MAX;
    return stream && at < stream->count ? stream->state[at].shape[0] : 0;
}

/* A storage that hasn't grown has no next value. */
static void advance(vf_stream *stream, vf_tensor *next) {
    const char *kinds = stream->model->kinds[stream->position];
    size_t length = length_position(stream);
    int changes_others = 0;
    for (size_t at = 0; at < stream->count; at++) {
        vf_tensor *held = &stream->state[at];
        if (!next[at].shape)
            continue;
        changes_others |= kinds[at] == 'v' ||
                          (kinds[at] == 'l' && at != length && held->shape[0] != next[at].shape[0]);
        if (kinds[at] == 's') { /* It is outgrown, so no call will want its block. */
            os_discard(held->data, tensor_bytes(held->dtype, held->rank, held->shape));
            (POINTER(result *, held->shape) - 1)->bytes = MOST_KEPT_BYTES + 1;
        }
        vf_release(held);
        *held = next[at];
    }
    stream->is_started = 1;
    if (changes_others)
        stream->earliest = vf_stream_length(stream);
}

void vf_stream_reset(vf_stream *stream) {
    if (!stream)
        return;
    for (size_t at = 0; at < stream->count; at++)
        vf_release(&stream->state[at]);
    stream->is_started = 0;
    stream->earliest = 0;
}

void vf_stream_close(vf_stream *stream) {
    vf_stream_reset(stream);
    free(stream);
}

static int open_stream(vf_model *model, const vf_signature *entry, vf_stream **opened) {
    size_t position = (size_t)(entry - model->entries), count = strlen(model->kinds[position]);
    size_t tensors = 3 * count + entry->input_count + entry->output_count;
    if (!(*opened = (vf_stream *)calloc(1, sizeof **opened + tensors * sizeof(vf_tensor))))
        return out_of_memory();
    (*opened)->model = model;
    (*opened)->position = position;
    (*opened)->count = count;
    (*opened)->state = (vf_tensor *)(*opened + 1);
    return 0;
}

int vf_stream_open(vf_model *model, const char *name, vf_stream **stream) {
    const vf_signature *entry;
    if (stream)
        *stream = NULL;
    if (!model || !stream)
        return fail(VF_INPUT_ERROR, "the model, or the place for the stream, is NULL");
    entry = entry_named(model, name);
    return entry ? open_stream(model, entry, stream) : VF_INPUT_ERROR;
}

int vf_stream_copy(const vf_stream *stream, vf_stream **copy) {
    int status;
    if (copy)
        *copy = NULL;
    if (!stream || !copy)
        return fail(VF_INPUT_ERROR, "the stream, or the place for its copy, is NULL");
    status = open_stream(stream->model, &stream->model->entries[stream->position], copy);
    for (size_t at = 0; !status && stream->is_started && at < stream->count; at++) {
        const vf_tensor *held = &stream->state[at];
        vf_tensor *twin = &(*copy)->state[at];
        if ((status = new_tensor(held->dtype, held->rank, held->shape, twin)) == 0)
            memcpy(twin->data, held->data, tensor_bytes(held->dtype, held->rank, held->shape));
    }
    if (status) {
        vf_stream_close(*copy);
        *copy = NULL;
        return status;
    }
    (*copy)->is_started = stream->is_started;
    (*copy)->earliest = stream->earliest;
    return 0;
}

int vf_stream_truncate(vf_stream *stream, int64_t length) {
    int64_t now = vf_stream_length(stream);
    if (!stream)
        return fail(VF_INPUT_ERROR, "the stream is NULL");
    if (length < 0 || length > now) {
        fail(VF_INPUT_ERROR, "can't cut a stream of length ");
        say_number(now);
        say(" back to ");
        say_number(length);
        return VF_INPUT_ERROR;
    }
    if (length && length < stream->earliest) {
        fail(VF_INPUT_ERROR, "can't cut this stream back to ");
        say_number(length);
        say(", since other state than its cache changed up to length ");
        say_number(stream->earliest);
        say("; keep a copy of the stream instead");
        return VF_INPUT_ERROR;
    }
    if (length)
        *POINTER(int64_t *, stream->state[length_position(stream)].shape) = length;
    else
        vf_stream_reset(stream);
    return 0;
}

/* The arguments have been checked. */
static int step(vf_stream *stream, const vf_tensor *inputs, vf_tensor *outputs, stopper stop) {
    const vf_signature *entry = &stream->model->entries[stream->position];
    size_t count = stream->count, given = entry->input_count, wanted = entry->output_count;
    vf_tensor *all_inputs = stream->state + count, *all_outputs = all_inputs + given + count;
    int status = stream->is_started ? 0 : start_stream(stream, entry, inputs);
    for (size_t at = 0; at < given + count; at++)
        all_inputs[at] = at < given ? inputs[at] : stream->state[at - given];
    status = status ? status : run_entry(stream->model, entry, all_inputs, all_outputs, stop);
    if (status && !stream->is_started)
        vf_stream_reset(stream);
    if (status)
        return status;
    for (size_t at = 0; at < wanted; at++)
        outputs[at] = all_outputs[at];
    advance(stream, all_outputs + wanted);
    return 0;
}

static int finish(int status, vf_tensor *outputs, size_t output_count) {
    if (status && outputs)
        memset(outputs, 0, output_count * sizeof *outputs);
    return status;
}

int vf_stream_run(vf_stream *stream, const vf_tensor *inputs, size_t input_count,
                  vf_tensor *outputs, size_t output_count, int (*should_stop)(void *), void *user) {
    stopper stop = {should_stop, user};
    int status = stream ? check_arguments(&stream->model->entries[stream->position], inputs,
                                          input_count, outputs, output_count)
                        : fail(VF_INPUT_ERROR, "the stream is NULL");
    return finish(status || !stream ? status : step(stream, inputs, outputs, stop), outputs,
                  output_count);
}

int vf_run_cancellable(vf_model *model, const char *name, const vf_tensor *inputs,
                       size_t input_count, vf_tensor *outputs, size_t output_count,
                       int (*should_stop)(void *), void *user) {
    stopper stop = {should_stop, user};
    const vf_signature *entry = model ? entry_named(model, name) : NULL;
    vf_stream *once = NULL;
    int status = VF_INPUT_ERROR;
    if (!model)
        fail(VF_INPUT_ERROR, "the model, the inputs or the outputs are NULL");
    if (!entry || check_arguments(entry, inputs, input_count, outputs, output_count))
        return finish(status, outputs, output_count);
    if (!*kinds_of(model, entry))
        status = run_entry(model, entry, inputs, outputs, stop);
    else if ((status = open_stream(model, entry, &once)) == 0)
        status = step(once, inputs, outputs, stop);
    vf_stream_close(once);
    return finish(status, outputs, output_count);
}

int vf_run(vf_model *model, const char *entry, const vf_tensor *inputs, size_t input_count,
           vf_tensor *outputs, size_t output_count) {
    return vf_run_cancellable(model, entry, inputs, input_count, outputs, output_count, NULL, NULL);
}
