/* From a module's bytes to a model. */

enum { HOST, KERNELS, EXECUTOR, IMAGE_COUNT };
enum { ENTER, CALL, TAKE, ADOPT, SETTLE, CLOSE, START, STOP, SYMBOL_COUNT };

typedef union kept {
    union kept *next;
    word alignment;
} kept;

struct vf_model {
    /* These don't change after loading. */
    archive zip;
    span mapped_file, images[IMAGE_COUNT];
    kept *allocations;
    service_table services;
    context_record first_context; /* What each context starts as. */
    word symbols[SYMBOL_COUNT], *functions;
    const char *variant;
    vf_signature *entries; /* The state's ports follow those that a signature counts. */
    const char **kinds;    /* For each entry point, the first letter of each state's kind. */
    size_t entry_count, most_inputs, most_outputs, most_output_words;
    int draws_entropy, is_short_of_memory;
    struct context *initialized; /* It holds what the initializers have stored in globals. */

    os_lock lock; /* It guards the rest. */
    struct context *idle;
    size_t references; /* One for the open model, and one for each large result. */
    int is_closed;
    word pool;
    struct workers *workers;
};

static int initialize(vf_model *model, word function);

/* Zeroed memory that lasts until vf_close. */
static void *keep(vf_model *model, size_t count, size_t size) {
    kept *header =
        count < SIZE_MAX / 2 / size ? (kept *)calloc(1, sizeof(kept) + count * size) : NULL;
    if (!header) {
        model->is_short_of_memory = 1;
        return NULL;
    }
    header->next = model->allocations;
    model->allocations = header;
    return header + 1;
}

/* NULL if it is no string. */
static const char *text_of(vf_model *model, span value) {
    char *text = first_of(value) == '"' ? (char *)keep(model, string_length(value), 1) : NULL;
    if (text)
        decode_string(value, text);
    return text;
}

static int bad_manifest(const vf_model *model) {
    return model->is_short_of_memory ? out_of_memory()
                                     : damaged(&model->zip, "its manifest is wrong");
}

static int read_port(vf_model *model, span row, vf_port *port) {
    span sizes = member(row, "shape"), size = first_item(sizes);
    const char *dtype = text_of(model, member(row, "dtype"));
    size_t rank = item_count(sizes);
    int64_t *shape = (int64_t *)keep(model, rank, sizeof *shape);
    const char **symbols = (const char **)keep(model, rank, sizeof *symbols);
    port->name = text_of(model, member(row, "name"));
    port->rank = (int)rank;
    port->shape = shape;
    port->symbols = symbols;
    if (!port->name || !dtype || !shape || !symbols)
        return bad_manifest(model);
    for (size_t axis = 0; axis < rank; axis++, size = next_item(size)) {
        shape[axis] = whole_number(size);
        symbols[axis] = text_of(model, size);
    }
    for (int number = VF_FLOAT32; number <= VF_INT2; number++)
        if (!strcmp(dtype, vf_dtype_name((vf_dtype)number))) {
            port->dtype = (vf_dtype)number;
            return 0;
        }
    return fail(VF_LOAD_ERROR, "%s has %s values, which this library lacks", model->zip.name,
                dtype);
}

static int read_ports(vf_model *model, span rows, span state, const vf_port **ports,
                      size_t *count) {
    vf_port *port =
        (vf_port *)keep(model, (*count = item_count(rows)) + item_count(state), sizeof *port);
    int status = (*ports = port) != NULL ? 0 : out_of_memory();
    for (span row = first_item(rows); row.size && !status; row = next_item(row))
        status = read_port(model, row, port++);
    for (span row = first_item(state); row.size && !status; row = next_item(row))
        status = read_port(model, row, port++);
    return status;
}

/* NULL unless each is a value, a storage, or a length with an axis. */
static const char *read_kinds(vf_model *model, span state) {
    char *kinds = (char *)keep(model, item_count(state) + 1, 1), *next = kinds;
    for (span row = first_item(state); kinds && row.size; row = next_item(row), next++) {
        *next = (char)first_of(after(member(row, "kind"), 1));
        if (!*next || !strchr(item_count(member(row, "shape")) ? "vsl" : "v", *next))
            return NULL;
    }
    return kinds;
}

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static int read_entry_points(vf_model *model, span rows) {
    vf_signature *entry = (vf_signature *)keep(model, item_count(rows), sizeof *entry);
    const char **kinds = (const char **)keep(model, item_count(rows), sizeof *kinds);
    model->kinds = kinds;
    if (!(model->entries = entry) || !kinds || !(model->entry_count = item_count(rows)))
        return bad_manifest(model);
    for (span row = first_item(rows); row.size; row = next_item(row), entry++) {
        span state = member(row, "state");
        size_t words = 0, held = item_count(state);
        int status =
            read_ports(model, member(row, "inputs"), state, &entry->inputs, &entry->input_count);
        if (!status)
            status = read_ports(model, member(row, "outputs"), state, &entry->outputs,
                                &entry->output_count);
        if (status || !(entry->name = text_of(model, member(row, "name"))) ||
            !(*kinds++ = read_kinds(model, state)))
            return status ? status : bad_manifest(model);
        for (size_t at = 0; at < entry->output_count + held; at++)
            words += sizeof(output_record) / sizeof(word) + (size_t)entry->outputs[at].rank;
        model->most_inputs = larger(model->most_inputs, entry->input_count + held);
        model->most_outputs = larger(model->most_outputs, entry->output_count + held);
        model->most_output_words = larger(model->most_output_words, words);
    }
    return 0;
}

static int check_versions(vf_model *model, span manifest, span host) {
    const char *name = model->zip.name,
               *writer = text_of(model, member(manifest, "compiler_version"));
    word format = whole_number(member(manifest, "format_version"));
    if (format < 1)
        return not_a_module(&model->zip);
    if (format == 1)
        return fail(VF_LOAD_ERROR,
                    "%s has format 1, which only Python runs; compile the model again", name);
    if (format > FORMAT_VERSION ||
        whole_number(member(manifest, "kernel_abi_version")) > KERNEL_ABI_VERSION ||
        whole_number(member(host, "services_version")) > SERVICES_VERSION)
        return fail(VF_LOAD_ERROR,
                    "%s has a later version than this library reads. Write the library again with "
                    "`variform loader c` of Variform %s",
                    name, writer ? writer : "");
    return 0;
}

static void say_names(vf_model *model, span rows) {
    const char *separator = "";
    for (span row = first_item(rows); row.size; row = next_item(row), separator = ", ") {
        const char *name = text_of(model, member(row, "name"));
        say("%s%s", separator, name ? name : "");
    }
}

static int no_variant(vf_model *model, span manifest) {
    const char *name = model->zip.name;
    if (!member(member(manifest, "programs"), "cpu").size)
        return fail(VF_LOAD_ERROR,
                    "%s has only Vulkan code, and this library runs on CPUs. Run it from Python, "
                    "or compile the model again with a CPU among the targets",
                    name);
    if (!first_item(member(manifest, "hosts")).size)
        return fail(VF_LOAD_ERROR, "%s has no compiled host program; run it from Python", name);
    fail(VF_DEVICE_ERROR, "%s has no variant for this CPU; it has ", name);
    say_names(model, member(manifest, "variants"));
    say(". Compile it with --target " PLAINEST_TARGET ", or with the default targets");
    return VF_DEVICE_ERROR;
}

/* Reads all that can be read before any of the module's code runs. */
static int read_module(vf_model *model, int skips_weights, span *manifest, span *host) {
    int status = check_archive(&model->zip, skips_weights);
    if (status)
        return status;
    *manifest = after(find_entry(&model->zip, "manifest.json"), 0);
    *host = member(member(*manifest, "hosts"), CODE_FORMAT);
    if ((status = check_versions(model, *manifest, *host)) != 0)
        return status;
    return host->size ? read_entry_points(model, member(*manifest, "entry_points"))
                      : no_variant(model, *manifest);
}

/* An image's first word is for the address of the services. */
static int map_image(vf_model *model, int which, span code) {
    word services = WORD(&model->services);
    void *pages;
    if (code.size < sizeof services)
        return damaged(&model->zip, "some of its code is missing");
    if (!(pages = os_map_pages(code.size)))
        return out_of_memory();
    model->images[which].start = (const unsigned char *)pages;
    model->images[which].size = code.size;
    memcpy(pages, code.start, code.size);
    memcpy(pages, &services, sizeof services);
    if (!os_make_executable(pages, code.size))
        return fail(VF_DEVICE_ERROR, "this system doesn't let generated code run");
    return 0;
}

/* The address at an offset in an image, or 0. */
static word address_in(const vf_model *model, int which, span offset) {
    return WORD(part_of(model->images[which], (uint64_t)whole_number(offset), 1).start);
}

static int choose_variant(vf_model *model, span manifest, span host, const char *forced,
                          span *row) {
    span symbols = member(host, "symbols"), rows = member(host, "variants");
    word enter = address_in(model, HOST, member(symbols, "enter")), position = 0;
    word detect = address_in(model, HOST, member(symbols, "detect"));
    word choose = address_in(model, HOST, member(symbols, "select"));
    context_record *context = &model->first_context;
    context->globals =
        WORD(keep(model, (size_t)whole_number(member(host, "global_words")), sizeof(word)));
    if (!enter || !detect || !choose || !context->globals)
        return bad_manifest(model);
    context->features = os_arm_features(); /* On x86, `detect` replaces them. */
    os_call(enter, detect, WORD(context), 0, 0);
    if (os_call(enter, choose, WORD(context), 0, 0))
        return no_variant(model, manifest);
    for (*row = first_item(rows); row->size && position < 64; *row = next_item(*row), position++) {
        if (!(model->variant = text_of(model, member(*row, "name"))))
            return bad_manifest(model);
        if (forced ? strcmp(forced, model->variant) != 0 : position != context->variant)
            continue;
        return context->runnable >> position & 1
                   ? 0
                   : fail(VF_DEVICE_ERROR, "this CPU can't run the variant %s", model->variant);
    }
    if (!forced)
        return bad_manifest(model);
    fail(VF_DEVICE_ERROR, "%s has no variant named '%s' for this CPU; it has ", model->zip.name,
         forced);
    say_names(model, rows);
    return VF_DEVICE_ERROR;
}

static int map_variant(vf_model *model, span row) {
    const char *names[SYMBOL_COUNT] = {"enter",  "call",  "take", "adopt",
                                       "settle", "close", SERVE,  "stop"};
    span code = find_entry(&model->zip, text_of(model, member(row, "code")));
    span executor = member(row, "executor"), function = first_item(member(row, "functions"));
    uint64_t start = (uint64_t)whole_number(member(executor, "start"));
    int status = map_image(model, KERNELS, part_of(code, 0, start));
    if (status ||
        (status = map_image(model, EXECUTOR, part_of(code, start, code.size - start))) != 0)
        return status;
    model->first_context.kernels = WORD(model->images[KERNELS].start);
    model->first_context.executor = WORD(model->images[EXECUTOR].start);
    for (int at = 0; at < SYMBOL_COUNT; at++)
        if (!(model->symbols[at] =
                  address_in(model, EXECUTOR, member(member(executor, "symbols"), names[at]))))
            return bad_manifest(model);
    if (!(model->functions = (word *)keep(model, model->entry_count, sizeof(word))))
        return out_of_memory();
    for (size_t at = 0; at < model->entry_count; at++, function = next_item(function))
        if (!(model->functions[at] = address_in(model, HOST, function)))
            return bad_manifest(model);
    return 0;
}

static int place_weights(vf_model *model) {
    span weights = find_entry(&model->zip, "weights.bin");
    word address = WORD(weights.start);
    if (!address)
        return damaged(&model->zip, "'weights.bin' is missing");
    if (address % 64) {
        if (!(address = WORD(keep(model, weights.size + 64, 1))))
            return out_of_memory();
        address += 64 - address % 64;
        memcpy(POINTER(void *, address), weights.start, weights.size);
    }
    model->first_context.weights = address;
    return 0;
}

static int count_threads(vf_model *model, long count) {
    const char *setting = getenv("VARIFORM_THREADS");
    char *rest = NULL;
    if (!count && setting && *setting) {
        count = strtol(setting, &rest, 10);
    } else if (!count) {
        count = os_core_count();
        count = count < 1 ? 1 : count > MOST_THREADS ? (long)MOST_THREADS : count;
    }
    if (count < 1 || count > MOST_THREADS || (rest && *rest))
        return fail(VF_DEVICE_ERROR, "%s must be a whole number from 1 to %d",
                    rest ? "VARIFORM_THREADS" : "threads", MOST_THREADS);
    model->first_context.threads = count;
    return 0;
}

static int start_model(vf_model *model, const vf_options *options) {
    span manifest = {NULL, 0}, host = manifest, row = manifest;
    int status;
    model->services.allocate = WORD(malloc);
    model->services.free = WORD(free);
    model->services.copy = WORD(memmove);
    model->services.fill = WORD(memset);
    os_services(&model->services);
    model->first_context.pool = WORD(&model->pool);
    if ((status = count_threads(model, options->threads)) != 0 ||
        (status = read_module(model, options->skip_weight_checksum, &manifest, &host)) != 0 ||
        (status = place_weights(model)) != 0 ||
        (status = map_image(model, HOST,
                            find_entry(&model->zip, text_of(model, member(host, "code"))))) != 0 ||
        (status = choose_variant(model, manifest, host, options->variant, &row)) != 0 ||
        (status = map_variant(model, row)) != 0)
        return status;
    model->draws_entropy = first_of(member(host, "draws_entropy")) == 't';
    return initialize(model, address_in(model, HOST, member(row, "initialize")));
}

static vf_model *new_model(const char *name, const void *bytes, size_t size) {
    vf_model *model = (vf_model *)calloc(1, sizeof *model);
    if (model) {
        model->zip.name = name;
        model->zip.file.start = (const unsigned char *)bytes;
        model->zip.file.size = size;
        model->references = 1;
        os_prepare_lock(&model->lock);
    }
    return model;
}

/* From the file at `path`, or without one from `bytes`. */
static int load(const char *path, const void *bytes, size_t size, const vf_options *options,
                vf_model **loaded) {
    const vf_options defaults = {0, NULL, 0};
    vf_model *model;
    int status = 0;
    if (loaded)
        *loaded = NULL;
    if (!loaded || (!path && !bytes))
        return fail(VF_INPUT_ERROR, "the module, or the place for the model, is NULL");
    if (!(model = new_model(path ? path : "the module", bytes, size)))
        return out_of_memory();
    if (path) {
        status = os_map_file(path, &model->mapped_file);
        model->zip.file = model->mapped_file;
    }
    if (status || (status = start_model(model, options ? options : &defaults)) != 0)
        vf_close(model);
    else
        *loaded = model;
    return status;
}

int vf_load(const char *path, const vf_options *options, vf_model **model) {
    return load(path, NULL, 0, options, model);
}

int vf_load_memory(const void *bytes, size_t size, const vf_options *options, vf_model **model) {
    return load(NULL, bytes, size, options, model);
}

const char *vf_variant(const vf_model *model) { return model ? model->variant : NULL; }

const vf_signature *vf_entry_point(const vf_model *model, size_t position) {
    return model && position < model->entry_count ? &model->entries[position] : NULL;
}
