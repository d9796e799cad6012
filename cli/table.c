/* Tables: aligned for a terminal, or CSV. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

#define BATCH_ROWS 1000
#define WIDEST_PADDED 80 /* One very long name should not push every row off the screen. */

static bool numeric(const struct table *table, size_t column)
{
    return table->headings[column][0] == '>';
}

static const char *heading(const struct table *table, size_t column)
{
    const char *text = table->headings[column];
    return *text == '>' || *text == '?' ? text + 1 : text;
}

static bool is_hidden(const struct table *table, size_t column)
{
    return table->headings[column][0] == '?' && !table->varies[column];
}

static void watch_hidden(struct table *table, size_t column, const char *cell)
{
    char *first = table->first_texts[column];
    if (!*first)
        snprintf(first, SHORT_TEXT, "%s", cell);
    if (*cell && strncmp(first, cell, SHORT_TEXT - 1) != 0) {
        table->varies[column] = true;
        table->headings_printed = false;
    }
}

static void print_csv_cell(const char *cell, bool number)
{
    bool formula = !number && *cell && strchr("=+-@\t\r", *cell); /* A spreadsheet would run it. */
    if (!formula && !strpbrk(cell, ",\"\r\n")) {
        fputs(cell, stdout);
        return;
    }
    fputs(formula ? "\"'" : "\"", stdout);
    for (; *cell; cell++) {
        if (*cell == '"')
            putchar('"');
        putchar(*cell);
    }
    putchar('"');
}

/* A file or a pipe gets the text as it is, and a terminal gets it escaped. */
static void print_csv_cell_escaped(const char *cell, bool number)
{
    char *escaped = NULL;
    size_t nbytes;
    FILE *out = open_memstream(&escaped, &nbytes);
    if (out) {
        print_text(out, cell);
        fclose(out);
    }
    print_csv_cell(escaped ? escaped : "", number);
    free(escaped);
}

static void print_aligned_cell(const struct table *table, size_t column, const char *cell)
{
    size_t width = print_text(NULL, cell);
    int padding = width < table->widths[column] ? (int)(table->widths[column] - width) : 0;
    bool last = !table->headings[column + 1];
    if (numeric(table, column))
        printf("%*s", padding, "");
    print_text(stdout, cell);
    if (!numeric(table, column) && !last)
        printf("%*s", padding, "");
}

/* A NULL row stands for the headings. */
static void print_row(const struct table *table, const json_t *row)
{
    size_t printed = 0;
    for (size_t i = 0; table->headings[i]; i++) {
        if (is_hidden(table, i))
            continue;
        const char *cell = row ? json_string_value(json_array_get(row, i)) : heading(table, i);
        if (!cell)
            cell = table->csv ? "" : "-";
        if (printed++)
            fputs(table->csv ? "," : "  ", stdout);
        if (table->csv && table->on_terminal)
            print_csv_cell_escaped(cell, numeric(table, i));
        else if (table->csv)
            print_csv_cell(cell, numeric(table, i));
        else
            print_aligned_cell(table, i, cell);
    }
    putchar('\n');
}

static void widen(struct table *table, size_t column, const char *cell)
{
    size_t width = table->csv ? 0 : print_text(NULL, cell);
    if (width > table->widths[column] && width <= WIDEST_PADDED)
        table->widths[column] = width;
}

void table_add(struct table *table, const char *const *cells)
{
    json_t *row = json_array();
    for (size_t i = 0; table->headings[i] && cells[i]; i++) {
        json_array_append_new(row, json_string_nocheck(cells[i]));
        widen(table, i, cells[i]);
        if (is_hidden(table, i))
            watch_hidden(table, i, cells[i]);
    }
    if (!table->rows)
        table->rows = json_array();
    json_array_append_new(table->rows, row);
    if (json_array_size(table->rows) == BATCH_ROWS)
        table_flush(table);
}

void table_extend(struct table *table, const char *const *headings)
{
    if (table->headings != headings)
        table->headings_printed = false;
    table->headings = headings;
}

void table_flush(struct table *table)
{
    table->on_terminal = isatty(STDOUT_FILENO);
    if (!table->headings_printed && (table->rows || table->csv)) {
        for (size_t i = 0; table->headings[i]; i++)
            widen(table, i, heading(table, i));
        print_row(table, NULL);
        table->headings_printed = true;
    }
    for (size_t i = 0; i < json_array_size(table->rows); i++)
        print_row(table, json_array_get(table->rows, i));
    json_decref(table->rows);
    table->rows = NULL;
}
