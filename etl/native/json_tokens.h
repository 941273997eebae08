// JSON's tokens. Each function takes where one starts, and gives where it ends, or NULL if it is not valid.
#pragma once

#include "bytes.h"

enum { MAX_NUMBER_BYTES = 100, MAX_EXPONENT_DIGITS = 2 }; // past these, the exact parser decides

static inline const Byte *spaces(const Byte *at, const Byte *end) {
    while (at < end && (*at == ' ' || *at == '\t')) at++;
    return at;
}

// A punctuation mark, with the spaces round it.
static inline const Byte *mark(const Byte *at, const Byte *end, Byte expected) {
    if (at < end && *at != expected) at = spaces(at, end);
    return at < end && *at == expected ? spaces(at + 1, end) : NULL;
}

#define WORD(at, end, word)                                                                 \
    (end - at >= (ptrdiff_t)sizeof word - 1 && !__builtin_memcmp(at, word, sizeof word - 1) \
         ? at + sizeof word - 1                                                             \
         : NULL)

static inline const Byte *boolean(const Byte *at, const Byte *end) {
    return *at == 't' ? WORD(at, end, "true") : WORD(at, end, "false");
}

static inline const Byte *digits(const Byte *at, const Byte *end) {
    const Byte *start = at;
    SKIP_TO(at, end, (Vector)(bytes - '0') > 9);
    return at == start ? NULL : at;
}

// A bare `-0` is refused: parsers differ on whether it keeps its sign.
static inline const Byte *number(const Byte *at, const Byte *end, bool whole) {
    const Byte *start = at, *lead = at + (*at == '-');
    if (!(at = digits(lead, end)) || (*lead == '0' && at - lead > 1)) return NULL;
    if (!whole && at < end && *at == '.' && !(at = digits(at + 1, end))) return NULL;
    if (!whole && end - at > 1 && (*at | 0x20) == 'e') {
        const Byte *power = at + 1 + (at[1] == '-' || at[1] == '+');
        if (!(at = digits(power, end)) || at - power > MAX_EXPONENT_DIGITS) return NULL;
    }
    return at - start > MAX_NUMBER_BYTES || (lead > start && *lead == '0' && at - lead == 1) ? NULL : at;
}

// `\uXXXX`
static inline const Byte *code_unit(const Byte *at, const Byte *end, uint32_t *code) {
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u') return NULL;
    *code = 0;
    for (int place = 2; place < 6; place++) {
        const Byte letter = (Byte)((at[place] | 0x20) - 'a');
        if (!is_digit(at[place]) && letter > 5) return NULL;
        *code = *code << 4 | (is_digit(at[place]) ? at[place] - (uint32_t)'0' : letter + 10u);
    }
    return at + 6;
}

// Gives the character in `code`. Half of a surrogate pair is not valid.
static const Byte *escape(const Byte *at, const Byte *end, uint32_t *code) {
    static const Byte MEANS[256] = {
        ['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
        ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t',
    };
    if (end - at > 1 && (*code = MEANS[at[1]])) return at + 2;
    if (!(at = code_unit(at, end, code)) || *code >> 11 != 0xD800 >> 11) return at;
    uint32_t low;
    if (*code >= 0xDC00 || !(at = code_unit(at, end, &low)) || low >> 10 != 0xDC00 >> 10) return NULL;
    *code = 0x10000 + ((*code - 0xD800) << 10) + (low - 0xDC00);
    return at;
}

// The caller checks that the text is UTF-8.
static inline const Byte *string(const Byte *at, const Byte *end, bool *escaped) {
    if (at == end || *at++ != '"') return NULL;
    for (*escaped = false;; *escaped = true) {
        SKIP_TO(at, end, (bytes == '"') | (bytes == '\\') | (bytes < ' '));
        if (at == end) return NULL;
        if (*at == '"') return at + 1;
        uint32_t code;
        if (*at != '\\' || !(at = escape(at, end, &code))) return NULL;
    }
}
