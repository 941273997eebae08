// Lines of CSV or JSON from Arrow columns, with each value spelled as types/render.py spells it.
#include "bytes.h"

enum { NOTHING, TEXT, CODED_TEXT, INT32, INT64, DOUBLE, DATE, TIMESTAMP, UTC_TIMESTAMP };
enum { FIRST_DAY = -719162, LAST_DAY = 2932896 }; // the years 1 to 9999

// Fixed text, then a column's value. Fixed text is padded, so that two whole steps of it can be read.
typedef struct {
    const Byte *before;
    int64_t before_size, kind, quoted, per_second;
    int64_t first_row;
    const Byte *valid;
    const void *values;
    const int32_t *offsets;
    const Byte *text;
    int64_t text_size;
} Part;

static const char PAIRS[] =
    "0001020304050607080910111213141516171819202122232425262728293031323334353637383940414243444546474849"
    "5051525354555657585960616263646566676869707172737475767778798081828384858687888990919293949596979899";

static inline Byte *pair(Byte *out, uint32_t number) {
    copy(out, PAIRS + 2 * number, 2);
    return out + 2;
}

// The eight digits of a number, one to a byte, by dividing all halves, quarters and eighths at once.
static inline uint64_t spread(uint64_t number) {
    const uint64_t halves = number / 10000 | number % 10000 << 32;
    const uint64_t hundreds = halves * 10486 >> 20 & 0x7F0000007F;
    const uint64_t quarters = hundreds | (halves - 100 * hundreds) << 16;
    const uint64_t tens = quarters * 103 >> 10 & 0x000F000F000F000F;
    return tens | (quarters - 10 * tens) << 8;
}

// The last `count` of eight digits. It writes eight bytes.
static inline Byte *last_digits(Byte *out, uint64_t digits, int count) {
    digits = (digits | 0x3030303030303030) >> 8 * (8 - count);
    copy(out, &digits, 8);
    return out + count;
}

static inline Byte *short_natural(Byte *out, uint64_t number) {
    const uint64_t digits = spread(number);
    return last_digits(out, digits, 8 - __builtin_ctzll(digits | 1ull << 56) / 8);
}

static inline Byte *natural(Byte *out, uint64_t number) {
    const uint64_t EIGHT = 100000000, high = number / EIGHT;
    if (number < EIGHT) return short_natural(out, number);
    out = high < EIGHT ? short_natural(out, high)
                       : last_digits(short_natural(out, high / EIGHT), spread(high % EIGHT), 8);
    return last_digits(out, spread(number % EIGHT), 8);
}

static inline Byte *integer(Byte *out, int64_t number) {
    *out = '-';
    return natural(out + (number < 0), number < 0 ? -(uint64_t)number : (uint64_t)number);
}

// Ten-thousandths, or -1. If up to 15 digits give a double back, no other digits that few do.
static inline int64_t short_decimal(double number) {
    const double size = __builtin_fabs(number);
    if (!(size < 1e11)) return -1;
    const int64_t scaled = (int64_t)(size * 1e4 + 0.5);
    return (double)scaled / 1e4 == size ? scaled : -1;
}

static inline Byte *decimal(Byte *out, double number) {
    const uint64_t scaled = (uint64_t)short_decimal(number), fraction = spread(scaled % 10000);
    *out = '-';
    out = natural(out + !!__builtin_signbit(number), scaled / 10000);
    *out++ = '.';
    return last_digits(out, fraction, 4) - __builtin_clzll(fraction | 1ull << 32) / 8;
}

// Years are counted from March, which puts each leap day at the end of one.
static inline Byte *date(Byte *out, uint32_t days_from_first) {
    const uint32_t quarters = 4 * (days_from_first + 306) + 3, of_century = quarters % 146097 | 3;
    const uint32_t of_year = of_century % 1461 / 4, from_march = (5 * of_year + 2) / 153;
    const uint32_t year = quarters / 146097 * 100 + of_century / 1461 + (from_march >= 10);
    out = pair(pair(out, year / 100), year % 100);
    *out++ = '-';
    out = pair(out, from_march >= 10 ? from_march - 9 : from_march + 3);
    *out++ = '-';
    return pair(out, of_year - (153 * from_march + 2) / 5 + 1);
}

static inline int64_t whole_seconds(int64_t count, int64_t per_second) {
    return count / per_second - (count % per_second < 0);
}

// With no, six or nine decimals, whichever the value needs.
static inline Byte *timestamp(Byte *out, int64_t count, int64_t per_second) {
    const uint64_t seconds = (uint64_t)(whole_seconds(count, per_second) - FIRST_DAY * 86400ll);
    const uint32_t of_day = (uint32_t)(seconds % 86400);
    out = date(out, (uint32_t)(seconds / 86400));
    *out++ = 'T';
    out = pair(out, of_day / 3600);
    *out++ = ':';
    out = pair(out, of_day / 60 % 60);
    *out++ = ':';
    out = pair(out, of_day % 60);
    const int64_t rest = count % per_second;
    if (!rest) return out;
    const uint64_t nanos = (uint64_t)((rest + (rest < 0) * per_second) * (1000000000 / per_second));
    *out++ = '.';
    out = last_digits(out, spread(nanos / 1000), 6);
    return nanos % 1000 ? last_digits(out, spread(nanos % 1000), 3) : out;
}

static inline Byte *text(Byte *out, const Part *part, int64_t entry) {
    const int32_t start = part->offsets[entry];
    return append(out, part->text + start, (size_t)(part->offsets[entry + 1] - start),
                  part->text + part->text_size);
}

// Arrow does not promise that another program's buffers are aligned.
static inline int32_t int32_at(const Part *part, int64_t row) {
    int32_t number;
    return copy(&number, (const Byte *)part->values + 4 * row, 4), number;
}

static inline int64_t int64_at(const Part *part, int64_t row) {
    int64_t number;
    return copy(&number, (const Byte *)part->values + 8 * row, 8), number;
}

static inline double double_at(const Part *part, int64_t row) {
    double number;
    return copy(&number, (const Byte *)part->values + 8 * row, 8), number;
}

static inline Byte *value(Byte *out, const Part *part, int64_t row) {
    switch (part->kind) {
    case TEXT: return text(out, part, row);
    case CODED_TEXT: return text(out, part, int32_at(part, row));
    case INT32: return integer(out, int32_at(part, row));
    case INT64: return integer(out, int64_at(part, row));
    case DOUBLE: return decimal(out, double_at(part, row));
    case DATE: return date(out, (uint32_t)(int32_at(part, row) - FIRST_DAY));
    case TIMESTAMP:
    case UTC_TIMESTAMP:
        out = timestamp(out, int64_at(part, row), part->per_second);
        *out = 'Z';
        return out + (part->kind == UTC_TIMESTAMP);
    default: return out;
    }
}

// Whether `lines_join` can spell every value of this column.
int64_t lines_can_spell(const Part *part, int64_t rows) {
    bool can = true;
    for (int64_t row = part->first_row; can && row < part->first_row + rows; row++) {
        if (!is_valid(part->valid, row)) continue;
        if (part->kind == DOUBLE) {
            can = short_decimal(double_at(part, row)) >= 0;
        } else if (part->kind == DATE) {
            can = FIRST_DAY <= int32_at(part, row) && int32_at(part, row) <= LAST_DAY;
        } else {
            const int64_t seconds = whole_seconds(int64_at(part, row), part->per_second);
            can = FIRST_DAY * 86400ll <= seconds && seconds < (LAST_DAY + 1) * 86400ll;
        }
    }
    return can;
}

// `start` has room for the longest lines that the parts can make, and two steps to spare.
int64_t lines_join(const Part *parts, int64_t count, int64_t rows, int64_t nulls_named, Byte *start,
                   int32_t *ends) {
    Byte *out = start;
    *ends = 0;
    for (int64_t row = 0; row < rows; row++) {
        for (const Part *part = parts; part < parts + count; part++) {
            out = append(out, part->before, (size_t)part->before_size, part->before + 2 * STEP);
            if (is_valid(part->valid, part->first_row + row)) {
                *out = '"';
                out = value(out + part->quoted, part, part->first_row + row);
                *out = '"';
                out += part->quoted;
            } else {
                copy(out, "null", 4);
                out += 4 * nulls_named;
            }
        }
        *++ends = (int32_t)(out - start);
    }
    return out - start;
}
