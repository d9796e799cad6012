/* The `ringdump` command: arguments and printing, over the public headers, engine/base, stats and policy. */
#ifndef RD_CLI_H
#define RD_CLI_H

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>

#include "ringdump/reader.h"

enum exit_status { EXIT_CLEAN = RD_CLEAN, EXIT_FOUND = RD_FOUND, EXIT_TROUBLE = 2, EXIT_INCOMPLETE = RD_INCOMPLETE };

/* What the repeated flags have added up to. Each array has room for all the arguments. */
struct filter_lists {
    const char **more_globs, **excludes;
    struct rd_step_range *step_ranges;
    uint32_t *ranks;
    bool last_step;
};

enum sort_column {
    SORT_NONE,
    SORT_MIN,
    SORT_MAX,
    SORT_MEAN,
    SORT_L2,
    SORT_NAN,
    SORT_POS_INF,
    SORT_NEG_INF,
    SORT_ZEROS,
    SORT_END
};

#define EXPORT_FORMATS "npy, safetensors, ascend, parquet, tensorboard or wandb"

struct arguments;
/* Do an export that needs Python's libraries, and give its answer. */
typedef int statistics_exporter(const struct arguments *args, char **json, struct rd_error *err);

struct arguments {
    char **words;                           /* All that follows the program's name, in any order that means the same. */
    statistics_exporter *export_statistics; /* Or NULL. */
    char **operands;
    char **command; /* What follows `--` in `replay`. */
    struct rd_filter filter;
    bool json, csv, follow, events, strict, merge;
    struct filter_lists lists;
    int64_t values;
    enum sort_column sort;
    const char *output, *format, *names_file;
    struct rd_diff_options diff;
    json_t *settings; /* For each name that --set gives, an array of its texts. */
};

/* The whole command. The Python package's `ringdump` calls it too. With no exporter, it hands over to that. */
int cli_main(int argc, char **argv, statistics_exporter *export_statistics);

int cli_run(struct arguments *args);
int cli_replay(struct arguments *args);
int cli_info(struct arguments *args);
int cli_ls(struct arguments *args);
int cli_stats(struct arguments *args);
int cli_show(struct arguments *args);
int cli_verify(struct arguments *args);
int cli_recover(struct arguments *args);
int cli_doctor(struct arguments *args);
int cli_check_config(struct arguments *args);
int cli_nan(struct arguments *args);
int cli_check(struct arguments *args);
int cli_repro(struct arguments *args);
int cli_diff(struct arguments *args);
int cli_report(struct arguments *args);
int cli_export(struct arguments *args);
int cli_import(struct arguments *args);

/* answers.c. Print any answer's sentences, and the answer of `nan` with its tables. */
void describe_summary(json_t *answer);
void describe_nan(json_t *answer);

/* settings.c */
extern const char *const capture_kinds[]; /* What `capture` can name, here and in Python. It ends with NULL. */
/* Check the settings of `run`, and return them as its adapters take them. On NULL, this has printed why. *writes says
 * whether a dumper with them writes files. */
json_t *read_settings(json_t *given, bool *writes);

/* literal.c. Both return NULL if the whole text is no such value. */
json_t *literal_number(const char *text);
/* A quoted text, or an array for a list, a tuple, a set or a range. Its numbers may be left as texts. */
json_t *literal_text_or_list(const char *text);

/* sort.c. Start a sorter from all zeros. */
struct sorted_row {
    double key;
    size_t position;
    struct rd_record record;
    struct rd_stats stats;
    struct fits *fits; /* In place of the record's histogram, or NULL. */
    char *json;
};
struct sorter {
    struct sorted_row *rows;
    size_t count;
    json_t *texts;
};
bool read_sort_column(const char *text, enum sort_column *column);
/* Keep a copy of a record, and of its JSON unless that is NULL. */
int sorter_add(struct sorter *sorter, enum sort_column column, const struct rd_record *record, const char *json,
               struct rd_error *err);
/* The rows' records are valid only after this. */
void sorter_sort(struct sorter *sorter);
void sorter_free(struct sorter *sorter);

/* filter.c */
bool read_whole(const char *text, int64_t most, int64_t *number);
bool filter_begin(struct arguments *args, int argument_count);
/* Take a flag that selects records. Returns false if it cannot have this value. */
bool filter_take(struct arguments *args, int letter, const char *value);
/* Unless a flag chose phases, keep to the first in which a record of any step passes. It fails as the next does. */
bool filter_choose_phase(struct arguments *args);
/* Complete the filter once all flags are read. On failure, this prints why and returns false. */
bool filter_finish(struct arguments *args);
void filter_end(struct arguments *args);

/* print.c */
#define SHORT_TEXT 384
struct text {
    char text[SHORT_TEXT];
};
[[gnu::format(printf, 1, 2)]] struct text textf(const char *format, ...);
struct text size_text(uint64_t nbytes);
const char *kind_text(const struct rd_record *record);
/* The attribute `path`, such as "input_ids". It is empty if the record has none. */
struct text path_text(const struct rd_record *record);
/* The kind, with the path if that says more than the index does: "input (input_ids)". */
struct text kind_and_path_text(const struct rd_record *record);
struct text shape_text(const struct rd_record *record);
struct text number_text(uint32_t dtype, union rd_number number, int digits);

/* Print text with whatever could steer a terminal escaped. `out` may be NULL. Returns its width. */
size_t print_text(FILE *out, const char *text);
[[gnu::format(printf, 2, 3)]] void print_line(FILE *out, const char *format, ...);
/* Print an error, and return EXIT_TROUBLE. */
int print_error(const char *message);
/* Print what could not be done, with errno as the cause, and return false. */
bool print_failure(const char *doing, const char *what);
/* Say why records may be missing, a line for each reason. */
void print_gaps(FILE *out, const struct rd_status *status);
/* The same for replaced steps, on stderr, if the filter shows those. */
void print_replaced_gaps(const struct rd_filter *filter, const struct rd_status *status);
void print_lines(const char *prefix, json_t *texts);
/* Print a call's JSON as it is or in words, or its error. Returns the exit status. */
int print_report(const struct arguments *args, int rc, char *json, const struct rd_error *err,
                 void (*describe)(json_t *report));
/* Start a progress line on stderr. Returns NULL if stderr is no terminal. */
const struct rd_progress *progress_begin(const char *doing);
void progress_end(void);

/* table.c. Rows stream out in batches, so a column can widen later but never narrows. */
#define MAX_COLUMNS 40
struct table {
    /* They end with NULL. One that begins with '>' is for numbers, and aligns right. One that begins with '?' is shown
     * only once its cells have had two different texts, and then the headings are printed again. */
    const char *const *headings;
    bool csv, on_terminal, headings_printed;
    size_t widths[MAX_COLUMNS];
    json_t *rows;
    char first_texts[MAX_COLUMNS][SHORT_TEXT];
    bool varies[MAX_COLUMNS];
};
/* The columns from a NULL cell on have no value. */
void table_add(struct table *table, const char *const *cells);
/* Go on with headings that begin as the present ones do. Rows that wait have no values in the new columns. */
void table_extend(struct table *table, const char *const *headings);
void table_flush(struct table *table);

#define get_text(object, key) json_string_value(json_object_get(object, key))
#define get_count(object, key) ((uint64_t)json_integer_value(json_object_get(object, key)))

#endif
