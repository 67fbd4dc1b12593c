/* Reading an uncompressed zip. Nothing in it is believed before it is checked. */

typedef struct {
    const char *name; /* For messages. */
    span file;
    uint64_t directory, entry_count;
} archive;

typedef struct {
    span name, contents;
    uint32_t checksum;
} archive_entry;

static int damaged(const archive *zip, const char *reason) {
    return fail(VF_LOAD_ERROR, "%s is damaged: %s", zip->name, reason);
}

static int not_a_module(const archive *zip) {
    const char *format = "%s is not a Variform module; `variform compile` makes one";
    return fail(VF_LOAD_ERROR, format, zip->name);
}

/* Its start is NULL unless it lies inside the whole. */
static span part_of(span whole, uint64_t offset, uint64_t size) {
    span part = {NULL, 0};
    if (whole.start && offset <= whole.size && size <= whole.size - offset) {
        part.start = whole.start + offset;
        part.size = (size_t)size;
    }
    return part;
}

/* A little-endian number, or 0 if it lies outside. */
static uint64_t number_at(span whole, uint64_t offset, unsigned size) {
    span part = part_of(whole, offset, size);
    uint64_t number = 0;
    while (part.size)
        number = number << 8 | part.start[--part.size];
    return number;
}

static int is_text(span bytes, const char *text) {
    return bytes.start && bytes.size == strlen(text) && !memcmp(bytes.start, text, bytes.size);
}

/* CRC-32, sixteen bytes at a step. */
typedef uint32_t checksum_table[16][256];

static void prepare_checksums(checksum_table table) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t sum = byte;
        for (int bit = 0; bit < 16 * 8; bit++) {
            sum = sum >> 1 ^ (sum & 1 ? 0xEDB88320u : 0);
            table[bit / 8][byte] = sum;
        }
    }
}

static uint32_t checksum_of_four(checksum_table table, int last, uint32_t bytes) {
    return table[last][bytes & 255] ^ table[last - 1][bytes >> 8 & 255] ^
           table[last - 2][bytes >> 16 & 255] ^ table[last - 3][bytes >> 24];
}

static uint32_t checksum_of(checksum_table table, span bytes) {
    uint32_t sum = 0xFFFFFFFFu, step[4];
    size_t at = 0;
    for (; bytes.size - at >= 16; at += 16) {
        memcpy(step, bytes.start + at, sizeof step);
        sum = checksum_of_four(table, 11, step[1]) ^ checksum_of_four(table, 7, step[2]) ^
              checksum_of_four(table, 3, step[3]) ^ checksum_of_four(table, 15, step[0] ^ sum);
    }
    for (; at < bytes.size; at++)
        sum = sum >> 8 ^ table[0][(sum ^ bytes.start[at]) & 255];
    return ~sum;
}

/* Reads the directory's row at *row, and moves on to the next. Gives 0 if it is broken. */
static int read_entry(span file, uint64_t *row, archive_entry *entry) {
    span fixed = part_of(file, *row, 46), extra, header;
    uint64_t name_size = number_at(fixed, 28, 2), extra_size = number_at(fixed, 30, 2), at = 0;
    /* The size, the stored size and the offset. Those that don't fit are in the field with id 1. */
    uint64_t numbers[3] = {number_at(fixed, 24, 4), number_at(fixed, 20, 4),
                           number_at(fixed, 42, 4)};
    if (number_at(fixed, 0, 4) != 0x02014B50)
        return 0;
    extra = part_of(file, *row + 46 + name_size, extra_size);
    while (at < extra.size && number_at(extra, at, 2) != 1)
        at += 4 + number_at(extra, at + 2, 2);
    for (int which = 0; which < 3; which++)
        if (numbers[which] == 0xFFFFFFFF) {
            numbers[which] = number_at(extra, at + 4, 8);
            at += 8;
        }
    header = part_of(file, numbers[2], 30);
    at = numbers[2] + 30 + number_at(header, 26, 2) + number_at(header, 28, 2);
    entry->name = part_of(file, *row + 46, name_size);
    entry->contents = part_of(file, at, numbers[1]);
    entry->checksum = (uint32_t)number_at(fixed, 16, 4);
    *row += 46 + name_size + extra_size + number_at(fixed, 32, 2);
    return number_at(header, 0, 4) == 0x04034B50 && entry->name.start && entry->contents.start;
}

/* Its start is NULL if there is no such entry. */
static span find_entry(const archive *zip, const char *name) {
    archive_entry entry;
    uint64_t row = zip->directory;
    for (uint64_t at = 0; at < zip->entry_count && read_entry(zip->file, &row, &entry); at++)
        if (name && is_text(entry.name, name))
            return entry.contents;
    return part_of(zip->file, UINT64_MAX, 0);
}

static int find_directory(archive *zip) {
    span file = zip->file;
    for (uint64_t back = 22; back <= file.size && back <= 22 + 0xFFFF; back++) {
        uint64_t end = file.size - back;
        if (number_at(file, end, 4) != 0x06054B50)
            continue;
        zip->entry_count = number_at(file, end + 10, 2);
        zip->directory = number_at(file, end + 16, 4);
        if (number_at(file, end - 20, 4) == 0x07064B50) {
            span wide_end = part_of(file, number_at(file, end - 12, 8), 56);
            zip->entry_count = number_at(wide_end, 32, 8);
            zip->directory = number_at(wide_end, 48, 8);
        }
        return 1;
    }
    return 0;
}

static int check_archive(archive *zip, int skips_weights) {
    const char *broken = "it is cut short, or its directory is broken";
    archive_entry entry;
    checksum_table table;
    uint64_t row;
    if (!zip->file.size)
        return fail(VF_LOAD_ERROR, "%s is empty", zip->name);
    if (!find_directory(zip))
        return is_text(part_of(zip->file, 0, 2), "PK") ? damaged(zip, broken) : not_a_module(zip);
    row = zip->directory;
    for (uint64_t at = 0; at < zip->entry_count; at++)
        if (!read_entry(zip->file, &row, &entry))
            return damaged(zip, broken);
    if (!find_entry(zip, "manifest.json").start)
        return not_a_module(zip);
    prepare_checksums(table);
    row = zip->directory;
    for (uint64_t at = 0; at < zip->entry_count && read_entry(zip->file, &row, &entry); at++)
        if (!(skips_weights && is_text(entry.name, "weights.bin")) &&
            checksum_of(table, entry.contents) != entry.checksum) {
            const char *format = "%s is damaged: the checksum of '%.*s' is wrong";
            return fail(VF_LOAD_ERROR, format, zip->name, (int)entry.name.size, entry.name.start);
        }
    return 0;
}
