// JSON Lines whose values have the expected kinds. Values that are not wanted are checked all the same.
#include "cells.h"
#include "json_tokens.h"

enum { MAX_SKIPPED_DEPTH = 32 };
enum { SPARE_MISSES = 10000 }; // and one for each byte read: many keys in no order are quicker in Arrow
enum { UNEXPECTED, ONLY_NULL, BOOLEAN, INTEGER, NUMBER, STRING, OBJECT, PART_OF_OBJECT };

// One for each column of the grid. The first is the row itself, and an object's fields follow each other.
typedef struct {
    const Byte *key; // with its quote marks
    int64_t key_size, kind, first_field, fields;
} Node;

typedef struct {
    Grid grid;
    const Node *nodes;
    const Byte *end;
    Cell *row;
    int64_t misses; // keys that were compared in vain
} Reader;

static const Byte *skip(const Byte *at, const Byte *end, int depth) {
    bool escaped;
    if (at == end) return NULL;
    if (*at == '"') return string(at, end, &escaped);
    if (*at == 'n') return WORD(at, end, "null");
    if (*at == 't' || *at == 'f') return boolean(at, end);
    if (*at != '[' && *at != '{') return number(at, end, false);
    if (depth == MAX_SKIPPED_DEPTH) return NULL;
    const Byte close = *at == '[' ? ']' : '}';
    at = spaces(at + 1, end);
    for (bool more = at == end || *at != close; more;) {
        if (close == '}' && !((at = string(at, end, &escaped)) && (at = mark(at, end, ':')))) return NULL;
        if (!(at = skip(at, end, depth + 1))) return NULL;
        const Byte *next = mark(at, end, ',');
        if ((more = next)) at = next;
    }
    return mark(at, end, close);
}

// Keys are padded, so that a whole step of each can be read.
static inline bool starts_with(const Byte *at, const Byte *end, const Node *node) {
    if (node->key_size > STEP)
        return end - at >= node->key_size && !__builtin_memcmp(at, node->key, (size_t)node->key_size);
    return first((Matches)(load(at, end) != load(node->key, node->key + STEP))) >= node->key_size;
}

static const Byte *object(Reader *reader, const Byte *at, const Node *node);

static inline const Byte *value(Reader *reader, const Byte *at, int64_t column) {
    const Node *node = reader->nodes + column;
    const Byte *end = reader->end, *from = at, *to = at;
    int state = PLAIN;
    bool escaped;
    if (at == end || node->kind == UNEXPECTED || reader->row[column].state != ABSENT) return NULL;
    if (*at == 'n') {
        at = WORD(at, end, "null");
        state = NULL_CELL;
    } else if (node->kind == STRING) {
        if (!(at = string(at, end, &escaped))) return NULL;
        from++;
        to = at - 1;
        state = escaped ? ESCAPED : PLAIN;
    } else if (node->kind >= OBJECT) {
        at = object(reader, at, node);
    } else if (node->kind == ONLY_NULL) {
        return NULL;
    } else {
        to = at = node->kind == BOOLEAN ? boolean(at, end) : number(at, end, node->kind == INTEGER);
    }
    if (!at) return NULL;
    reader->row[column] = cell_of(&reader->grid, from, to, state);
    reader->grid.sizes[column] += to - from;
    return at;
}

static const Byte *object(Reader *reader, const Byte *at, const Node *node) {
    const Byte *end = reader->end;
    const Node *fields = reader->nodes + node->first_field;
    const int64_t count = node->fields;
    if (!(at = mark(at, end, '{'))) return NULL;
    int64_t field = 0; // keys mostly come in the schema's order, so the search goes on from the last one
    for (bool more = at == end || *at != '}'; more;) {
        int64_t untried = count;
        for (; untried && !starts_with(at, end, fields + field); untried--)
            field = field + 1 < count ? field + 1 : 0;
        if ((reader->misses += count - untried) > (at - reader->grid.text) + SPARE_MISSES) return NULL;
        if (untried) {
            if (!(at = mark(at + fields[field].key_size, end, ':'))) return NULL;
            at = value(reader, at, node->first_field + field);
            field = field + 1 < count ? field + 1 : 0;
        } else {
            bool escaped; // if so, it might be another spelling of a wanted key
            if (node->kind != PART_OF_OBJECT || !(at = string(at, end, &escaped)) || escaped) return NULL;
            if ((at = mark(at, end, ':'))) at = skip(at, end, 0);
        }
        if (!at) return NULL;
        const Byte *next = mark(at, end, ',');
        if ((more = next)) at = next;
    }
    return mark(at, end, '}');
}

// Gives the number of lines, or -1 at one that is not as expected. A key that comes twice is not.
int64_t json_find(const Grid *grid, const Node *nodes) {
    Reader reader = {*grid, nodes, grid->text + grid->size, grid->cells, 0};
    int64_t row = 0;
    for (const Byte *at = grid->text; at < reader.end; row++, reader.row += grid->width) {
        if (row == grid->rows) return -1;
        __builtin_memset(reader.row, 0, (size_t)grid->width * sizeof(Cell));
        if (!(at = object(&reader, at, nodes)) || !(at = after_line_end(at, reader.end))) return -1;
    }
    return row;
}

static Byte *utf8(Byte *out, uint32_t code) {
    const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (Byte)(more ? 0xFF80u >> more | code >> 6 * more : code);
    for (int left = more - 1; left >= 0; left--) *out++ = 0x80 | (code >> 6 * left & 0x3F);
    return out;
}

static Byte *unescape(Byte *out, const Byte *from, const Byte *to) {
    while (from < to) {
        if (*from == '\\') {
            uint32_t code;
            from = escape(from, to, &code);
            out = utf8(out, code);
        } else {
            *out++ = *from++;
        }
    }
    return out;
}

void json_copy(const Grid *grid, int64_t rows, const Column *columns) {
    copy_cells(grid, rows, columns, unescape);
}

static inline bool is_numeral(Byte byte) { return is_digit(byte) || byte == '.'; }

// Whether any text has 17 digits and points in a row, 16 before an `e`, or a negative exponent.
int64_t json_has_long_numeral(const Byte *text, int64_t size) {
    const Byte *end = text + size;
    // A run of 16 covers a whole half of some step.
    for (int64_t step = 0; step < size; step += STEP) {
        const Byte *at = text + step;
        const Vector bytes = load(at, end);
        const Matches others = (Matches)((Vector)(bytes - '.') > '9' - '.');
        uint64_t halves[2];
        copy(halves, &others, STEP);
        const Matches powers = (Matches)(((bytes | 0x20) == 'e') & (load(at + 1, end) == '-'));
        if (halves[0] && halves[1] && first(powers) == STEP) continue;
        int run = 0;
        for (const Byte *near = step ? at - STEP : at; near < end && near - at < 2 * STEP; near++) {
            const bool power = (*near | 0x20) == 'e';
            if (power && (run == 16 || (run && end - near > 2 && near[1] == '-' && is_digit(near[2]))))
                return true;
            run = is_numeral(*near) ? run + 1 : 0;
            if (run == 17) return true;
        }
    }
    return false;
}
