/* The pieces of JSON and of sentences that the answers share. */
#ifndef RD_PRESENT_WORDS_H
#define RD_PRESENT_WORDS_H

#include "answers/values/form.h"
#include "format/json.h"
#include "model/coverage.h"
#include "model/reading.h"

/* A record as `ls` prints it. NULL gives NULL. */
json_t *rd_copy_object(const struct rd_copy *copy);
json_t *rd_list_texts(const struct rd_table *table);
/* An element's indices, from its number in a tensor that is not empty. */
json_t *rd_position_array(uint64_t number, const int64_t *shape, uint32_t ndim);
/* A number, or "nan", "inf" or "-inf". */
json_t *rd_value_object(double value);

struct rd_label {
    char text[2 * RD_MAX_NAME_BYTES + 128];
};

/* A record's name and kind, with its index, call and phase unless they are 0, and with its model if the catalog has
 * several. Either argument may be NULL. */
struct rd_label rd_label_of(const struct rd_catalog *catalog, const struct rd_copy *copy);
/* A tensor as the first words of a sentence. They say what it is, where its name alone could be a weight's. */
struct rd_error rd_subject_of(uint32_t kind, const char *name, uint32_t index);
/* Texts or integers as "a", "a and b", or "a, b, c and 5 more". */
struct rd_error rd_list_in_words(json_t *items, size_t most, const char *conjunction);
/* Bits of enum rd_layout_bit, such as "transposed, interleaved". It is "same" if there are none. */
struct rd_error rd_layout_text(uint32_t bits);
static inline const char *rd_side_name(int side)
{
    return side ? "B" : "A";
}

/* The `covered` object of an answer, or NULL for lack of memory. Its steps are null if no record was counted. */
json_t *rd_coverage_object(const struct rd_coverage *coverage, const struct rd_catalog *catalog);
/* Such an object in words: "the outputs and gradients of 25 names, at steps 0 to 9, on 2 ranks". */
struct rd_coverage_text {
    char text[256];
};
struct rd_coverage_text rd_coverage_text(json_t *covered);
/* Add "That covers" and those words as a sentence, unless nothing was covered. */
void rd_say_coverage(json_t *sentences, json_t *covered);

#endif
