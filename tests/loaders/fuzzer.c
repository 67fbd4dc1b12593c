/* Feeds the library's parsers random changes of a module, and runs none of its code.
 * Arguments: the module, a seed, and how many changes. Prints how many were accepted. */
#include "variform.c"

static unsigned long long state;

static size_t below(size_t limit) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(state >> 33) % limit;
}

/* A changed copy that has no byte to spare, so that the sanitizer sees any overrun. */
static span changed(span sound, size_t tail) {
    static const char likely[] = "\"\\u{}[],:-9 d8\377\0\1";
    size_t size = below(8) ? sound.size : 1 + below(sound.size);
    unsigned char *bytes = (unsigned char *)memcpy(malloc(size), sound.start, size);
    span copy = {bytes, size};
    for (size_t changes = 1 + below(4); changes; changes--) {
        size_t at = below(2) || size < tail ? below(size) : size - 1 - below(tail);
        for (size_t length = 1 + below(2) * below(8); length && at < size; length--)
            bytes[at++] =
                (unsigned char)(below(3) ? likely[below(sizeof likely - 1)] : (char)below(256));
    }
    return copy;
}

static int parse_archive(span file) {
    vf_model *model = new_model("archive", file.start, file.size);
    span manifest, host;
    int status = read_module(model, 0, &manifest, &host);
    status = status ? status : place_weights(model);
    vf_close(model);
    return status;
}

/* As if its checksum were right. */
static int parse_manifest(span file, span manifest) {
    vf_model *model = new_model("manifest", file.start, file.size);
    span host = member(member(manifest, "hosts"), CODE_FORMAT);
    span code;
    int status;
    find_directory(&model->zip);
    no_variant(model, manifest);
    code = find_entry(&model->zip, text_of(model, member(host, "code")));
    status = check_versions(model, manifest, host) ||
             read_entry_points(model, member(manifest, "entry_points")) ||
             map_image(model, HOST, code) ||
             map_variant(model, first_item(member(host, "variants")));
    vf_close(model);
    return status;
}

int main(int argc, char **argv) {
    archive zip = {"sound", {NULL, 0}, 0, 0};
    long accepted[2] = {0, 0};
    if (argc != 4 || os_map_file(argv[1], &zip.file) || !find_directory(&zip))
        return 1;
    state = strtoull(argv[2], NULL, 10);
    for (long left = strtol(argv[3], NULL, 10); left > 0; left--) {
        span file = changed(zip.file, 700),
             manifest = changed(find_entry(&zip, "manifest.json"), 1);
        accepted[0] += !parse_archive(file);
        accepted[1] += !parse_manifest(zip.file, manifest);
        free(POINTER(void *, file.start));
        free(POINTER(void *, manifest.start));
    }
    printf("%ld %ld\n", accepted[0], accepted[1]);
    return 0;
}
