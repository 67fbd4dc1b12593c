/* Reading JSON where it lies. A value is the text from its first character to the end of the
 * document. One that is missing is empty, and so are all its parts. */

static int first_of(span value) { return value.size ? value.start[0] : 0; }

/* Moves on by some bytes, and past any white space. */
static span after(span text, size_t count) {
    while (count < text.size && text.start[count] && text.start[count] <= ' ')
        count++;
    return count < text.size ? part_of(text, count, text.size - count) : part_of(text, 0, 0);
}

/* The bytes of a string, with its quotes. */
static size_t string_length(span value) {
    size_t at = 1;
    while (at < value.size && value.start[at] != '"')
        at += value.start[at] == '\\' ? 2 : 1;
    return at + 1;
}

/* The next item of the list or object that this is in. For a key, that is the next key. */
static span next_item(span value) {
    for (long depth = 0; value.size && depth >= 0;) {
        int first = first_of(value);
        value = after(value, first == '"' ? string_length(value) : 1);
        if (first == ',' && !depth)
            return value;
        depth += (first == '[' || first == '{') - (first == ']' || first == '}');
    }
    return part_of(value, 0, 0);
}

static span first_item(span value) {
    span item = after(value, 1);
    int is_nested = first_of(value) == '[' || first_of(value) == '{';
    return is_nested && first_of(item) != ']' && first_of(item) != '}' ? item : part_of(item, 0, 0);
}

static size_t item_count(span list) {
    size_t count = 0;
    for (span item = first_item(list); item.size; item = next_item(item))
        count++;
    return count;
}

static span member(span object, const char *key) {
    span item = first_item(object);
    while (item.size && !is_text(part_of(item, 1, string_length(item) - 2), key))
        item = next_item(item);
    return after(after(item, string_length(item)), 1);
}

/* -1 for anything but a whole number of 18 digits or fewer. */
static word whole_number(span value) {
    word number = 0;
    size_t at = 0;
    for (; at < value.size && value.start[at] >= '0' && value.start[at] <= '9'; at++) {
        if (at == 18)
            return -1;
        number = number * 10 + (value.start[at] - '0');
    }
    return at ? number : -1;
}

/* The four hexadecimal digits at `at`. */
static unsigned long code_unit(span value, size_t at) {
    char digits[5] = "";
    if (part_of(value, at, 4).start)
        memcpy(digits, value.start + at, 4);
    return strtoul(digits, NULL, 16) & 0xFFFF;
}

static char *put_utf8(char *text, unsigned long code) {
    int more = (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF);
    *text++ = (char)(more ? (0xFF80u >> more | code >> 6 * more) & 0xFF : code);
    while (more--)
        *text++ = (char)(0x80 | (code >> 6 * more & 0x3F));
    return text;
}

/* `text` is zeroed, and has room for string_length(value) bytes. */
static void decode_string(span value, char *text) {
    static const char letters[] = "btnfr", meanings[] = "\b\t\n\f\r";
    for (size_t at = 1; at + 1 < value.size && value.start[at] != '"'; at++) {
        const char *letter;
        unsigned long code;
        if (value.start[at] != '\\')
            *text++ = (char)value.start[at];
        else if (value.start[++at] != 'u') {
            letter = strchr(letters, value.start[at]);
            *text++ = (char)(letter ? meanings[letter - letters] : value.start[at]);
        } else if (at + 4 < value.size && !memchr(value.start + at, '"', 5)) {
            code = code_unit(value, at + 1);
            at += 4;
            if (code >> 10 == 0x36 && is_text(part_of(value, at + 1, 2), "\\u") &&
                code_unit(value, at + 3) >> 10 == 0x37) {
                code = 0x10000 + ((code & 0x3FF) << 10) + (code_unit(value, at + 3) & 0x3FF);
                at += 6;
            }
            text = put_utf8(text, code);
        }
    }
}
