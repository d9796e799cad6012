/* The bytes of an index file, in both directions. docs/format.md is the specification. */
#ifndef RD_INDEX_H
#define RD_INDEX_H

#include "base/dtype.h"
#include "base/os.h"

#define RD_FORMAT_VERSION 1
#define RD_INDEX_HEADER_BYTES 64
#define RD_INDEX_MAX_BYTES (64 * RD_MIB)
#define RD_FRAME_MAGIC "RDFR"
#define RD_FRAME_HEADER_BYTES 16
#define RD_FRAME_MAX_BYTES (64 * RD_KIB)
#define RD_END_FRAME_BYTES (RD_FRAME_HEADER_BYTES + 2 + sizeof(struct rd_summary))
#define RD_EXTENT_MAX_BYTES (16 * RD_MIB)
#define RD_SMALL_TENSOR_BYTES RD_MIB /* By default, a model's own tensors above this size have only statistics. */
#define RD_MAX_IDS (1u << 20)        /* Of taps, and of the attribute sets in one index file. */
#define RD_MAX_ATTRIBUTES_BYTES (16 * RD_KIB)
#define RD_MAX_ATTACHMENT_BYTES (2 * RD_GIB)
#define RD_ENTRY_FIXED_BYTES 320 /* No entry is longer than this plus its texts and its histogram. */
#define RD_HISTOGRAM_MAX_BYTES (4 + 10 * RD_HISTOGRAM_BINS)

struct rd_index_header {
    char magic[8];
    uint32_t version, header_bytes;
    unsigned char run_id[16];
    uint32_t rank, attempt, number, world_size;
    uint64_t start_ns; /* Since 1970. Times in entries count from it. */
    uint64_t checksum;
};

enum rd_entry_type {
    RD_ENTRY_TAP = 1,
    RD_ENTRY_ATTRIBUTES,
    RD_ENTRY_RECORD,
    RD_ENTRY_EXTENT,
    RD_ENTRY_VOID,
    RD_ENTRY_STEP_END,
    RD_ENTRY_EVENT,
    RD_ENTRY_COMMIT,
    RD_ENTRY_END,
    RD_ENTRY_WRITER,
    RD_ENTRY_MUST_UNDERSTAND = 0x80,
};

enum rd_record_bits {
    RD_HAS_RECOMPUTED = 0x1,
    RD_HAS_PAYLOAD = 0x2,
    RD_HAS_PLACE = 0x4,
    RD_HAS_ATTRIBUTES = 0x8,
    RD_HAS_HASH = 0x10,
    RD_HAS_NUMBERS = 0x20,
    RD_IS_EVALUATION = 0x40,
    RD_IS_PROBE = 0x80,
    RD_HAS_HISTOGRAM = 0x100,
};

static inline uint8_t rd_phase_of_bits(uint64_t bits)
{
    if (bits & RD_IS_PROBE)
        return RD_PHASE_PROBE;
    return bits & RD_IS_EVALUATION ? RD_PHASE_EVALUATION : RD_PHASE_TRAINING;
}

/* What a record says of its tensor, but for the shape. */
struct rd_record_fields {
    int64_t step;
    uint64_t time_ns;
    uint32_t call, attributes, task_id, stream_id;
    uint16_t device_index;
    uint8_t device, dtype, ndim, phase;
    uint8_t bits; /* RD_HAS_RECOMPUTED and RD_HAS_PAYLOAD; the codec sees to the others. */
};

/* A set of attributes on its way to the index writer, which chooses its id in the file. */
struct rd_attribute_set {
    const char *text; /* JSON, or NULL if the record has none. */
    uint64_t serial;  /* No other set of the dumper ever has it. */
    uint32_t slot;    /* A small number, which a later set may take over. */
    uint32_t nbytes;  /* Of the text, with its zero byte. */
};

struct rd_record_entry {
    uint64_t seq;
    uint32_t tap;
    struct rd_record_fields facts;
    int64_t *shape;                 /* Decoding fills what these two point to, */
    struct rd_stats *stats;         /* and sets this one to NULL if there are none. */
    const unsigned char *histogram; /* As rd_put_histogram writes it, or NULL. */
    uint32_t histogram_bytes;       /* After decoding, they reach to the end of the entry. */
};

struct rd_tap_entry {
    uint32_t id, kind, index, flags;
    const char *model, *op_type, *name;
};

/* The sort of program that writes a run. */
enum rd_producer {
    RD_PRODUCER_C,
    RD_PRODUCER_PYTHON,
    RD_PRODUCER_ATTACH,
    RD_PRODUCER_CALLBACK,
    RD_PRODUCER_RUN,
    RD_PRODUCER_GGML,
    RD_PRODUCER_IMPORT,
    RD_PRODUCER_END
};

struct rd_writer_entry {
    uint32_t producer;
    uint64_t launch; /* It is the same for all processes of one `ringdump run`, and 0 outside one. */
};

/* These entries begin with a seq and a step. */
static inline bool rd_entry_is_of_record(uint32_t type)
{
    return type == RD_ENTRY_RECORD || type == RD_ENTRY_EXTENT || type == RD_ENTRY_VOID;
}

struct rd_extent {
    uint64_t seq;
    int64_t step;
    uint64_t file_offset, record_offset;
    uint64_t checksum;
    uint32_t segment, nbytes;
    uint32_t codec; /* 0: the bytes as they are. */
};

enum rd_event_type {
    RD_EVENT_DROP = 1,
    RD_EVENT_SKIP,
    RD_EVENT_ERROR,
    RD_EVENT_ATTACHMENT,
    RD_EVENT_PAYLOAD_EVICTION,
    RD_EVENT_INDEX_EVICTION,
    RD_EVENT_TRIGGER,
    RD_EVENT_NOTE,
    RD_EVENT_WARNING,
    RD_EVENT_EXCEPTION,
    RD_EVENT_CHANGE,
    RD_EVENT_SCALER_SKIP,
    RD_EVENT_EARLY_STEP, /* It is for attempts.c alone. */
    RD_EVENT_END,
};

/* The text of an eviction. For an attachment the event is a note with this text, and with the file's number. */
#define RD_EVICTION_TEXT "removed to keep within max_disk"
/* A warning whose text begins with this, and then the reason, has the name of an attachment as its detail. */
#define RD_NOT_STORED_TEXT "an attachment was not stored: "

struct rd_event {
    uint32_t type;
    uint32_t tap; /* 0 for none. */
    uint64_t time_ns;
    int64_t first_step, last_step;
    uint64_t count;
    uint64_t file, nbytes, checksum;
    const char *text, *detail;
    uint32_t phase; /* Of a drop or a skip. */
};

static inline bool rd_event_is_loss(const struct rd_event *event)
{
    return event->type == RD_EVENT_DROP || event->type == RD_EVENT_SKIP;
}

enum rd_ending { RD_UNENDED, RD_ROLLED, RD_CLOSED, RD_RECOVERED };

/* What an index file holds. It is the body of the end entry, so that a reader can pass over the file. */
struct rd_summary {
    uint64_t ending;
    int64_t first_step, last_step;
    uint64_t first_seq;
    uint64_t records, dropped, skipped, errors, events;
    uint64_t evicted_segments, evicted_indexes; /* Every file of the kind up to this number is gone. */
    uint64_t last_segment;
};
#define RD_EMPTY_SUMMARY ((struct rd_summary){.first_step = INT64_MAX, .last_step = -1, .first_seq = UINT64_MAX})

/* Encoding. Each writes at `out`, and returns the end of what it wrote. */
unsigned char *rd_put_tap(unsigned char *out, const struct rd_tap_entry *tap);
unsigned char *rd_put_attributes(unsigned char *out, uint32_t id, const char *json);
unsigned char *rd_put_record(unsigned char *out, const struct rd_record_entry *record);
unsigned char *rd_put_histogram(unsigned char *out, const struct rd_histogram *histogram);
unsigned char *rd_put_extent(unsigned char *out, const struct rd_extent *extent);
unsigned char *rd_put_event(unsigned char *out, const struct rd_event *event);
unsigned char *rd_put_numbers(unsigned char *out, enum rd_entry_type type, uint64_t first, uint64_t second);
void rd_index_header_finish(struct rd_index_header *header);

/* An index file that is being appended to. */
struct rd_index_tail {
    int fd;
    uint32_t number;
    uint64_t nbytes;
    struct rd_summary summary;
};

/* Append a frame whose entries begin RD_FRAME_HEADER_BYTES into `frame`, and end at `end`. */
int rd_index_append(struct rd_index_tail *tail, unsigned char *frame, const unsigned char *end);
/* Sync the file, append the end entry, and sync again. All payload that the file names must be durable by now. */
int rd_index_end(struct rd_index_tail *tail, enum rd_ending ending);

/* Decoding. Nothing is trusted: a value out of range makes the entry `bad`. Texts point into the entry. */
struct rd_entry {
    const unsigned char *at, *end;
    uint32_t type;
    bool bad;
};

/* It is all inline, so that a caller's entry can stay in registers. */
[[gnu::always_inline]] static inline uint64_t rd_get_number(struct rd_entry *e, uint64_t limit)
{
    if (__builtin_expect(e->at < e->end && *e->at < 0x80 && *e->at <= limit, 1))
        return *e->at++;
    uint64_t value = 0;
#pragma GCC unroll 10
    for (int shift = 0; shift < 64; shift += 7) {
        if (e->at == e->end)
            break;
        unsigned char byte = *e->at++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80 && value <= limit)
            return value;
        if (byte < 0x80)
            break;
    }
    e->bad = true;
    return 0;
}

/* Split the next entry off `rest`. False at its end, or with rest->bad if it is malformed. */
static inline bool rd_get_entry(struct rd_entry *rest, struct rd_entry *entry)
{
    if (rest->at == rest->end)
        return false;
    uint32_t type = *rest->at++;
    uint64_t nbytes = rd_get_number(rest, RD_FRAME_MAX_BYTES);
    rest->bad |= nbytes > (uint64_t)(rest->end - rest->at);
    if (rest->bad)
        return false;
    *entry = (struct rd_entry){.at = rest->at, .end = rest->at + nbytes, .type = type};
    rest->at += nbytes;
    return true;
}

bool rd_get_tap(struct rd_entry entry, struct rd_tap_entry *tap);
bool rd_get_attributes(struct rd_entry entry, uint32_t *id, const char **json);
/* This one takes a pointer, since copying an entry that was just written stalls the processor. */
bool rd_get_record(const struct rd_entry *entry, struct rd_record_entry *record, uint64_t *nbytes);
/* For a decoded record that has one. */
bool rd_get_histogram(const struct rd_record_entry *record, struct rd_histogram *histogram);
bool rd_get_extent(struct rd_entry entry, struct rd_extent *extent);
bool rd_get_event(struct rd_entry entry, struct rd_event *event);
bool rd_index_header_valid(const struct rd_index_header *header);
/* If a whole frame is at `data`, which is `offset` bytes into index file `number`, give its entries. */
bool rd_get_frame(const unsigned char *data, size_t nbytes, uint32_t number, uint64_t offset, struct rd_entry *entries);

uint64_t rd_frame_checksum(const unsigned char *entries, size_t nbytes, uint32_t number, uint64_t offset);
/* Count a frame's entries in. */
void rd_summary_add(struct rd_summary *summary, struct rd_entry entries);

#endif
