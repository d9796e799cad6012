/* Tables: aligned for a terminal, or CSV. */
#include <string.h>

#include "cli.h"

#define BATCH_ROWS 1000
#define WIDEST_PADDED 80 /* One very long name should not push every row off the screen. */

static bool numeric(const struct table *table, size_t column)
{
    return table->headings[column][0] == '>';
}

static void print_csv_cell(const char *cell, bool number)
{
    bool formula = !number && *cell && strchr("=+-@\t\r", *cell); /* A spreadsheet would run it. */
    if (!formula && !strpbrk(cell, ",\"\r\n")) {
        fputs(cell, stdout);
        return;
    }
    fputs(formula ? "\"'" : "\"", stdout);
    for (; *cell; cell++)
        fputs(*cell == '"' ? "\"\"" : (char[]){*cell, 0}, stdout);
    putchar('"');
}

static void print_row(const struct table *table, const json_t *row)
{
    for (size_t i = 0; table->headings[i]; i++) {
        const char *cell = row ? json_string_value(json_array_get(row, i)) : table->headings[i] + numeric(table, i);
        fputs(!i ? "" : table->csv ? "," : "  ", stdout);
        if (table->csv) {
            print_csv_cell(cell, numeric(table, i));
            continue;
        }
        size_t width = print_text(NULL, cell);
        int padding = width < table->widths[i] ? (int)(table->widths[i] - width) : 0;
        printf("%*s", numeric(table, i) ? padding : 0, "");
        print_text(stdout, cell);
        printf("%*s", numeric(table, i) || !table->headings[i + 1] ? 0 : padding, "");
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
    for (size_t i = 0; table->headings[i]; i++) {
        json_array_append_new(row, json_string_nocheck(cells[i]));
        widen(table, i, cells[i]);
    }
    if (!table->rows)
        table->rows = json_array();
    json_array_append_new(table->rows, row);
    if (json_array_size(table->rows) == BATCH_ROWS)
        table_flush(table);
}

void table_flush(struct table *table)
{
    if (!table->headed && (table->rows || table->csv)) {
        for (size_t i = 0; table->headings[i]; i++)
            widen(table, i, table->headings[i] + numeric(table, i));
        print_row(table, NULL);
        table->headed = true;
    }
    for (size_t i = 0; i < json_array_size(table->rows); i++)
        print_row(table, json_array_get(table->rows, i));
    json_decref(table->rows);
    table->rows = NULL;
}
