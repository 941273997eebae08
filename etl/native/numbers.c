// Columns of text that hold nothing but short, plain numbers: no plus sign, spare zero or exponent.
#include "bytes.h"

enum { DECLINED, INTEGERS, DOUBLES };
enum { MAX_DIGITS = 18, MAX_DOUBLE_DIGITS = 15 };

typedef struct {
    int64_t rows;
    const Byte *valid;
    const int32_t *offsets;
    const Byte *text;
} Strings;

typedef struct {
    uint64_t digits;
    int count, scale; // of its digits, and of those after the point
    bool negative;
} Numeral;

// Its count is 0 if the text is anything else.
static inline Numeral numeral(const Byte *at, const Byte *end) {
    const Numeral none = {0};
    if (at == end || end - at > MAX_DIGITS + 2) return none;
    Numeral found = {.negative = *at == '-'};
    const Byte *lead = at += found.negative;
    for (; at < end && is_digit(*at); at++) found.digits = 10 * found.digits + (*at - '0');
    found.count = (int)(at - lead);
    if (!found.count || (*lead == '0' && found.count > 1)) return none;
    if (at == end) return found;
    if (*at != '.' || ++at == end) return none;
    found.count += found.scale = (int)(end - at);
    for (; at < end && is_digit(*at); at++) found.digits = 10 * found.digits + (*at - '0');
    return at == end ? found : none;
}

// `bounds` gets the least and the greatest. `-0` is no integer.
static bool integers(const Strings column, int64_t *out, int64_t *bounds) {
    int64_t low = INT64_MAX, high = INT64_MIN;
    for (int64_t row = 0; row < column.rows; row++) {
        out[row] = 0;
        if (!is_valid(column.valid, row)) continue;
        const Numeral found =
            numeral(column.text + column.offsets[row], column.text + column.offsets[row + 1]);
        if (!found.count || found.count > MAX_DIGITS || found.scale || (found.negative && !found.digits))
            return false;
        const int64_t number = out[row] = found.negative ? -(int64_t)found.digits : (int64_t)found.digits;
        low = number < low ? number : low;
        high = number > high ? number : high;
    }
    bounds[0] = low;
    bounds[1] = high;
    return true;
}

// Both sides of the division are exact, so its one rounding gives the nearest double.
static bool doubles(const Strings column, double *out) {
    static const double POWERS[] = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6, 1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
    for (int64_t row = 0; row < column.rows; row++) {
        out[row] = 0;
        if (!is_valid(column.valid, row)) continue;
        const Numeral found =
            numeral(column.text + column.offsets[row], column.text + column.offsets[row + 1]);
        if (!found.count || found.count > MAX_DOUBLE_DIGITS) return false;
        const double size = (double)(int64_t)found.digits / POWERS[found.scale];
        out[row] = found.negative ? -size : size;
    }
    return true;
}

int64_t numbers_read(const Strings *column, void *out, int64_t *bounds) {
    return integers(*column, out, bounds) ? INTEGERS : doubles(*column, out) ? DOUBLES : DECLINED;
}
