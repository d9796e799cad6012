#include "fits.h"

#include <stdlib.h>

#define BAR "########################################"
#define MOST_FIT_CELLS (5 * RD_NARROW_COUNT)

const struct fits *fits_of(const struct rd_histogram *histogram, struct fits *fits)
{
    if (!histogram || !rd_histogram_total(histogram))
        return NULL;
    for (enum rd_narrow narrow = 0; narrow < RD_NARROW_COUNT; narrow++)
        fits->of[narrow] = rd_histogram_fit(histogram, narrow);
    return fits;
}

/* Only all is 100%, and only none is 0%. */
static struct text percent_text(double share)
{
    return textf("%.3g%%", share > 0.999 && share < 1 ? 99.9 : 100 * share);
}

static struct text short_share_text(struct rd_share share)
{
    return textf("%s%s", share.least < share.most ? "<=" : "", percent_text(share.most).text);
}

static struct text share_text(struct rd_share share)
{
    if (share.least < share.most)
        return textf("%s to %s", percent_text(share.least).text, percent_text(share.most).text);
    return percent_text(share.most);
}

/* Returns how many cells it has filled. */
static size_t fill_cells(struct text *cells, const struct rd_fit *fit, bool csv)
{
    size_t count = 0;
    if (csv) {
        cells[count++] = textf("%.17g", fit->underflow.most);
        cells[count++] = textf("%.17g", fit->saturate.least);
        cells[count++] = textf("%.17g", fit->saturate.most);
        cells[count++] = textf("%d", fit->scale_log2);
        cells[count++] = textf("%.17g", fit->scaled_underflow.most);
    } else {
        cells[count++] = short_share_text(fit->underflow);
        cells[count++] = short_share_text(fit->saturate);
        cells[count++] = textf("2^%d", fit->scale_log2);
    }
    return count;
}

void table_add_with_fits(struct table *table, const char *const *cells, const struct fits *fits)
{
    const char *row[MAX_COLUMNS] = {};
    struct text texts[MOST_FIT_CELLS];
    size_t first = 0, count = 0;
    for (; cells[first]; first++)
        row[first] = cells[first];
    for (size_t i = 0; fits && i < RD_NARROW_COUNT; i++)
        count += fill_cells(texts + count, &fits->of[i], table->csv);
    for (size_t i = 0; i < count; i++)
        row[first + i] = texts[i].text;
    table_add(table, row);
}

/* `show` */

static void print_bins(const struct rd_histogram *histogram)
{
    uint64_t total = rd_histogram_total(histogram), most = 0;
    for (uint32_t bin = histogram->first; bin < histogram->end; bin++)
        most = rd_max(most, histogram->counts[bin]);
    printf("  magnitudes of the %" PRIu64 " values that are finite and not zero:\n", total);
    for (uint32_t bin = histogram->first; bin < histogram->end; bin++) {
        uint64_t count = histogram->counts[bin];
        if (!count)
            continue;
        int exponent = RD_HISTOGRAM_LOWEST + (int)bin;
        struct text low = bin ? textf("2^%d", exponent - 1) : textf("0");
        struct text high = bin < RD_HISTOGRAM_BINS - 1 ? textf("2^%d", exponent) : textf("inf");
        int length = (int)((double)(sizeof(BAR) - 1) * (double)count / (double)most);
        printf("    %6s to %-6s %*" PRIu64 " %9s%s%.*s\n", low.text, high.text, snprintf(NULL, 0, "%" PRIu64, most),
               count, percent_text((double)count / (double)total).text, length ? "  " : "", length, BAR);
    }
}

void print_histogram(const struct rd_histogram *histogram)
{
    struct fits fits;
    if (!fits_of(histogram, &fits))
        return;
    print_bins(histogram);
    for (size_t i = 0; i < RD_NARROW_COUNT; i++) {
        const struct rd_fit *fit = &fits.of[i];
        printf("  in %s: %s underflow, %s saturate; at the best scale, 2^%d, %s underflow\n", rd_narrow_formats[i].name,
               share_text(fit->underflow).text, share_text(fit->saturate).text, fit->scale_log2,
               share_text(fit->scaled_underflow).text);
    }
}

/* `stats --merge` */

static struct rd_share read_share(json_t *fit, const char *key)
{
    json_t *bounds = json_object_get(fit, key);
    return (struct rd_share){.least = json_number_value(json_array_get(bounds, 0)),
                             .most = json_number_value(json_array_get(bounds, 1))};
}

static const struct fits *read_fits(json_t *histogram, struct fits *fits)
{
    for (size_t i = 0; i < RD_NARROW_COUNT; i++) {
        json_t *fit = json_object_get(histogram, rd_narrow_formats[i].name);
        if (!fit)
            return NULL;
        fits->of[i] = (struct rd_fit){
            .underflow = read_share(fit, "underflow"),
            .saturate = read_share(fit, "saturate"),
            .scale_log2 = (int)json_integer_value(json_object_get(fit, "scale_log2")),
            .scaled_underflow = read_share(fit, "scaled_underflow"),
        };
    }
    return fits;
}

static void print_merged_table(json_t *answer, bool csv)
{
    static const char *const headings[] = {"?phase", "?model",   "name",       "kind",
                                           ">index", ">records", FIT_HEADINGS, NULL};
    static const char *const csv_headings[] = {"phase",  "model",    "name",           "kind",
                                               ">index", ">records", FIT_CSV_HEADINGS, NULL};
    struct table table = {.headings = csv ? csv_headings : headings, .csv = csv};
    json_t *tensors = json_object_get(answer, "tensors");
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        json_t *t = json_array_get(tensors, i);
        struct fits fits;
        struct text index = textf("%" PRIu64, get_count(t, "index"));
        struct text records = textf("%" PRIu64, get_count(t, "records"));
        const char *cells[] = {get_text(t, "phase"),
                               get_text(t, "model"),
                               get_text(t, "name"),
                               get_text(t, "kind"),
                               index.text,
                               records.text,
                               NULL};
        table_add_with_fits(&table, cells, read_fits(json_object_get(t, "histogram"), &fits));
    }
    table_flush(&table);
    fflush(stdout);
    json_t *summary = json_object_get(answer, "summary");
    for (size_t i = 0; i < json_array_size(summary); i++)
        print_line(csv ? stderr : stdout, "%s", json_string_value(json_array_get(summary, i)));
}

static void describe_merged(json_t *answer)
{
    print_merged_table(answer, false);
}

static void describe_merged_as_csv(json_t *answer)
{
    print_merged_table(answer, true);
}

int print_merged(struct arguments *args)
{
    if (args->sort || args->follow)
        return print_error("--merge goes with neither --sort nor --follow; see `ringdump stats --help`");
    char *json;
    struct rd_error err;
    int rc = rd_histograms(args->operands[0], &args->filter, progress_begin("reading"), &json, &err);
    return print_report(args, rc, json, &err, args->csv ? describe_merged_as_csv : describe_merged);
}
