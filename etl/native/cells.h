// A block of text becomes Arrow columns in two passes: one finds the cells, and one copies them out.
#pragma once

#include "bytes.h"

enum { ABSENT, NULL_CELL, PLAIN, ESCAPED };

typedef struct {
    uint32_t start;
    uint32_t size : 30, state : 2;
} Cell;

// `data` has room for the column's cells, and two steps to spare.
typedef struct {
    Byte *valid;
    int32_t *offsets;
    Byte *data;
} Column;

typedef struct {
    const Byte *text;
    int64_t size, rows, width;
    Cell *cells;    // row after row
    int64_t *sizes; // the sum of each column's cells
} Grid;

// Never writes more than it reads.
typedef Byte *Unescape(Byte *out, const Byte *from, const Byte *to);

static inline Cell cell_of(const Grid *grid, const Byte *from, const Byte *to, int state) {
    return (Cell){(uint32_t)(from - grid->text), (uint32_t)(to - from), (uint32_t)state};
}

static inline void copy_cells(const Grid *grid, int64_t rows, const Column *columns, Unescape *unescape) {
    enum { STRIPE = 128 }; // rows whose text stays in the cache while every column takes its share
    const Byte *text = grid->text, *end = text + grid->size;
    const int64_t width = grid->width;
    for (int64_t at = 0; at < width; at++) columns[at].offsets[0] = 0;
    for (int64_t top = 0; top < rows; top += STRIPE) {
        const int64_t bottom = top + STRIPE < rows ? top + STRIPE : rows;
        for (int64_t at = 0; at < width; at++) {
            const Column column = columns[at];
            const Cell *cells = grid->cells + at;
            Byte *out = column.data + column.offsets[top];
            for (int64_t eighth = top; eighth < bottom; eighth += 8) {
                unsigned valid = 0;
                for (int64_t row = eighth; row < eighth + 8 && row < bottom; row++) {
                    const Cell cell = cells[row * width];
                    const Byte *from = text + cell.start;
                    out = cell.state == ESCAPED ? unescape(out, from, from + cell.size)
                                                : append(out, from, cell.size, end);
                    column.offsets[row + 1] = (int32_t)(out - column.data);
                    valid |= (unsigned)(cell.state >= PLAIN) << (row - eighth);
                }
                column.valid[eighth / 8] = (Byte)valid;
            }
        }
    }
}
