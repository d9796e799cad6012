#include "targets.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../../cli/cli.h"
#include "dataset/collect.h"
#include "dataset/epoch.h"
#include "dataset/samples.h"
#include "exchange/ascend.h"
#include "format/run.h"
#include "weights.h"

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path);
}

static void put(const char *path, const void *data, size_t nbytes)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (fd < 0 || rd_write_all(fd, data, nbytes, 0) < 0)
        abort();
    close(fd);
}

/* Checksums would turn nearly every mutation away at the door. So they are mended, but for one frame in 256. */
static void mend_checksums(unsigned char *bytes, size_t nbytes)
{
    struct rd_index_header header;
    if (nbytes < sizeof(header))
        return;
    memcpy(&header, bytes, sizeof(header));
    rd_index_header_finish(&header);
    memcpy(bytes, &header, sizeof(header));
    uint32_t length;
    for (size_t at = sizeof(header); at + RD_FRAME_HEADER_BYTES <= nbytes; at += RD_FRAME_HEADER_BYTES + length) {
        memcpy(&length, bytes + at + 4, 4);
        length = (uint32_t)rd_min(length, nbytes - at - RD_FRAME_HEADER_BYTES);
        memcpy(bytes + at + 4, &length, 4);
        if (bytes[at + 8] != 0xff)
            memcpy(bytes + at + 8, &(uint64_t){rd_frame_checksum(bytes + at + RD_FRAME_HEADER_BYTES, length, 1, at)},
                   8);
    }
}

static bool list_run(void)
{
    bool listed = false;
    struct rd_run *run;
    struct rd_cursor *cursor = NULL;
    const struct rd_record *record;
    char *json = NULL;
    if (rd_run_open(&run, "work/run", NULL) == 0 && rd_cursor_open(&cursor, run, NULL, NULL) == 0) {
        for (; rd_cursor_next(cursor, &record, NULL) > 0; free(json)) {
            listed = rd_cursor_json(cursor, &json, NULL) == 0;
            rd_cursor_values(cursor, 0, (union rd_number[2]){}, 1, NULL);
        }
        rd_run_explain(run, &(struct rd_filter){sizeof(struct rd_filter), .name = "loss"}, NULL);
    }
    rd_cursor_close(cursor);
    rd_run_close(run);
    return listed;
}

/* The input is both the index and its segment, so some extents are in reach. */
static bool fuzz_index(const uint8_t *data, size_t nbytes)
{
    unsigned char *bytes = memcpy(malloc(nbytes + 1), data, nbytes);
    mend_checksums(bytes, nbytes);
    rd_make_folders("work/run/rank-00000", 0700);
    put("work/run/rank-00000/000001.index", bytes, nbytes);
    put(nbytes % 2 ? "work/run/rank-00000/000001.partial" : "work/run/rank-00000/000001.safetensors", data, nbytes);
    free(bytes);
    bool listed = list_run();
    char *json[5] = {};
    rd_verify("work/run", NULL, &json[0], NULL);
    rd_report("work/run", "work/run", "/dev/null", NULL, NULL, NULL, &json[1], NULL);
    rd_export("work/run", (const char *[]){"npy", "safetensors", "ascend"}[nbytes % 3], "work/out", NULL, NULL,
              &json[2], NULL);
    rd_histograms("work/run", NULL, NULL, &json[3], NULL);
    rd_recover("work/run", &json[4], NULL);
    for (size_t i = 0; i < rd_countof(json); i++)
        free(json[i]);
    return listed;
}

static void read_epoch(const struct rd_row_table *table)
{
    struct rd_epoch_options options = {.batch_rows = 2, .buffer_bytes = 512, .world_size = 1, .worker_count = 1};
    struct rd_epoch *epoch;
    if (rd_epoch_open(&epoch, table, &options, NULL) < 0)
        return;
    const struct rd_shuffle *s = rd_epoch_shuffle(epoch);
    uint64_t block_bytes = s->block_rows * table->fields->row_bytes;
    unsigned char *values = calloc(s->blocks, block_bytes);
    uint64_t *numbers = calloc(s->blocks * s->block_rows, sizeof(*numbers));
    for (uint64_t block = 0, lent = 0; values && numbers && block < s->blocks; block++) {
        for (; rd_epoch_wants(epoch); lent++)
            rd_epoch_lend(epoch, (void *[]){values + lent * block_bytes, numbers + lent * s->block_rows});
        if (rd_epoch_take(epoch, RD_SECOND, NULL) < 0)
            break;
    }
    rd_epoch_close(epoch);
    free(values);
    free(numbers);
}

static void read_rows(const struct rd_record *record)
{
    struct rd_field_choice choice = {
        .name = record->name, .kinds = (uint64_t)1 << record->kind % RD_KIND_END, .index = record->index};
    struct rd_row_table *table;
    if (rd_row_table_open(&table, "work/run", NULL, &choice, 1, NULL, NULL) < 0)
        return;
    struct rd_samples *samples;
    struct rd_row_origin origin;
    if (rd_samples_load(&samples, table, NULL, NULL) == 0 &&
        rd_gather_origins(table, (uint64_t[]){table->rows - 1}, 1, &origin, NULL, NULL) == 0 &&
        rd_sample_key(samples, &origin)) {
        uint64_t *numbers;
        rd_sample_rows(samples, rd_sample_key(samples, &origin), &numbers, &(size_t){}, NULL);
        free(numbers);
    }
    rd_samples_free(samples);
    read_epoch(table);
    rd_row_table_free(table);
}

/* Read the first few records as data sets. The run keeps outlines meanwhile, as it does for `get`. */
static void read_data_sets(void)
{
    struct rd_run *run;
    struct rd_cursor *cursor = NULL;
    const struct rd_record *record;
    if (rd_run_open(&run, "work/run", NULL) == 0 && rd_run_renew(&run, NULL) == 0 &&
        rd_cursor_open(&cursor, run, NULL, NULL) == 0)
        for (int i = 0; i < 4 && rd_cursor_next(cursor, &record, NULL) > 0; i++)
            read_rows(record);
    rd_cursor_close(cursor);
    rd_run_close(run);
}

/* The input is a segment and then its index. So payloads are sound, and the answers get as far as the attributes. */
static bool fuzz_questions(const uint8_t *data, size_t nbytes)
{
    unsigned char *bytes = memcpy(malloc(nbytes + 1), data, nbytes), *index = memmem(bytes, nbytes, "RINGDUMP", 8);
    size_t segment_bytes = index ? (size_t)(index - bytes) : 0;
    mend_checksums(bytes + segment_bytes, nbytes - segment_bytes);
    rd_make_folders("work/run/rank-00000", 0700);
    put("work/run/rank-00000/000001.safetensors", bytes, segment_bytes);
    put("work/run/rank-00000/000001.index", bytes + segment_bytes, nbytes - segment_bytes);
    free(bytes);
    struct rd_diff_options by_values = {.size = sizeof(by_values), .flags = RD_DIFF_BY_VALUES};
    char *json[5] = {};
    bool is_taken = rd_info("work/run", NULL, NULL, &json[0], NULL) >= 0;
    rd_check("work/run", NULL, NULL, &json[1], NULL);
    read_data_sets();
    rd_repro("work/run", "work/out", NULL, NULL, &json[2], NULL);
    rd_diff("work/run", "work/run", NULL, &by_values, NULL, &json[3], NULL);
    rd_report("work/run", "work/run", "/dev/null", NULL, NULL, NULL, &json[4], NULL);
    for (size_t i = 0; i < rd_countof(json); i++)
        free(json[i]);
    return is_taken;
}

static bool fuzz_config(const uint8_t *data, size_t nbytes)
{
    struct rd_config *config;
    char *json = NULL;
    bool taken = rd_config_create(&config, NULL) == 0 && rd_config_parse(config, (const char *)data, nbytes, NULL) == 0;
    if (taken && rd_config_describe(config, &json, NULL) < 0)
        abort();
    free(json);
    rd_config_destroy(config);
    return taken;
}

/* The input is the value of a `--set`. */
static bool fuzz_literal(const uint8_t *data, size_t nbytes)
{
    char *text = strndup((const char *)data, nbytes);
    json_t *number = literal_number(text), *value = literal_text_or_list(text);
    bool taken = number || value;
    json_decref(number);
    json_decref(value);
    free(text);
    return taken;
}

static int touch_tensor(const struct rd_ascend_tensor *t, void *arg)
{
    uint64_t nbytes;
    if (rd_shape_bytes(t->dtype, t->shape, t->ndim, &nbytes) < 0)
        abort();
    put("work/tensor", t->data, nbytes);
    return 0;
}

/* The input is both a dump file and its folder's mapping.csv. */
static bool fuzz_ascend(const uint8_t *data, size_t nbytes)
{
    struct rd_ascend_tree tree = {};
    struct rd_ascend_file file;
    rd_make_folders("work", 0700);
    put("work/1", data, nbytes);
    put("work/mapping.csv", data, nbytes);
    rd_ascend_list(&tree, "work", NULL, NULL);
    bool taken = rd_ascend_open(&file, "work/1", NULL) == 0 && rd_ascend_read(&file, touch_tensor, NULL, NULL) == 0;
    rd_ascend_close(&file);
    rd_ascend_tree_free(&tree);
    return taken;
}

static bool fuzz_weights(const uint8_t *data, size_t nbytes)
{
    struct weights weights;
    bool taken = weights_parse(&weights, data, nbytes, NULL) == 0;
    for (const struct weight *w = weights.items; taken && w < weights.items + weights.count; w++)
        if (w->data < data || w->nbytes > (uint64_t)(data + nbytes - w->data))
            abort();
    weights_free(&weights);
    return taken;
}

/* The input is a tensor file, and also the records.jsonl or the order.txt beside it, and an index of shards. */
static bool fuzz_folder(const char *format, const uint8_t *data, size_t nbytes)
{
    char *json = NULL;
    rd_make_folders("work/in", 0700);
    put("work/in/x.npy", data, nbytes);
    put("work/in/x.npz", data, nbytes);
    put("work/in/x.safetensors", data, nbytes);
    put("work/in/x.safetensors.index.json", data, nbytes);
    if (!nbytes || *data == '{' || !memchr(data, 0, nbytes)) /* An order.txt that is no text stops the import. */
        put(nbytes && *data == '{' ? "work/in/records.jsonl" : "work/in/order.txt", data, nbytes);
    rd_import_as("work/in", format, "work/run", NULL, &json, NULL);
    free(json);
    return list_run();
}

bool fuzz_one(const char *target, const uint8_t *data, size_t nbytes)
{
    nftw("work", remove_one, 16, FTW_DEPTH | FTW_PHYS);
    switch (*target) {
    case 'a':
        return fuzz_ascend(data, nbytes);
    case 'c':
        return fuzz_config(data, nbytes);
    case 'i':
        return fuzz_index(data, nbytes);
    case 'l':
        return fuzz_literal(data, nbytes);
    case 'n':
        return fuzz_folder("npy", data, nbytes);
    case 'q':
        return fuzz_questions(data, nbytes);
    case 's':
        return fuzz_folder("safetensors", data, nbytes);
    default:
        return fuzz_weights(data, nbytes);
    }
}
