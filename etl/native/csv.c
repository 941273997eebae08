// Well-formed CSV. A quote mark opens a field only at the field's start, and a bare empty field is null.
#include "cells.h"

// Gives the end of the field, or NULL if its quote is never closed.
static inline const Byte *field(const Grid *grid, const Byte *at, const Byte *end, Byte delimiter,
                                Cell *cell) {
    const Byte *start = at;
    if (at == end || *at != '"') {
        SKIP_TO(at, end, (bytes == delimiter) | (bytes == '\n') | (bytes == '\r'));
        *cell = cell_of(grid, start, at, at == start ? NULL_CELL : PLAIN);
        return at;
    }
    for (int state = PLAIN;; state = ESCAPED) {
        at++;
        SKIP_TO(at, end, bytes == '"');
        if (at == end) return NULL;
        if (++at == end || *at != '"') {
            *cell = cell_of(grid, start + 1, at - 1, state);
            return at;
        }
    }
}

// Gives the number of records, or -1 at one that is ragged or wrongly quoted. An empty line is all nulls.
int64_t csv_find(const Grid *given, int64_t delimiter) {
    const Grid grid = *given;
    const Byte *at = grid.text, *end = at + grid.size;
    int64_t row = 0;
    for (; at < end; row++) {
        if (row == grid.rows) return -1;
        const bool empty = *at == '\n' || *at == '\r';
        for (int64_t column = 0; column < grid.width; column++) {
            if (column && !empty && (at == end || *at++ != delimiter)) return -1;
            Cell cell;
            if (!(at = field(&grid, at, end, (Byte)delimiter, &cell))) return -1;
            grid.cells[row * grid.width + column] = cell;
            grid.sizes[column] += cell.size;
        }
        if (!(at = after_line_end(at, end))) return -1;
    }
    return row;
}

static Byte *undouble_quotes(Byte *out, const Byte *from, const Byte *to) {
    while (from < to) {
        *out++ = *from;
        from += 1 + (*from == '"');
    }
    return out;
}

void csv_copy(const Grid *grid, int64_t rows, const Column *columns) {
    copy_cells(grid, rows, columns, undouble_quotes);
}
