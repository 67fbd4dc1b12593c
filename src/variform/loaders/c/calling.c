/* One call, its results, and the end of a model. */

/* A smaller result is copied sooner than it changes hands. A larger one isn't worth keeping. */
enum { LEAST_TAKEN_BYTES = 64 << 10, MOST_KEPT_BYTES = 256 << 20 };

typedef struct {
    int (*should_stop)(void *);
    void *user;
} stopper;

/* One call at a time runs in it. It keeps the memory of earlier calls. */
typedef struct context {
    context_record record;
    struct context *next;
    struct result *returned; /* The model's lock guards these two. */
    size_t returned_count;
    vf_model *model;
    stopper stop;
    request_record *request;
    input_record *inputs;
} context;

/* It lies right before an output's shape. The data is in `block`, or else follows the shape. */
typedef struct result {
    struct result *next;
    vf_model *model;
    context *home;
    void *block;
    word bytes;
} result;

typedef struct workers {
    os_lock lock;
    os_condition condition;
    unsigned generation;
    word count;
    os_thread *threads;
} workers;

static word call_executor(const vf_model *model, int symbol, word a, word b, word c) {
    return os_call(model->symbols[ENTER], model->symbols[symbol], a, b, c);
}

/* The others take the share of a thread that the system refuses. */
static void start_workers(vf_model *model) {
    size_t threads = (size_t)model->first_context.threads;
    size_t size = sizeof(workers) + threads * sizeof(os_thread);
    workers *crew = (workers *)calloc(1, size + (1 + POOL_LINES + threads) * LINE_BYTES);
    word *pool =
        POINTER(word *, (WORD(crew) + (word)size + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES);
    if (!crew)
        return;
    os_prepare_lock(&crew->lock);
    os_prepare_condition(&crew->condition);
    crew->generation = os_generation();
    crew->threads = (os_thread *)(crew + 1);
    pool[POOL_THREADS] = (word)threads;
    pool[POOL_LOCK] = WORD(&crew->lock);
    pool[POOL_CONDITION] = WORD(&crew->condition);
    while (--threads)
        crew->count += os_start_thread(&crew->threads[crew->count], model->symbols[START], pool);
    model->workers = crew;
    model->pool = WORD(pool);
}

static void forget_workers_after_fork(vf_model *model) {
    if (model->workers && model->workers->generation != os_generation()) {
        free(model->workers);
        model->workers = NULL;
        model->pool = 0;
    }
}

/* Generated code calls this. 1 lets it go on. */
static word notify(context *own) {
    if (own->record.reason == REASON_POLL)
        return !own->stop.should_stop(own->stop.user);
    os_acquire(&own->model->lock);
    if (!own->model->workers)
        start_workers(own->model);
    os_release(&own->model->lock);
    return 1;
}

static context *new_context(vf_model *model) {
    size_t each_input = sizeof(word) + sizeof(input_record);
    size_t size = sizeof(context) + sizeof(request_record) + model->most_inputs * each_input;
    context *own = (context *)calloc(1, size + model->most_output_words * sizeof(word));
    if (own) {
        own->record = model->first_context;
        own->record.notify = WORD(notify);
        own->model = model;
        own->request = (request_record *)(own + 1);
        own->inputs = (input_record *)((word *)(own->request + 1) + model->most_inputs);
        own->request->context = WORD(own);
        own->request->outputs = WORD(own->inputs + model->most_inputs);
    }
    return own;
}

static void free_results(result *first) {
    for (result *next; first; first = next) {
        next = first->next;
        free(first->block);
        free(first);
    }
}

/* Its large results that have been released come back to it: fresh pages are slow to touch. */
static context *take_context(vf_model *model) {
    context *own;
    result *returned = NULL;
    os_acquire(&model->lock);
    forget_workers_after_fork(model);
    if ((own = model->idle) != NULL) {
        model->idle = own->next;
        returned = own->returned;
        own->returned = NULL;
        own->returned_count = 0;
    }
    os_release(&model->lock);
    for (result *each = returned; each; each = each->next)
        call_executor(model, ADOPT, WORD(own), WORD(&each->block), 0);
    free_results(returned);
    return own ? own : new_context(model);
}

static int explain(const context *own, word status, const vf_signature *entry,
                   const vf_tensor *inputs) {
    const context_record *record = &own->record;
    if (status == STATUS_CANCELLED)
        return fail(VF_CANCELLED, "the call was cancelled");
    message[0] = '\0';
    for (const char *pattern = POINTER(const char *, record->message); *pattern; pattern++) {
        int is_blank = *pattern == '%';
        pattern += is_blank;
        if (!is_blank || *pattern == '%')
            say("%c", *pattern);
        else if (*pattern == 's' && inputs)
            say_shape(&inputs[record->first_number]);
        else if (*pattern == '3')
            say_thousands(record->first_number);
        else
            say_number(*pattern == '1' ? record->first_number : record->second_number);
    }
    for (size_t at = 0; status == STATUS_BAD_INPUT && inputs && at < entry->input_count; at++) {
        say("%s%s is ", at ? ", " : " (", entry->inputs[at].name);
        say_shape(&inputs[at]);
        say(at + 1 == entry->input_count ? ")" : "");
    }
    return status == STATUS_DEVICE_FAILED ? VF_DEVICE_ERROR : VF_INPUT_ERROR;
}

static const char *kinds_of(const vf_model *model, const vf_signature *entry) {
    return model->kinds[entry - model->entries];
}

static int call(context *own, word function, const vf_signature *entry, const vf_tensor *inputs) {
    word status;
    size_t count = entry ? entry->input_count + strlen(kinds_of(own->model, entry)) : 0;
    for (size_t at = 0; at < count; at++) {
        own->inputs[at].data = WORD(inputs[at].data);
        own->inputs[at].rank = inputs[at].rank;
        own->inputs[at].shape = WORD(inputs[at].shape);
        ((word *)(own->request + 1))[at] = WORD(&own->inputs[at]);
    }
    own->request->function = function;
    own->request->poll_interval = own->stop.should_stop ? 0 : -1;
    if (own->model->draws_entropy && !os_random(&own->request->seed))
        return fail(VF_DEVICE_ERROR, "the system gives no random numbers");
    status = call_executor(own->model, CALL, WORD(own->request), 0, 0);
    return status ? explain(own, status, entry, inputs) : 0;
}

static int initialize(vf_model *model, word function) {
    int status;
    if (!function)
        return bad_manifest(model);
    if (!(model->initialized = new_context(model)))
        return out_of_memory();
    status = call(model->initialized, function, NULL, NULL);
    call_executor(model, SETTLE, WORD(model->initialized), 0, 0);
    return status;
}

/* The program itself checks the shape. */
static int check_input(const vf_port *port, const vf_tensor *input) {
    const char *given = vf_dtype_name(input->dtype);
    int is_empty = 0;
    if (input->dtype != port->dtype)
        return fail(VF_INPUT_ERROR, "input '%s' must be %s, but is %s", port->name,
                    vf_dtype_name(port->dtype), given ? given : "of no known type");
    if (input->rank < 0 || (input->rank && !input->shape))
        return fail(VF_INPUT_ERROR, "input '%s' has no shape", port->name);
    for (int axis = 0; axis < input->rank; axis++)
        is_empty |= !input->shape[axis];
    if (!is_empty && !input->data)
        return fail(VF_INPUT_ERROR, "input '%s' has no data", port->name);
    if (!is_empty && (uintptr_t)input->data & (vf_dtype_bytes(port->dtype) - 1))
        return fail(VF_INPUT_ERROR, "input '%s' is not aligned to its elements", port->name);
    return 0;
}

/* NULL if there is none. */
static const vf_signature *entry_named(const vf_model *model, const char *name) {
    const vf_signature *entry = model->entries, *end = entry + model->entry_count;
    while (name && entry < end && strcmp(entry->name, name) != 0)
        entry++;
    if (entry == end) {
        fail(VF_INPUT_ERROR, "no entry point '%s'; there are ", name);
        for (entry = model->entries; entry < end; entry++)
            say("%s%s", entry == model->entries ? "" : ", ", entry->name);
        return NULL;
    }
    return entry;
}

static int check_arguments(const vf_signature *entry, const vf_tensor *inputs, size_t input_count,
                           const vf_tensor *outputs, size_t output_count) {
    if ((input_count && !inputs) || (output_count && !outputs))
        return fail(VF_INPUT_ERROR, "the model, the inputs or the outputs are NULL");
    if (input_count != entry->input_count || output_count != entry->output_count)
        return fail(VF_INPUT_ERROR,
                    "got %u inputs and room for %u outputs; the model takes %u and gives %u",
                    (unsigned)input_count, (unsigned)output_count, (unsigned)entry->input_count,
                    (unsigned)entry->output_count);
    for (size_t at = 0; at < input_count; at++)
        if (check_input(&entry->inputs[at], &inputs[at]))
            return VF_INPUT_ERROR;
    return 0;
}

static size_t header_bytes(int rank) {
    return sizeof(result) + ((size_t)rank * sizeof(word) + 15) / 16 * 16;
}

static size_t tensor_bytes(vf_dtype dtype, int rank, const int64_t *shape) {
    size_t bytes = vf_dtype_bytes(dtype);
    for (int axis = 0; axis < rank; axis++)
        bytes *= (size_t)shape[axis];
    return bytes;
}

/* An input, a constant, or memory that an earlier output has taken, is copied. */
static int give_output(context *own, const vf_port *port, const output_record *row,
                       vf_tensor *output) {
    const word *shape = (const word *)(row + 1);
    size_t shape_bytes = (size_t)port->rank * sizeof(word), header = header_bytes(port->rank);
    size_t bytes = tensor_bytes(port->dtype, port->rank, (const int64_t *)shape);
    void *block = NULL;
    result *owner;
    if (bytes >= LEAST_TAKEN_BYTES)
        call_executor(own->model, TAKE, WORD(own), row->block, WORD(&block));
    if (!(owner = (result *)malloc(header + (block ? 0 : bytes)))) {
        free(block);
        return out_of_memory();
    }
    owner->model = own->model;
    owner->home = own;
    owner->block = block;
    owner->bytes = row->bytes;
    output->dtype = port->dtype;
    output->rank = port->rank;
    output->shape = (const int64_t *)memcpy(owner + 1, shape, shape_bytes);
    output->data = block ? POINTER(void *, row->data) : (char *)owner + header;
    if (block) {
        os_acquire(&own->model->lock);
        own->model->references++;
        os_release(&own->model->lock);
    } else if (bytes)
        memcpy(output->data, POINTER(const void *, row->data), bytes);
    return 0;
}

/* A storage that is still its input stays zeroed. */
static int give_outputs(context *own, const vf_signature *entry, const vf_tensor *inputs,
                        vf_tensor *outputs) {
    const output_record *row = POINTER(const output_record *, own->request->outputs);
    const char *kinds = kinds_of(own->model, entry);
    size_t shown = entry->output_count, count = shown + strlen(kinds);
    for (size_t at = 0; at < count; at++) {
        if (at >= shown && kinds[at - shown] == 's' &&
            row->data == WORD(inputs[entry->input_count + at - shown].data))
            memset(&outputs[at], 0, sizeof *outputs);
        else if (give_output(own, &entry->outputs[at], row, &outputs[at])) {
            while (at--)
                vf_release(&outputs[at]);
            return VF_DEVICE_ERROR;
        }
        row = (const output_record *)((const word *)(row + 1) + entry->outputs[at].rank);
    }
    return 0;
}

/* The inputs and the outputs end with the state. */
static int run_entry(vf_model *model, const vf_signature *entry, const vf_tensor *inputs,
                     vf_tensor *outputs, stopper stop) {
    context *own = take_context(model);
    int status;
    if (!own)
        return out_of_memory();
    own->stop = stop;
    status = call(own, model->functions[entry - model->entries], entry, inputs);
    status = status ? status : give_outputs(own, entry, inputs, outputs);
    os_acquire(&model->lock);
    own->next = model->idle;
    model->idle = own;
    os_release(&model->lock);
    return status;
}

/* Drops a reference. An open model keeps a few released results, for its next call. */
static void let_go(vf_model *model, result *owner) {
    int is_last;
    os_acquire(&model->lock);
    if (owner && !model->is_closed && owner->bytes <= MOST_KEPT_BYTES &&
        owner->home->returned_count < 2 * model->most_outputs) {
        owner->next = owner->home->returned;
        owner->home->returned = owner;
        owner->home->returned_count++;
        owner = NULL;
    }
    is_last = !--model->references;
    os_release(&model->lock);
    free_results(owner);
    if (is_last)
        free(model);
}

void vf_release(vf_tensor *output) {
    result *owner;
    if (!output || !output->shape)
        return;
    owner = POINTER(result *, output->shape) - 1;
    owner->next = NULL;
    memset(output, 0, sizeof *output);
    if (owner->block)
        let_go(owner->model, owner);
    else
        free(owner);
}

static void free_contexts(const vf_model *model, context *first) {
    for (context *next; first; first = next) {
        next = first->next;
        call_executor(model, CLOSE, WORD(first), 0, 0);
        free_results(first->returned);
        free(first);
    }
}

void vf_close(vf_model *model) {
    if (!model)
        return;
    os_acquire(&model->lock);
    model->is_closed = 1;
    os_release(&model->lock);
    forget_workers_after_fork(model);
    if (model->workers) {
        call_executor(model, STOP, model->pool, 0, 0);
        while (model->workers->count)
            os_join_thread(model->workers->threads[--model->workers->count]);
        free(model->workers);
    }
    free_contexts(model, model->idle);
    free_contexts(model, model->initialized);
    for (int which = 0; which < IMAGE_COUNT; which++)
        if (model->images[which].start)
            os_unmap_pages(model->images[which]);
    if (model->mapped_file.start)
        os_unmap_file(model->mapped_file);
    for (kept *each = model->allocations, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    let_go(model, NULL);
}
